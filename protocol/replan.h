/* The map that an object gets when its cluster changes the number of shards. */
#pragma once

#include "protocol/layout.h"

/* Splits the object as evenly as a new one, and leaves as much of it in place as that allows. The
 * new map has the next version. Returns false if the old one will do. Sparse layouts with the same
 * slots get the same new ones. */
bool gb_layout_replan(const gb_layout *old, uint32_t from_shards, uint32_t to_shards,
                      uint64_t block, gb_layout *next);

/* The columns of dense part `old_part` that come to `next_part`. Returns how many. */
uint64_t gb_layout_overlap(const gb_layout *old, uint32_t old_part, const gb_layout *next,
                           uint32_t next_part, uint64_t *first);
