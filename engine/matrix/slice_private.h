/* The inside of a slice, for the code in engine/ that computes on it. */
#pragma once

#include "engine/matrix/dense.h"
#include "engine/matrix/sparse.h"

/* Hears of each change to a slice, once it is made. */
typedef struct {
    void *context;
    void (*cells)(void *context, const gb_cells *cells);
    /* Anything may have become of these rows, or with NULL of all. Unless it is absent, `call` is
     * the request of the function that did it, which would do the same to any of the columns. */
    void (*rows)(void *context, const uint64_t *rows, size_t count, gb_node call);
} gb_slice_watcher;

struct gb_slice {
    gb_layout layout;
    uint32_t part;
    gb_isa isa;
    const gb_kernels *kernels;
    const gb_slice_watcher *watcher; /* or NULL */
    union {
        gb_dense dense;
        gb_sparse sparse;
    };
};

static inline bool gb_slice_is_sparse(const struct gb_slice *slice)
{
    return slice->layout.shape.sparse;
}

static inline bool gb_slice_is_watched(const struct gb_slice *slice)
{
    return slice->watcher && !(gb_slice_is_sparse(slice) && slice->sparse.dry_run_bytes);
}
