/* Tells what a kill or a power loss leaves at the end of a journal from damage. */
#pragma once

#include "common/storage/data_dir.h"
#include "common/storage/journal.h"

/* The journal is sound up to the position `fault`, which lies in the first of `segments`. */
gb_status gb_tail_is_torn(const gb_journal *journal, gb_positions segments, uint64_t fault,
                          bool *torn, gb_error *err);
