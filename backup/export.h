/* Objects to and from files for other tools. docs/reference/formats.md describes the files. */
#pragma once

#include "backup/cleanup.h"
#include "client/client.h"
#include "protocol/cursor.h"

/* Writes the object as it is at one moment, as .npy if `path` ends so and otherwise as safetensors.
 * The file appears whole or not at all. */
gb_status export_object(gb_client *client, const char *name, const char *path,
                        const backup_hooks *hooks, gb_error *err);

typedef struct {
    gb_cursor since; /* with no parts for the whole table */
    uint32_t keep_seconds;
    /* What was written. */
    gb_cursor reached;
    uint64_t keys, deleted;
} export_delta;

/* The same for what has changed in a table, with the cursor for the next time. */
gb_status export_changes(gb_client *client, const char *name, const char *path, export_delta *delta,
                         const backup_hooks *hooks, gb_error *err);

/* The cursor up to which the file from export_changes goes. */
gb_status export_read_cursor(const char *path, gb_cursor *cursor, gb_error *err);

/* An array, or the matrix or table that export_object wrote. */
typedef struct import_file import_file;

/* With `tensor_name`, the file is that tensor alone. Destroy it also after an error. */
gb_status import_file_open(const char *path, const char *tensor_name, import_file **fromp,
                           gb_error *err);
void import_file_destroy(import_file **fromp);

/* Adds the fields of its shape, or a table's settings. */
void import_file_describe(const import_file *from, gb_node map);

/* Loads it under another name first, so that `name` never shows a part of the file. */
gb_status import_object(gb_client *client, const import_file *from, const char *name, bool replace,
                        const backup_hooks *hooks, gb_error *err);

/* Applies a delta to the table. One that is cut short by a failure can be applied again. */
gb_status import_update(gb_client *client, const import_file *from, const char *name,
                        gb_error *err);
/* Whether it holds a delta, as `update` says that it does. */
gb_status import_file_check_use(const import_file *from, bool update, gb_error *err);
