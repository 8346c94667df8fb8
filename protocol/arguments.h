/* The checks of a `psf` request that the merger and the shards share. */
#pragma once

#include "protocol/signature.h"

/* A checked argument. Its kind says which member holds it. */
typedef union {
    uint64_t row;
    uint64_t count;
    double real;
    gb_number value; /* as the matrix's dtype holds it */
    gb_array array;  /* rows are uint64 */
    const char *function;
} gb_arg;

/* Checks that the function suits a matrix of this shape, and reads the field `args`. */
gb_status gb_args_read(const gb_signature *signature, gb_node request, const gb_shape *shape,
                       gb_arg args[GB_MAX_ARGS], gb_error *err);

/* Checks that `caller`, such as map, can apply `function` to a matrix of this shape. */
gb_status gb_args_check_function(const gb_signature *caller, const gb_signature *function,
                                 const gb_shape *shape, gb_error *err);
