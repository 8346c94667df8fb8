/* What a parameter-server function is made of. To add one, write a gb_psf in any file of this
 * folder, in a family that `families` in psf.c lists. */
#pragma once

#include "matrix/dense.h"
#include "matrix/slice.h"
#include "protocol/arguments.h"

struct gb_slice {
    gb_layout layout;
    uint32_t part;
    gb_dense dense;
};

typedef struct gb_psf gb_psf;

typedef struct {
    const gb_psf *psf;
    gb_slice *slice;
    gb_arg args[GB_MAX_ARGS]; /* checked against the signature */
    const gb_psf *applied;    /* the element-wise function that an argument names */
    uint64_t seed;
    gb_node reply; /* the partial result goes into its field `result` */
} gb_psf_call;

struct gb_psf {
    gb_signature signature;
    /* Changes nothing if it fails. Unless memory ran out, it must fail alike on every shard. */
    gb_status (*run)(const gb_psf_call *call, gb_error *err);
};

/* Each family ends with an entry that has no name. */
extern const gb_psf gb_basic_psfs[];
