/* Some rows of a sparse matrix, each with its default and some of its entries, in one message. A
 * checkpoint stores them so, and `load_rows` takes them so. Every value keeps its bits. */
#pragma once

#include "protocol/layout.h"

/* The most rows in a batch, and the most entries. */
enum { GB_ROW_BATCH_MOST = 1 << 16 };

/* Borrowed from a message. Row i has the next counts[i] of the entries. */
typedef struct {
    const void *fallback; /* the default of the rows that no batch lists */
    size_t row_count, entry_count;
    const uint64_t *rows, *counts, *cols;
    const char *defaults, *values;
} gb_row_batch;

/* Checks the sizes, and every index against the shape. */
gb_status gb_row_batch_read(gb_node map, const gb_shape *shape, gb_row_batch *batch, gb_error *err);

typedef struct gb_row_batcher gb_row_batcher;

/* It borrows `fallback`. Free it with gb_free. */
gb_row_batcher *gb_row_batcher_new(gb_dtype dtype, const void *fallback);

/* How many entries still fit; 0 also if no row does. */
size_t gb_row_batcher_room(const gb_row_batcher *batcher);

/* Adds entries, which must fit, to the row added last or to a new one. A row with no entries and
 * the common default is left out. */
void gb_row_batcher_add(gb_row_batcher *batcher, uint64_t row, const void *row_default,
                        const uint64_t *cols, const void *values, size_t count);

/* Moves the batch into the fields of `map`. */
void gb_row_batcher_flush(gb_row_batcher *batcher, gb_node map);

/* Puts a part's share of a batch into `map`: every row's default, and the part's own entries. */
void gb_row_batch_put_share(const gb_row_batch *batch, const gb_layout *layout, uint32_t part,
                            gb_node map);
