/* One file of the user's data: on this machine, on a pipe, or at an s3:// or http(s):// URL. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A `key=value` folder that a file lies in, unescaped. Hive's null has a NULL value. */
typedef struct {
    char *key, *value;
} gb_partition;

/* To open a file, only `path` is needed. */
typedef struct {
    char *path;    /* "-" is standard input. A URL may hold credentials: never show or store it. */
    char *name;    /* to show and store */
    char *version; /* its time or ETag, which opening checks. NULL if it can only be streamed. */
    uint64_t size; /* as stored; 0 without a `version` */
    bool is_part;  /* a folder or a pattern led to it, so it may well hold no rows */
    gb_partition *partitions; /* outermost first */
    size_t partition_count;
    /* Unless `end` is 0, only the lines that start in these bytes are read. Ranges that meet give
     * each line once, wherever they are cut. See gb_input_can_split. */
    uint64_t start, end;
    /* Where no line ends within 64 KiB, the range is cut before the next space instead. */
    bool cuts_at_spaces;
    bool has_others;   /* the input has files besides those that are read with it */
    bool no_redirects; /* a server that points elsewhere is an error */
    /* Optional. Gives the `size` stored bytes, and `path` is then only a name. */
    gb_status (*read_at)(void *context, void *data, size_t size, uint64_t offset, gb_error *err);
    void *context;
} gb_source;

bool gb_is_url(const char *path);
bool gb_is_s3(const char *path);
bool gb_is_stdin(const char *path);

/* Whether the path has a password or a query, and so must stay within this process. */
bool gb_path_is_secret(const char *path);

/* What to call a path, without its credentials. It lasts until the thread's next call. */
const char *gb_input_name_of(const char *path);

/* Models are read from this machine only, and so their paths may be shown and stored. */
gb_status gb_model_check_path(const char *path, gb_error *err);

/* Adds the `key=value` folders of a path with slashes. Before byte `base`, where the folder that
 * the user named ends, only an unbroken run of them counts. */
void gb_source_add_partitions(gb_source *source, const char *path, size_t base);

/* Text in memory. It borrows both arguments, and is not to be released. */
gb_source gb_source_of_text(const char *name, const char *text, size_t size);

gb_source gb_source_copy(const gb_source *source);

/* Frees what a source of gb_sources_find holds. */
void gb_source_release(gb_source *source);
