/* The storage of a dense slice: a range of columns of every row, in one block. */
#pragma once

#include "common/storage/stream.h"
#include "engine/matrix/kernels.h"
#include "engine/memory/pages.h"
#include "protocol/cells.h"

/* The two ways in which training can touch a row. */
typedef enum { GB_INPUT_ROWS, GB_OUTPUT_ROWS, GB_ROW_MARKS } gb_row_mark;

typedef struct {
    gb_dtype dtype;
    const gb_kernels *kernels;
    size_t size; /* of an element */
    size_t rows;
    uint64_t first; /* the matrix's column at which each row starts */
    size_t width;
    /* Elements from one row to the next. Rows of 64 bytes or more fill whole cache lines. The
     * padding is zero, and whoever writes to it must leave it so. */
    size_t stride;
    char *base; /* aligned to a cache line */
    /* Row r is bit r % 64 of word r / 64. NULL until gb_dense_use_marks. */
    uint64_t *marks[GB_ROW_MARKS];
} gb_dense;

size_t gb_dense_footprint(const gb_layout *layout, uint32_t part);
gb_status gb_dense_init(gb_dense *dense, const gb_layout *layout, uint32_t part, gb_error *err);
void gb_dense_release(gb_dense *dense);

static inline void *gb_dense_row(const gb_dense *dense, uint64_t row)
{
    return dense->base + row * dense->stride * dense->size;
}

/* Before a write to the whole of so many rows; see prefault.h. */
void gb_dense_prefault(const gb_dense *dense, uint64_t row, size_t rows);

/* Allocates both bitmaps, unless they are there. */
gb_status gb_dense_use_marks(gb_dense *dense, gb_error *err);

void gb_dense_get(const gb_dense *dense, const gb_cells *cells, void *values);
void gb_dense_write(gb_dense *dense, gb_map_op op, const gb_cells *cells, const void *values);
gb_part_size gb_dense_size(const gb_dense *dense);
void gb_dense_report(const gb_dense *dense, gb_node map);
void gb_dense_save(const gb_dense *dense, gb_sink *sink);
gb_status gb_dense_load(gb_dense *dense, gb_source *source, gb_error *err);
