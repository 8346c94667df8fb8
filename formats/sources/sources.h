/* From the inputs that a user names to the files that they stand for. */
#pragma once

#include "formats/sources/source.h"
#include "formats/sources/watcher.h"

typedef struct {
    gb_source *items;
    size_t count;
} gb_sources;

/* The paths keep their order, and the files of each folder or pattern are sorted by name. Those
 * that are empty, or hidden by a leading '.' or '_', are left out. It is an error if a path is
 * unreadable or leads to no data, unless a shell's pattern may have swept it up among Spark's
 * files. There is always at least one source. Pipes are not opened. */
gb_status gb_sources_find(const char *const *paths, size_t count, gb_input_watcher watcher,
                          gb_sources *sources, gb_error *err);
void gb_sources_release(gb_sources *sources);

/* Finds the same faults on this machine, and keeps nothing. It asks no server. */
gb_status gb_input_check(const char *const *paths, size_t count, gb_error *err);
