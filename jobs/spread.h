/* Runs the stages of a job's preparation. */
#pragma once

#include "trainers/trainer.h"

/* The `spread` of a job whose stages run on this machine's cores. */
gb_status spread_here(training *run, const stage_order *order, gb_node results, gb_error *err);

/* Shows how far a stage has got. False once it should stop. */
bool spread_report(const training *run, const stage_order *order, uint64_t done);

/* Between looks at a stage or a job. A short one should not wait long for its end to be seen. */
static inline int spread_pause_ms(int64_t waited_ms)
{
    enum { LEAST_MS = 5, MOST_MS = 50, SHARE = 50 };
    return (int)GB_MIN(GB_MAX(waited_ms / SHARE, LEAST_MS), MOST_MS);
}
