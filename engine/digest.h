/* Checksums of pieces of a slice, by which a shard's copies notice that they differ. They cover the
 * order of keys too, since that decides what later calls give. All NaNs count as one, because their
 * bits depend on the CPU. */
#pragma once

#include "engine/matrix/slice.h"
#include "engine/table/table.h"

/* All zeros is the start. Any value is safe. */
typedef struct {
    uint64_t row, at;
} gb_digest_cursor;

/* Each takes about a mebibyte from the cursor on, and moves it on, or back to the start if that was
 * the last piece. */
uint64_t gb_slice_digest(const gb_slice *slice, gb_digest_cursor *cursor);
uint64_t gb_table_part_digest(const gb_table_part *table, gb_digest_cursor *cursor);

/* Adds all that the slice has of a row of the matrix to `digest`. */
uint64_t gb_slice_digest_row(const gb_slice *slice, uint64_t row, uint64_t digest);
