/* Following a table: what has changed in it since a cursor. A read-only key is enough. */
#pragma once

#include "client/table.h"
#include "protocol/cursor.h"

/* Remove the `deleted` keys, and then set the others. The arrays last until the visitor returns. */
typedef struct {
    const uint64_t *deleted; /* or evicted; some may never have been shown */
    size_t deleted_count;
    const uint64_t *keys;
    size_t count;
    const float *values; /* `dim` for each key */
} gb_changes_page;

typedef gb_status gb_changes_visitor(void *context, const gb_changes_page *page, gb_error *err);

/* Shows `visit` what has changed since `*cursor`, and then replaces that with a new one, which the
 * caller frees. The shards track changes for `keep_seconds` more.
 *
 * With a cursor, nothing is shown until all has arrived, so a copy stays as it was after a failure.
 * With NULL, the whole table is shown as it arrives, and a failure makes those pages worthless.
 *
 * GB_OUT_OF_RANGE means that the cursor is too old, or that the table has lost what it stands for:
 * start again from NULL. After GB_NOT_FOUND, open the table again by its name. */
gb_status gb_table_changes(gb_table *table, char **cursor, uint32_t keep_seconds,
                           gb_changes_visitor *visit, void *context, gb_error *err);

/* Only has the shards track the table, and checks the cursor if that has parts. */
gb_status gb_table_track(gb_table *table, const gb_cursor *since, uint32_t keep_seconds,
                         gb_error *err);
