#include "engine/embed/kernels.h"

#include "common/base/memory.h"

enum {
    LINE_FLOATS = 16,
    /* Outputs whose dot products with one input are summed in registers together. */
    DOTS = GB_EMBED_SLACK,
    /* Vectors of a row that `adjust` keeps in registers together. */
    STRIP = 4,
    WIDE_STRIP = 8, /* the same, for windows */
    /* Rows past the present group that are prefetched, where groups are small. */
    LOOKAHEAD = 24,
    ROWS_A_WINDOW = 4, /* about, with its share of the negatives */
};

/* Rows lie all over a large matrix, and a core can wait for only about ten cache lines at a time.
 * So the next rows are asked for a few at a time, in between the arithmetic. */
typedef struct {
    float *const *next, *const *end;
    size_t width;
} prefetcher;

GB_INLINE void prefetch_rows(prefetcher *ahead, size_t count)
{
    for (; count && ahead->next < ahead->end; count--, ahead->next++)
        for (size_t col = 0; col < ahead->width; col += LINE_FLOATS)
            __builtin_prefetch(*ahead->next + col);
}

/* Catches up with the previous group's share, and takes on this group's. */
GB_INLINE void prefetch_until(prefetcher *ahead, float *const *end)
{
    prefetch_rows(ahead, SIZE_MAX);
    ahead->end = end;
}

typedef struct {
    size_t done; /* groups of the batch, with this one */
    gb_embed_group size;
    float *const *inputs, *const *outputs;
    const gb_embed_window *windows;
    size_t negatives;
} window_group;

/* Starts from zeros. A group's inputs are all read at once, so it prefetches as many rows as it
 * has. */
GB_INLINE bool next_window_group(const gb_embed_batch *batch, window_group *in, prefetcher *ahead)
{
    if (in->done == batch->group_count)
        return false;
    const gb_embed_group size = batch->groups[in->done];
    float *const *rows = in->done ? in->outputs + in->size.outputs : batch->rows;
    const gb_embed_window *windows = in->done ? in->windows + in->size.windows : batch->windows;
    *in = (window_group){in->done + 1, size, rows, rows + size.inputs, windows, batch->negatives};
    prefetch_until(ahead, rows + 2 * ((size_t)size.inputs + size.outputs));
    return true;
}

/* The rows to prefetch for each window, while that many of the columns are worked on. */
GB_INLINE size_t prefetch_share(const prefetcher *ahead, size_t columns)
{
    return (ROWS_A_WINDOW * columns + ahead->width - 1) / ahead->width;
}

/* Calls function(col, strip, ...) over the width, each time with a constant `strip`. */
#define FOR_EACH_STRIP(width, function, ...)                                                       \
    do {                                                                                           \
        size_t col = 0;                                                                            \
        for (; col + WIDE_STRIP * LANES <= (width); col += WIDE_STRIP * LANES)                     \
            function(col, WIDE_STRIP, __VA_ARGS__);                                                \
        for (; col + 4 * LANES <= (width); col += 4 * LANES)                                       \
            function(col, 4, __VA_ARGS__);                                                         \
        for (; col + 2 * LANES <= (width); col += 2 * LANES)                                       \
            function(col, 2, __VA_ARGS__);                                                         \
        if (col < (width))                                                                         \
            function(col, 1, __VA_ARGS__);                                                         \
    } while (0)

#define EACH_ISA "engine/embed/kernels.inc"
#include "engine/embed/each_isa.inc"

const gb_embed_kernels *gb_embed_kernels_for(gb_isa isa)
{
#ifdef __x86_64__
    if (isa != GB_ISA_PORTABLE)
        return isa == GB_ISA_AVX512 ? &kernels_avx512 : &kernels_avx2;
#endif
    (void)isa;
    return &kernels_portable;
}
