/* The stage that gathers the history of one part of the input, for remember.h. */
#pragma once

#include "trainers/stage.h"

#define CLICK_REMEMBER_STAGE "remember"
gb_status click_remember_stage(const stage_task *given, gb_error *err);

/* The stems of a task's files. The first has the keys, the ends and the text of each column's
 * values, and the second the keys of its rows. */
#define CLICK_PART_VALUES "part-values"
#define CLICK_PART_ROWS "part-rows"
