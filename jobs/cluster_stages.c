#include "jobs/cluster_stages.h"

#include "common/base/clock.h"
#include "common/system/cpu.h"
#include "common/system/process.h"
#include "jobs/spread.h"
#include "trainers/shard_store.h"
#include "trainers/stage_runner.h"

/* Idle workers hear of a stage at once, so after this long there are none. */
enum { PATIENCE_MS = 1000, HELPING_POLL_MS = 100 };

typedef struct {
    training *run;
    const stage_order *order;
    uint64_t id;
    gb_node results;
    uint64_t have, done;
    gb_error failure; /* of the task after those */
    bool helping;
    int64_t posted_ms, worked_ms;
} posting;

static bool is_over(const posting *self)
{
    return self->have == self->order->tasks || self->failure.code != GB_OK;
}

static gb_msg *make_post(const posting *self)
{
    gb_msg *request = gb_request_new("post_stage");
    const gb_node root = gb_root(request), stage = gb_put_map(root, "stage");
    gb_put_u64(stage, "id", self->id);
    gb_put_str(stage, "kind", self->run->kind->name);
    gb_put_str(stage, "name", self->order->name);
    shard_store_describe(self->run->files, gb_put_map(stage, "files"));
    gb_put_u64(root, "tasks", self->order->tasks);
    gb_put_u64(root, "have", self->have);
    gb_put_bool(root, "helping", self->helping);
    gb_put_bool(root, "sync", false);
    return request;
}

static gb_status post(posting *self, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(self->run->client, make_post(self), &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    const gb_node results = gb_need_list(&in, "results"), failure = gb_opt_map(&in, "failure");
    const uint64_t done = gb_need_u64(&in, "done", 0, self->order->tasks);
    const uint64_t leased = gb_need_u64(&in, "leased", 0, UINT64_MAX);
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(results) && !is_over(self); i++, self->have++)
        gb_put_copy(self->results, NULL, gb_item(results, i));
    GB_AUTO_MSG *refusal = failure.value ? gb_msg_from(failure) : NULL;
    if (refusal)
        gb_reply_status(refusal, &self->failure);
    self->posted_ms = gb_now_ms();
    if (leased || done != self->done)
        self->worked_ms = self->posted_ms;
    self->done = done;
    spread_report(self->run, self->order, done);
    return GB_OK;
}

static gb_status check_helping(void *context, gb_error *err)
{
    posting *self = context;
    GB_TRY(gb_check_interrupt(NULL, err));
    if (gb_now_ms() - self->posted_ms >= HELPING_POLL_MS)
        GB_TRY(post(self, err));
    return is_over(self) ? gb_fail(err, GB_INTERRUPTED, "the stage is over") : GB_OK;
}

static gb_status help(posting *self, gb_error *err)
{
    training *run = self->run;
    GB_AUTO(gb_threads_destroy) gb_threads *threads = gb_threads_new(gb_cpu_count());
    const stage_runner runner = {run->client,
                                 run->files,
                                 threads,
                                 NULL,
                                 {self->order->input},
                                 &(stage_history){.count = 0},
                                 check_helping,
                                 self};
    self->helping = true;
    const gb_status status = stage_runner_serve(
        &runner, self->id, stage_named(run->kind->stages, self->order->name), err);
    self->helping = false;
    return is_over(self) ? GB_OK : status;
}

static gb_status follow(posting *self, gb_error *err)
{
    const int64_t began_ms = self->worked_ms = gb_now_ms();
    for (;;) {
        GB_TRY(post(self, err));
        if (is_over(self))
            return (*err = self->failure).code;
        if (self->posted_ms - self->worked_ms > PATIENCE_MS)
            GB_TRY(help(self, err));
        else
            GB_TRY(gb_pause(spread_pause_ms(gb_now_ms() - began_ms), err));
    }
}

gb_status spread_on_workers(training *run, const stage_order *order, gb_node results, gb_error *err)
{
    if (order->tasks <= 1)
        return spread_here(run, order, results, err);
    posting self = {run, order, gb_random_id(), results};
    GB_AUTO_MSG *settings = order->settings.value ? gb_msg_from(order->settings) : gb_msg_new();
    GB_TRY(job_files_put_msg(run->files, stage_settings_file(self.id).text, settings, err));
    const gb_status status = follow(&self, err);
    gb_msg *request = gb_request_new("end_stage");
    gb_put_u64(gb_root(request), "stage", self.id);
    gb_put_bool(gb_root(request), "sync", false);
    gb_pending_destroy(&(gb_pending *){gb_client_send(run->client, GB_TO_MERGER, request, false)});
    return status;
}
