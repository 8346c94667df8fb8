/* The tasks of one job, numbered from 0, and which worker has leased which. A task whose worker
 * leaves is leased again, so each is done at least once. A task is done only when its updates are
 * on the shards' disks. Until then its worker holds it, beside the one that it has a lease on. */
#pragma once

#include "common/base/list.h"
#include "protocol/message.h"

typedef struct {
    uint64_t tasks;
    uint64_t final;   /* the last of them, which wait until all the others are done */
    uint64_t started; /* the tasks below this have been leased at some time */
    gb_list open;     /* those of them that are not done, by number */
} schedule;

uint64_t schedule_done(const schedule *plan);
bool schedule_has_work(const schedule *plan);
/* The workers that hold a lease. */
size_t schedule_members(const schedule *plan);
/* The worker of each open task in turn; NULL for a task that has none. */
const char *schedule_holder(const schedule *plan, size_t index);
bool schedule_is_member(const schedule *plan, const char *worker);
bool schedule_is_holder(const schedule *plan, const char *worker);

/* There must be work. */
uint64_t schedule_lease(schedule *plan, const char *worker);
/* Does nothing if the task has gone to another worker, who stays a member until it has done it. */
void schedule_finish(schedule *plan, uint64_t task, const char *worker);
/* Lets the worker hold a task that it has trained on, unless another has it. */
void schedule_await_sync(schedule *plan, uint64_t task, const char *worker);
/* Of all the tasks that it holds. */
void schedule_release(schedule *plan, const char *worker);
/* Gives up all tasks but the final ones. */
void schedule_skip_to_final(schedule *plan);
/* Ends all leases for good. */
void schedule_close(schedule *plan);

/* Which tasks are done, apart from who holds the others: `started` and `open`. */
void schedule_put_progress(const schedule *plan, gb_node map);
/* Goes on from there, in a new schedule whose `tasks` are set. Some task must be left. */
gb_status schedule_take_progress(schedule *plan, gb_node map, gb_error *err);

void schedule_save(const schedule *plan, gb_node map);
gb_status schedule_load(schedule *plan, gb_node map, gb_error *err);
