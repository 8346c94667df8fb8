/* A table in a safetensors file. */
#pragma once

#include "backup/export.h"
#include "backup/export/format.h"
#include "backup/export/reader.h"
#include "client/table.h"

/* `description` is the table's, and `path` the output's, beside which the rows are collected.
 * `delta` is NULL unless the view has changes. */
gb_status table_file_write(export_reader *reader, gb_node description, const char *path,
                           export_delta *delta, gb_output *output, gb_error *err);

typedef struct {
    const gb_safetensors *file;
    gb_table_settings settings;
    uint64_t step, count;
    gb_tensor keys, values, states[GB_MAX_STATES], ages;
    bool has_state, has_ages;
    gb_cursor reached; /* with no parts if it has none */
    /* Of a delta. */
    gb_cursor since;
    gb_tensor deleted;
} table_file;

/* Checks that the settings and the tensors fit together. It borrows `file`. */
gb_status table_file_open(table_file *table, const gb_safetensors *file,
                          const export_metadata *metadata, const char *path, gb_error *err);
/* Adds the fields with which `create_table` makes a table for it. */
void table_file_describe(const table_file *table, gb_node request);
/* Adds `slot_keys` to that request, with which the table has room for the keys on every shard. */
gb_status table_file_put_spread(const table_file *table, gb_node request, gb_error *err);
/* `description` is that table's. */
gb_status table_file_load(const table_file *table, gb_client *client, gb_node description,
                          gb_error *err);
/* Sets the file's keys in the table. Those of a delta evict nothing. */
gb_status table_file_set_rows(const table_file *table, gb_table *target, gb_error *err);
/* Gives the table the file's step, and notes that it is at the file's cursor. */
gb_status table_file_note_cursor(const table_file *table, gb_client *client, uint64_t object,
                                 gb_error *err);
