#include "jobs/spread.h"

#include "common/system/process.h"

static bool is_wanted(void *unused)
{
    (void)unused;
    return !gb_stop_signal();
}

gb_status spread_stage(training *run, const char *name, gb_node settings, uint64_t tasks,
                       gb_node results, gb_error *err)
{
    const stage_kind *found = run->kind->stages;
    while (strcmp(found->name, name) != 0)
        found++;
    for (uint64_t i = 0; i < tasks; i++)
        GB_TRY(found->run(
            &(stage_task){i, settings, run->files, {is_wanted}, gb_put_map(results, NULL)}, err));
    return GB_OK;
}
