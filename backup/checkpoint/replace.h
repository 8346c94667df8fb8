/* What a new checkpoint owes to the one that it replaces. */
#pragma once

#include "backup/checkpoint/reader.h"

/* Marks the objects of `old` whose names `fresh` has too as skipped. The others are to be kept. */
void checkpoint_skip_replaced(const saved_checkpoint *old, const saved_checkpoint *fresh);

/* Refuses unless, of each object of `old` that is given up, the cluster of `fresh` has a later
 * state or has dropped it on purpose. With `keeps_others` only skipped objects are given up. */
gb_status checkpoint_check_replace(const saved_checkpoint *old, const saved_checkpoint *fresh,
                                   bool keeps_others, gb_error *err);

/* The ids of the present objects that descend from a saved one, whatever they have lost since. The
 * caller frees them. */
uint64_t *checkpoint_heirs(gb_lineage lineage, gb_origin start, size_t *count);

/* Copies the objects of `old` that are not skipped into the directory of `fresh`, and syncs the
 * files. Open that again afterwards. */
gb_status checkpoint_keep_others(const saved_checkpoint *old, const saved_checkpoint *fresh,
                                 gb_error *err);
