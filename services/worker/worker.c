#include "services/worker/worker.h"

#include "common/log.h"
#include "common/process.h"
#include "protocol/reader.h"
#include "services/worker/heartbeat.h"
#include "services/worker/trainer.h"
#include "services/worker/work_dirs.h"

#include <inttypes.h>
#include <math.h>

static const trainer *const trainers[] = {&word2vec_trainer, &line_trainer, &mlp_trainer,
                                          &logistic_trainer, &fm_trainer};

static const double goodbye_seconds = 0.5;

typedef struct {
    const char *name;
    gb_client *client;
    heartbeat beat;
    uint64_t retried_job;
    /* The job that it is set up for. */
    gb_msg *job;
    const trainer *trainer;
    void *state;
    merges rounds;
} worker;

static gb_status check_wait(void *context, gb_error *err)
{
    heartbeat *beat = &((worker *)context)->beat;
    heartbeat_advance(beat);
    if (gb_stop_signal() || (beat->job && beat->ended_job == beat->job))
        return gb_fail(err, GB_INTERRUPTED, "stopped");
    return GB_OK;
}

static gb_msg *own_request(const worker *self, const char *op)
{
    gb_msg *request = gb_request_new(op);
    gb_put_str(gb_root(request), "worker", self->name);
    return request;
}

static void close_job(worker *self)
{
    if (self->trainer && self->state)
        self->trainer->close(GB_MOVE(self->state));
    merges_release(&self->rounds);
    gb_msg_destroy(&self->job);
    self->beat.open_job = 0;
}

static gb_status open_job(worker *self, gb_node lease, gb_error *err)
{
    if (self->beat.open_job == gb_u64(lease, "job"))
        return GB_OK;
    close_job(self);
    self->trainer = NULL;
    for (size_t i = 0; i < GB_COUNT(trainers); i++)
        if (strcmp(trainers[i]->kind, gb_str(lease, "kind")) == 0)
            self->trainer = trainers[i];
    if (!self->trainer)
        return gb_fail(err, GB_UNSUPPORTED, "this release can't train '%s'", gb_str(lease, "kind"));
    gb_log(GB_LOG_INFO, "working on job %" PRIu64, gb_u64(lease, "job"));
    self->job = gb_msg_from(lease);
    self->rounds = (merges){self->client, self->name, gb_u64(lease, "model")};
    GB_TRY(work_dirs_enter(gb_field(lease, "settings"), err));
    GB_TRY(self->trainer->open(self->client, gb_field(gb_root(self->job), "settings"), &self->state,
                               err));
    self->beat.open_job = gb_u64(lease, "job");
    return GB_OK;
}

static gb_status validate_if_due(worker *self, task given, gb_error *err)
{
    const uint64_t every = gb_u64(gb_field(gb_root(self->job), "settings"), "valid_every");
    /* Counted from the end, so that the last task is one of them. */
    if (!every || !self->trainer->validate || (given.count - 1 - given.number) % every)
        return GB_OK;
    GB_AUTO_MSG *metrics = gb_msg_new();
    double error;
    GB_TRY(self->trainer->validate(self->state, given, &error, gb_root(metrics), err));
    return merges_report_validation(&self->rounds, error, gb_root(metrics), err);
}

static gb_status train(worker *self, gb_node lease, gb_error *err)
{
    const task given = {gb_u64(lease, "task"), GB_MAX(gb_u64(lease, "tasks"), 1),
                        GB_MAX(gb_u64(lease, "workers"), 1), &self->rounds};
    double error;
    GB_TRY(open_job(self, lease, err));
    if (!merges_is_member(&self->rounds))
        GB_TRY(merges_join(&self->rounds, err));
    GB_TRY(self->trainer->run(self->state, given, &error, err));
    if (!isnan(error))
        GB_TRY(merges_send(&self->rounds, merges_request(&self->rounds, error), err));
    return validate_if_due(self, given, err);
}

static gb_status fail_job(worker *self, uint64_t job, gb_error *err)
{
    gb_msg *request = gb_request_new("fail_job");
    gb_put_u64(gb_root(request), "job", job);
    gb_put_str(gb_root(request), "reason", err->text);
    gb_log(GB_LOG_INFO, "job %" PRIu64 " can't go on: %s", job, err->text);
    return gb_client_change(self->client, request, NULL, err);
}

/* A worker that was paused, or is cut off from the merger too, says nothing about the job. */
static bool is_fault_of_job(const worker *self, gb_status status)
{
    return status != GB_INTERRUPTED && status != GB_SESSION_EXPIRED &&
           !(status == GB_TIMEOUT && self->beat.warned);
}

/* Takes one task after another, until there is none. An error means trouble with the merger. */
static gb_status work(worker *self, gb_error *err)
{
    GB_AUTO_MSG *request = own_request(self, "lease");
    for (;;) {
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(gb_client_change(self->client, GB_MOVE(request), &reply, err));
        const gb_node lease = gb_root(reply);
        const uint64_t job = gb_u64(lease, "job");
        if (!job)
            return GB_OK;
        self->beat.job = job;
        const gb_status status = train(self, lease, err);
        self->beat.job = 0;
        request = own_request(self, "lease");
        if (status == GB_OK) {
            const gb_node finished = gb_put_map(gb_root(request), "finished");
            gb_put_u64(finished, "job", job);
            gb_put_u64(finished, "task", gb_u64(lease, "task"));
            continue;
        }
        /* Opening may outlast a lease, so a worker that has lost only that must not start over. */
        if (status != GB_INTERRUPTED || !self->beat.open_job || merges_is_member(&self->rounds))
            close_job(self);
        if (gb_stop_signal())
            return GB_OK;
        /* It may be no more than a session from before a shard was readmitted, now forgotten. */
        if (status == GB_DATA_LOST && self->retried_job != job)
            self->retried_job = job;
        else if (is_fault_of_job(self, status))
            GB_TRY(fail_job(self, job, err));
    }
}

/* Hands its task back at once, rather than when the lease runs out. */
static void say_goodbye(worker *self)
{
    gb_error ignored;
    gb_client_on_wait(self->client, NULL, NULL);
    gb_client_set_timeout(self->client, goodbye_seconds);
    if (self->beat.sent > 1 || !self->beat.waiting)
        gb_client_change(self->client, own_request(self, "leave"), NULL, &ignored);
}

static void serve_cluster(worker *self, double timeout)
{
    gb_error err;
    gb_status status = GB_OK;
    while (status == GB_OK && !gb_stop_signal()) {
        heartbeat_idle(&self->beat);
        if (self->beat.ended_job == self->beat.open_job)
            close_job(self);
        if (!self->beat.work_offered)
            continue;
        status = gb_client_greet(self->client, timeout, &err);
        if (status == GB_OK)
            status = work(self, &err);
        /* The job stays open until it ends, since another worker's task may come back. */
        merges_release(&self->rounds);
        self->beat.work_offered = false;
    }
    close_job(self);
    if (gb_stop_signal())
        say_goodbye(self);
    else
        gb_log(GB_LOG_WARNING, "starting over: %s", err.text);
}

gb_status worker_run(const char *merger, const char *name, double timeout, gb_error *err)
{
    while (!gb_stop_signal()) {
        worker self = {name};
        GB_TRY(gb_client_new(merger, timeout, &self.client, err));
        heartbeat_start(&self.beat, gb_client_dialer(self.client), merger, name);
        gb_client_on_wait(self.client, check_wait, &self);
        serve_cluster(&self, timeout);
        heartbeat_stop(&self.beat);
        gb_client_destroy(&self.client);
    }
    return GB_OK;
}
