/* The `exchange` request, in which a worker pushes one round's changes to a shard and pulls the
 * rows of its next. */
#pragma once

#include "protocol/table.h"

enum { GB_MAX_RUNS = 4 };

/* What becomes of the changes d that n workers make to some columns of a row in one round. */
typedef enum {
    GB_COMBINED, /* they move by Σd × min(1, Σ|d|² / |Σd|²) */
    GB_ADDED,    /* by Σd */
    GB_AVERAGED, /* by Σd / n */
} gb_run_rule;

/* Neighbouring columns. */
typedef struct {
    uint32_t columns;
    gb_run_rule rule;
} gb_row_run;

/* Those that are unused have no columns, and come last. */
typedef struct {
    gb_row_run items[GB_MAX_RUNS];
} gb_row_runs;
