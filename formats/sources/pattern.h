/* Which files below a folder are data. Disks, buckets and archives share these rules. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>
#include <stdint.h>

#define GB_WILDCARDS "*?["

/* The length of the folders that lead up to the first wildcard, with their last slash. */
size_t gb_pattern_base(const char *pattern);
bool gb_is_pattern(const char *path);

typedef enum {
    GB_MISMATCH,
    GB_MAY_MATCH_BELOW, /* if it is a folder */
    GB_MATCH,
} gb_path_match;

/* A path matches if it or a folder above it does, so "" matches all. `**` stands for any number of
 * folders. A name that starts with '.' or '_' matches only if the pattern spells that out. */
gb_path_match gb_pattern_match(const char *pattern, const char *path);

/* Fails if the path shows that its folder's files are not simply the rows of a table. */
gb_status gb_check_plain_folder(const char *path, gb_error *err);

/* Hears of each file that a listing finds. */
typedef struct {
    void (*found)(void *context, const char *path, const char *version, uint64_t size);
    void *context;
    /* Optional. With it, a listing on disk goes on past a file or a folder that it can't read. */
    void (*unreadable)(void *context, const char *path);
} gb_finder;
