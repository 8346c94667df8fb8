/* Tracking the changes of a table's part, and reading them. history.h has the terms. */
#pragma once

#include "engine/table/table.h"
#include "protocol/cursor.h"

typedef struct {
    uint64_t keep_seconds; /* 0 if the part is not tracked */
    uint64_t era;          /* 0 if none is open; then it can give no cursor */
} gb_tracking;

gb_tracking gb_table_part_tracking(const gb_table_part *table);
/* The memory (pages.h) that starting to track would take. */
size_t gb_table_tracking_growth(const gb_table_part *table);
/* Starts, goes on or stops. The era is opened unless one is open. */
gb_status gb_table_part_track(gb_table_part *table, gb_tracking tracking, gb_error *err);
void gb_table_part_close_era(gb_table_part *table);

/* A reading of a part's changes, in pages: first the removed keys, and then the rows. */
typedef struct {
    uint64_t from[GB_SLOTS]; /* the first version that is wanted */
    bool with_state;
    /* How far it has come. */
    uint64_t next_removal, rows_left;
} gb_changes_query;

/* With a cursor that has no parts, it reads the whole table. */
gb_status gb_changes_query_init(gb_changes_query *query, const gb_table_part *table,
                                const gb_cursor *since, gb_error *err);

/* Adds the `era`, the `version`, the `step`, the `deleted` keys and rows as `set_keys` takes them,
 * about `limit` keys at most. Returns whether more may follow. The part must be tracked.
 *
 * It may change between pages, as during a scan. What a reading misses is from after its first
 * page's version. */
bool gb_table_part_put_changes(const gb_table_part *table, gb_changes_query *query, size_t limit,
                               gb_node page);
