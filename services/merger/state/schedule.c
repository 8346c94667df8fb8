#include "services/merger/state/schedule.h"

#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    uint64_t number;
    char *worker;  /* NULL if it is to be leased again */
    bool unsynced; /* its worker has trained on it, and gone on */
} open_task;

uint64_t schedule_done(const schedule *plan)
{
    return plan->started - plan->open.count;
}

const char *schedule_holder(const schedule *plan, size_t index)
{
    return ((const open_task *)plan->open.items[index])->worker;
}

size_t schedule_members(const schedule *plan)
{
    size_t members = 0;
    for (size_t i = 0; i < plan->open.count; i++) {
        const open_task *task = plan->open.items[i];
        members += task->worker && !task->unsynced;
    }
    return members;
}

/* With `worker` NULL, the first task that has none. */
static open_task *task_of(const schedule *plan, const char *worker, bool unsynced_too)
{
    for (size_t i = 0; i < plan->open.count; i++) {
        open_task *task = plan->open.items[i];
        if ((unsynced_too || !task->unsynced) &&
            (task->worker && worker ? strcmp(task->worker, worker) == 0 : task->worker == worker))
            return task;
    }
    return NULL;
}

bool schedule_has_work(const schedule *plan)
{
    const bool held_back = plan->started == plan->tasks - plan->final && plan->open.count;
    return (plan->started < plan->tasks && !held_back) || task_of(plan, NULL, false);
}

bool schedule_is_member(const schedule *plan, const char *worker)
{
    return task_of(plan, worker, false) != NULL;
}

bool schedule_is_holder(const schedule *plan, const char *worker)
{
    return task_of(plan, worker, true) != NULL;
}

static open_task *add_task(schedule *plan, uint64_t number)
{
    open_task *task = gb_alloc(1, sizeof *task);
    task->number = number;
    gb_list_append(&plan->open, task);
    return task;
}

static void destroy_task(void *task)
{
    free(((open_task *)task)->worker);
    free(task);
}

uint64_t schedule_lease(schedule *plan, const char *worker)
{
    open_task *task = task_of(plan, NULL, false);
    if (!task)
        task = add_task(plan, plan->started++);
    task->worker = gb_strdup(worker);
    return task->number;
}

void schedule_finish(schedule *plan, uint64_t task, const char *worker)
{
    open_task *done = gb_list_find(&plan->open, &task, gb_compare_id);
    if (done && (!done->worker || strcmp(done->worker, worker) == 0)) {
        gb_list_remove(&plan->open, done);
        destroy_task(done);
    }
}

void schedule_await_sync(schedule *plan, uint64_t task, const char *worker)
{
    open_task *trained = gb_list_find(&plan->open, &task, gb_compare_id);
    if (trained && !trained->worker)
        *trained = (open_task){task, gb_strdup(worker), true};
}

void schedule_release(schedule *plan, const char *worker)
{
    for (open_task *task; (task = task_of(plan, worker, true));) {
        gb_free(&task->worker);
        task->unsynced = false;
    }
}

void schedule_skip_to_final(schedule *plan)
{
    gb_list_clear(&plan->open, destroy_task);
    plan->started = plan->tasks - plan->final;
}

void schedule_close(schedule *plan)
{
    plan->started = schedule_done(plan);
    gb_list_clear(&plan->open, destroy_task);
}

void schedule_put_progress(const schedule *plan, gb_node map)
{
    gb_put_u64(map, "started", plan->started);
    const gb_node list = gb_put_list(map, "open");
    for (size_t i = 0; i < plan->open.count; i++)
        gb_put_u64(list, NULL, ((const open_task *)plan->open.items[i])->number);
}

gb_status schedule_take_progress(schedule *plan, gb_node map, gb_error *err)
{
    enum { MOST_OPEN = 10000 };
    gb_reader in = gb_read(map, err);
    const uint64_t started = gb_need_u64(&in, "started", 0, plan->tasks);
    const gb_array open = gb_need_array(&in, "open", GB_UINT64);
    GB_TRY(in.status);
    const uint64_t *numbers = open.data;
    if (open.count > MOST_OPEN)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit is %d open tasks", MOST_OPEN);
    for (size_t i = 0; i < open.count; i++)
        if (numbers[i] >= started || (i && numbers[i] <= numbers[i - 1]))
            return gb_fail(err, GB_INVALID_ARGUMENT, "'open' must rise, and stay below %" PRIu64,
                           started);
    if (started == plan->tasks && !open.count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "no task is left");
    plan->started = started;
    for (size_t i = 0; i < open.count; i++)
        add_task(plan, numbers[i]);
    return GB_OK;
}

void schedule_save(const schedule *plan, gb_node map)
{
    gb_put_u64(map, "tasks", plan->tasks);
    gb_put_u64(map, "started", plan->started);
    const gb_node list = gb_put_list(map, "open");
    for (size_t i = 0; i < plan->open.count; i++) {
        const open_task *task = plan->open.items[i];
        const gb_node item = gb_put_map(list, NULL);
        gb_put_u64(item, "task", task->number);
        if (task->worker)
            gb_put_str(item, "worker", task->worker);
        if (task->unsynced)
            gb_put_bool(item, "unsynced", true);
    }
}

gb_status schedule_load(schedule *plan, gb_node map, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    plan->tasks = gb_need_u64(&in, "tasks", plan->final + 1, UINT64_MAX);
    plan->started = gb_need_u64(&in, "started", 0, plan->tasks);
    const gb_node list = gb_need_list(&in, "open");
    for (size_t i = 0; in.status == GB_OK && i < gb_length(list); i++) {
        in = gb_read(gb_item(list, i), err);
        open_task *task = add_task(plan, gb_need_u64(&in, "task", 0, UINT64_MAX));
        const char *worker = gb_opt_str(&in, "worker", NULL);
        task->worker = worker ? gb_strdup(worker) : NULL;
        task->unsynced = worker && gb_opt_bool(&in, "unsynced");
    }
    return in.status;
}
