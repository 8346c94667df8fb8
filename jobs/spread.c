#include "jobs/spread.h"

#include "common/system/cpu.h"
#include "common/system/process.h"
#include "common/system/threads.h"
#include "jobs/job_state.h"

#include <inttypes.h>

typedef struct {
    training *run;
    const stage_order *order;
    const stage_kind *kind;
    gb_msg **settings; /* by thread, since reading a message may change it */
    gb_msg **results;  /* by task, once it has succeeded */
    _Atomic uint64_t done, first_failed;
} local_stage;

typedef struct {
    local_stage *stage;
    uint64_t number;
    unsigned thread;
} local_task;

bool spread_report(const training *run, const stage_order *order, uint64_t done)
{
    return training_update(run, "%s: %" PRIu64 "%%", order->input ? "Reading" : "Preparing",
                           100 * done / GB_MAX(order->tasks, 1));
}

static bool is_wanted(void *context)
{
    const local_task *self = context;
    const local_stage *stage = self->stage;
    if (self->thread == 0)
        spread_report(stage->run, stage->order, stage->done);
    return !gb_stop_signal() && self->number < stage->first_failed;
}

static gb_status run_task(void *context, size_t number, unsigned thread, gb_error *err)
{
    local_stage *stage = context;
    local_task self = {stage, number, thread};
    GB_AUTO_MSG *result = gb_msg_new();
    const stage_task given = {number,
                              gb_root(stage->settings[thread]),
                              stage->run->files,
                              {is_wanted, &self},
                              gb_root(result),
                              {stage->order->input}};
    if (stage_check(&given, err) != GB_OK || stage->kind->run(&given, err) != GB_OK) {
        if (number < stage->first_failed)
            stage->first_failed = number;
        return err->code;
    }
    stage->results[number] = GB_MOVE(result);
    stage->done++;
    return GB_OK;
}

gb_status spread_here(training *run, const stage_order *order, gb_node results, gb_error *err)
{
    const local_plan *plan = &((const training_job *)run)->plan;
    const uint64_t allowed = plan->threads ? plan->threads * plan->workers : UINT64_MAX;
    const unsigned count = (unsigned)GB_MIN(gb_cpu_count(), allowed);
    GB_AUTO(gb_threads_destroy) gb_threads *threads = gb_threads_new(count);
    GB_AUTO(gb_free) gb_msg **settings = gb_alloc(count, sizeof(gb_msg *));
    GB_AUTO(gb_free) gb_msg **each = gb_alloc(order->tasks, sizeof(gb_msg *));
    for (unsigned i = 0; i < count; i++)
        settings[i] = order->settings.value ? gb_msg_from(order->settings) : gb_msg_new();
    local_stage stage = {run,      order, stage_named(run->kind->stages, order->name),
                         settings, each,  .first_failed = UINT64_MAX};
    const gb_status status = gb_threads_run(threads, order->tasks, run_task, &stage, err);
    for (uint64_t i = 0; i < order->tasks && each[i]; i++)
        gb_put_copy(results, NULL, gb_root(each[i]));
    for (uint64_t i = 0; i < order->tasks; i++)
        gb_msg_destroy(&each[i]);
    for (unsigned i = 0; i < count; i++)
        gb_msg_destroy(&settings[i]);
    return status;
}
