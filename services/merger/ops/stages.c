#include "services/merger/ops/stages.h"

#include "services/merger/ops/files.h"
#include "services/merger/state/metadata.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_STAGES = 100, MOST_TASKS = 1 << 20, MOST_RESULTS_AT_ONCE = 256, SILENT_MS = 10000 };
/* A task that takes this many times the usual is also given to a second worker. */
enum { SLOW_FACTOR = 2, SLOW_MARGIN_MS = 200 };

/* The holder of the tasks that the command runs itself. */
static const char command[] = "";

typedef struct {
    uint64_t task;
    char *worker;
    int64_t since_ms;
} lease;

typedef struct {
    gb_msg *result; /* until the command has it */
    bool done;
    uint8_t leases;
} task;

typedef struct {
    uint64_t id;
    gb_msg *offer;
    int64_t posted_ms;
    task *tasks;
    uint64_t count;
    uint64_t taken;   /* the command has the results below this */
    uint64_t next;    /* those below this are done or leased */
    uint64_t end;     /* the lowest that has failed, or `count` */
    gb_error failure; /* of that one */
    uint64_t done;    /* in all */
    uint64_t timed;   /* of them, those in `spent_ms` */
    int64_t spent_ms;
    gb_list leases;
} stage;

static stage *find(const merger_state *merger, uint64_t id)
{
    for (size_t i = 0; i < merger->stages.count; i++)
        if (((stage *)merger->stages.items[i])->id == id)
            return merger->stages.items[i];
    return NULL;
}

bool stages_has(const merger_state *merger, uint64_t id)
{
    return find(merger, id) != NULL;
}

static void end_lease(stage *self, size_t index)
{
    lease *old = gb_list_remove_at(&self->leases, index);
    self->tasks[old->task].leases--;
    self->next = GB_MIN(self->next, old->task);
    free(old->worker);
    free(old);
}

static void release_tasks(stage *self, const char *worker)
{
    for (size_t i = self->leases.count; i-- > 0;)
        if (!worker || strcmp(((lease *)self->leases.items[i])->worker, worker) == 0)
            end_lease(self, i);
}

void stages_release_tasks(merger_state *merger, const char *worker)
{
    for (size_t i = 0; i < merger->stages.count; i++)
        release_tasks(merger->stages.items[i], worker);
}

static void destroy_stage(void *item)
{
    stage *self = item;
    release_tasks(self, NULL);
    gb_list_clear(&self->leases, NULL);
    for (uint64_t i = 0; i < self->count; i++)
        gb_msg_destroy(&self->tasks[i].result);
    free(self->tasks);
    gb_msg_destroy(&self->offer);
    free(self);
}

static bool is_free(const stage *self, uint64_t number)
{
    return number < self->end && !self->tasks[number].done && !self->tasks[number].leases;
}

/* `end` or more if there is none. */
static uint64_t choose_task(stage *self, const char *worker, int64_t now_ms)
{
    while (self->next < self->end && !is_free(self, self->next))
        self->next++;
    if (self->next < self->end || !self->timed)
        return self->next;
    const int64_t patience_ms =
        SLOW_FACTOR * self->spent_ms / (int64_t)self->timed + SLOW_MARGIN_MS;
    for (size_t i = 0; i < self->leases.count; i++) {
        const lease *held = self->leases.items[i];
        if (held->task < self->end && self->tasks[held->task].leases == 1 &&
            now_ms - held->since_ms > patience_ms && strcmp(held->worker, worker) != 0)
            return held->task;
    }
    return self->end;
}

bool stages_offer(const merger_state *merger, const char *worker, int64_t now_ms, gb_node map)
{
    const stage *best = NULL;
    for (size_t i = 0; i < merger->stages.count; i++) {
        stage *each = merger->stages.items[i];
        if (choose_task(each, worker, now_ms) < each->end &&
            (!best || each->leases.count < best->leases.count))
            best = each;
    }
    if (best && map.value)
        gb_put_copy(map, "stage", gb_root(best->offer));
    return best != NULL;
}

static gb_status add_stage(merger_state *merger, gb_node request, stage **added, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_node offer = gb_need_map(&in, "stage");
    const uint64_t count = gb_need_u64(&in, "tasks", 1, MOST_TASKS);
    in.map = offer;
    const uint64_t id = gb_need_u64(&in, "id", 1, UINT64_MAX);
    GB_TRY(in.status);
    *added = find(merger, id);
    if (*added)
        return GB_OK;
    GB_TRY(metadata_check(offer, "stage", err));
    if (merger->stages.count >= MOST_STAGES)
        return gb_fail(err, GB_UNAVAILABLE, "%d jobs are being prepared already", MOST_STAGES);
    stage *self = *added = gb_alloc(1, sizeof *self);
    *self = (stage){id, gb_msg_from(offer), .tasks = gb_alloc(count, sizeof(task)), count,
                    .end = count};
    gb_list_append(&merger->stages, self);
    return GB_OK;
}

static void mark_done(stage *self, uint64_t number)
{
    self->done += !self->tasks[number].done;
    self->tasks[number].done = true;
    for (size_t i = self->leases.count; i-- > 0 && self->tasks[number].leases;)
        if (((lease *)self->leases.items[i])->task == number)
            end_lease(self, i);
}

gb_status op_post_stage(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t have = gb_need_u64(&in, "have", 0, MOST_TASKS);
    const bool helping = gb_opt_bool(&in, "helping");
    in.map = gb_field(gb_need_map(&in, "stage"), "files");
    const uint64_t files = gb_need_u64(&in, "id", 1, UINT64_MAX);
    GB_TRY(in.status);
    if (!files_are_open(merger, files, call->now_ms))
        return gb_fail(err, GB_NOT_FOUND, "the job's files have been closed");
    stage *self;
    GB_TRY(add_stage(merger, call->request, &self, err));
    self->posted_ms = call->now_ms;
    if (!helping)
        release_tasks(self, command);
    for (; self->taken < GB_MIN(have, self->count); self->taken++) {
        mark_done(self, self->taken);
        gb_msg_destroy(&self->tasks[self->taken].result);
    }
    const gb_node results = gb_put_list(call->reply, "results");
    uint64_t next = have;
    while (next < GB_MIN(self->end, have + MOST_RESULTS_AT_ONCE) && self->tasks[next].result)
        gb_put_copy(results, NULL, gb_root(self->tasks[next++].result));
    if (next == self->end && self->end < self->count) {
        GB_AUTO_MSG *refusal = gb_refusal_new(&self->failure);
        gb_put_copy(call->reply, "failure", gb_root(refusal));
    }
    gb_put_u64(call->reply, "done", self->done);
    gb_put_u64(call->reply, "leased", self->leases.count);
    return GB_OK;
}

gb_status op_end_stage(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    stage *self = find(merger, gb_need_u64(&in, "stage", 1, UINT64_MAX));
    GB_TRY(in.status);
    gb_list_remove(&merger->stages, self);
    if (self)
        destroy_stage(self);
    return GB_OK;
}

static gb_status take_outcome(stage *self, const char *worker, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t number = gb_need_u64(&in, "finished", 0, self->count - 1);
    const gb_node failure = gb_opt_map(&in, "failure");
    const gb_node result = failure.value ? failure : gb_need_map(&in, "result");
    GB_TRY(in.status);
    if (self->tasks[number].done)
        return GB_OK;
    GB_AUTO_MSG *outcome = gb_msg_from(result);
    if (failure.value && gb_reply_status(outcome, &(gb_error){0}) == GB_OK)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'failure' must be an error's reply");
    for (size_t i = 0; i < self->leases.count; i++) {
        const lease *held = self->leases.items[i];
        if (held->task == number && strcmp(held->worker, worker) == 0) {
            self->spent_ms += call->now_ms - held->since_ms;
            self->timed++;
        }
    }
    mark_done(self, number);
    if (!failure.value) {
        self->tasks[number].result = GB_MOVE(outcome);
    } else if (number < self->end) {
        self->end = number;
        gb_reply_status(outcome, &self->failure);
    }
    return GB_OK;
}

gb_status op_lease_stage(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    stage *self = find(merger, gb_need_u64(&in, "stage", 1, UINT64_MAX));
    const char *worker = gb_has(in.map, "worker") ? gb_need_name(&in, "worker") : command;
    const gb_array preferred =
        gb_has(in.map, "prefer") ? gb_need_array(&in, "prefer", GB_UINT64) : (gb_array){0};
    GB_TRY(in.status);
    if (!self)
        return GB_OK;
    if (gb_has(call->request, "finished"))
        GB_TRY(take_outcome(self, worker, call, err));
    uint64_t number = choose_task(self, worker, call->now_ms);
    for (size_t i = preferred.count; i-- > 0;)
        if (is_free(self, ((const uint64_t *)preferred.data)[i]))
            number = ((const uint64_t *)preferred.data)[i];
    if (number >= self->end)
        return GB_OK;
    lease *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (lease){number, gb_strdup(worker), call->now_ms};
    gb_list_append(&self->leases, fresh);
    self->tasks[number].leases++;
    gb_put_u64(call->reply, "task", number);
    return GB_OK;
}

static void drop_absent_workers(const merger_state *merger, stage *self)
{
    for (size_t i = self->leases.count; i-- > 0;) {
        const char *worker = ((lease *)self->leases.items[i])->worker;
        if (*worker && !gb_list_find(&merger->workers, worker, gb_compare_name))
            end_lease(self, i);
    }
}

void stages_tick(merger_state *merger, int64_t now_ms)
{
    for (size_t i = merger->stages.count; i-- > 0;) {
        stage *each = merger->stages.items[i];
        if (now_ms - each->posted_ms > SILENT_MS)
            destroy_stage(gb_list_remove_at(&merger->stages, i));
        else
            drop_absent_workers(merger, each);
    }
}

void stages_release(merger_state *merger)
{
    gb_list_clear(&merger->stages, destroy_stage);
}
