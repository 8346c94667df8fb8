/* The safetensors format: the length of a JSON header, the header, and the tensors' elements. */
#pragma once

#include "common/file.h"
#include "protocol/message.h"

enum { GB_MAX_RANK = 4 };

typedef struct {
    const char *name;
    gb_dtype dtype;
    size_t rank;
    uint64_t shape[GB_MAX_RANK];
} gb_tensor;

/* Begins a file; the caller then writes each tensor's elements, in this order. List wider types
 * first, so that all are aligned. `metadata` is a map of strings. Other readers refuse a header
 * over 100 MB, so whatever grows with the model belongs in a tensor. */
void gb_safetensors_write_header(gb_output *output, const gb_tensor *tensors, size_t count,
                                 gb_node metadata);
