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

size_t gb_runs_count(const gb_row_runs *runs);
size_t gb_runs_columns(const gb_row_runs *runs);

/* As the field `runs`: a list of columns and rules in turn. */
void gb_runs_put(const gb_row_runs *runs, gb_node map);
/* Refuses runs that are longer than the table's rows. */
gb_status gb_runs_read(gb_node map, const gb_table_settings *settings, gb_row_runs *runs,
                       gb_error *err);

/* A row travels as GB_FLOAT32, GB_BFLOAT16 or GB_UINT8. The last is a float32 unit, and then a
 * signed byte for each column that counts such units. It suits rows whose columns are all alike. */
static inline size_t gb_wire_row_bytes(gb_dtype wire, size_t columns)
{
    return wire == GB_UINT8 ? sizeof(float) + columns : columns * (wire == GB_BFLOAT16 ? 2 : 4);
}

/* The elements of an array that holds that many rows. */
size_t gb_wire_elements(gb_dtype wire, const gb_row_runs *runs, size_t rows);

/* What a request wants of one table. The arrays are borrowed. */
typedef struct {
    gb_row_runs runs;
    gb_dtype wire;
    bool pushes, pulls;
    gb_array keys, changes;
    uint64_t round; /* that the pull of these rows named, or 0 to add the changes as they are */
    bool more;      /* other parts of the push follow */
    gb_array wanted;
} gb_exchange;

gb_status gb_exchange_read(gb_node item, const gb_table_settings *settings, gb_exchange *exchange,
                           gb_error *err);

/* Whether a request pushes to any of its tables, and so is a change. */
bool gb_exchange_pushes(void *unused, gb_node request);
