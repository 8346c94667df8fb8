/* A copy of a table's values. One thread brings it up to date while any number read it. */
#pragma once

#include "client/table.h"

typedef struct table_copy table_copy;

/* Roughly the memory that a copy of so many keys takes. */
uint64_t table_copy_bytes_for(uint64_t keys, size_t dim);

table_copy *table_copy_new(size_t dim);
void table_copy_destroy(table_copy **copyp);

/* Applies the table's changes, which at first are all of it. A copy whose first call fails is
 * worthless. Errors are those of gb_table_changes, and GB_OUT_OF_MEMORY beyond `most_keys`. */
gb_status table_copy_follow(table_copy *copy, gb_table *table, uint64_t most_keys, gb_error *err);

uint64_t table_copy_keys(table_copy *copy);
/* Leaves the values of absent keys as they are. */
void table_copy_read(table_copy *copy, const uint64_t *keys, size_t count, float *values);
