/* The recent models' errors and metrics over their whole lives, in a fixed amount of memory. They
 * are drawn from events, and not saved. */
#pragma once

#include "services/merger/merger.h"

void curves_note(merger_state *merger, gb_node event);

/* Newest model first. Each has its `object` id, `name`, `merges` and `series`; a series has the
 * `source` ("error", "metrics" or "validation"), a `name`, the `last` value, and points in `x`
 * (merges) and `y`. */
void curves_report(const merger_state *merger, gb_node list);

void curves_release(merger_state *merger);
