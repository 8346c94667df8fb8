/* What gradbus's own programs can do with tables beside the public API. */
#pragma once

#include "client/client.h"
#include "protocol/table.h"

#include <gradbus/table.h>

/* A handle from the reply to `create_table` or `lookup`. */
gb_status gb_table_adopt(gb_client *client, gb_node description, gb_table **table, gb_error *err);
const gb_table_settings *gb_table_settings_of(const gb_table *table);
const gb_layout *gb_table_layout(const gb_table *table);

/* Renews the maps of those that are stale, so that all have the same. */
gb_status gb_tables_follow_map(gb_table *const *tables, size_t count, gb_error *err);

/* Starts an access of any size to one table, such as a set with optimizer state and ages. */
gb_status gb_table_start(gb_table *table, const gb_table_access *access, gb_error *err);

/* Starts a pull of whole rows: each key's values, and then its optimizer's state. */
gb_status gb_table_start_pull_rows(gb_table *table, const uint64_t *keys, size_t count, float *rows,
                                   bool *found, gb_error *err);

/* Like gb_table_scan, but it reads ahead, so `visit` must not change the table. Each page comes as
 * the set that would write it back, with the state. */
typedef gb_status gb_page_visitor(void *context, const gb_table_access *page, gb_error *err);
gb_status gb_table_scan_pages(gb_table *table, gb_page_visitor *visit, void *context,
                              gb_error *err);
