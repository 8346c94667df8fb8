/* The safetensors format: the length of a JSON header, the header, and the tensors' elements. */
#pragma once

#include "common/system/file.h"
#include "common/system/output.h"
#include "protocol/message.h"

enum { GB_MAX_RANK = 4 };

typedef struct {
    const char *name;
    gb_dtype dtype;
    size_t rank;
    uint64_t shape[GB_MAX_RANK];
    uint64_t offset; /* of the elements in the file; only for reading */
    struct {
        gb_dtype dtype; /* GB_FLOAT16 or GB_BFLOAT16 after gb_tensor_widen */
        bool big_endian;
    } stored;
} gb_tensor;

/* UINT64_MAX if it overflows. */
uint64_t gb_tensor_bytes(const gb_tensor *tensor);

/* Makes a tensor of 16-bit floats, which was found in a file, read as float32. That is exact. */
void gb_tensor_widen(gb_tensor *tensor);

bool gb_all_finite(const float *values, size_t count);

/* Reads `count` elements from `first` on, which the caller keeps within the tensor, from a file of
 * any format. `path` only names it in errors. */
gb_status gb_tensor_read(int fd, const char *path, const gb_tensor *tensor, uint64_t first,
                         size_t count, void *elements, gb_error *err);

/* Begins a file; the caller then writes each tensor's elements, in this order. List wider types
 * first, so that all are aligned. `metadata` is a map of strings. Other readers refuse a header
 * over 100 MB, so whatever grows with the model belongs in a tensor. */
void gb_safetensors_write_header(gb_output *output, const gb_tensor *tensors, size_t count,
                                 gb_node metadata);

typedef struct gb_safetensors gb_safetensors;

/* Whether a file that starts with these bytes is meant to be in this format. */
bool gb_safetensors_recognise(const char *head, size_t size);

/* Reads the header, and refuses a file whose length does not agree with it. */
gb_status gb_safetensors_open(const char *path, gb_safetensors **file, gb_error *err);
void gb_safetensors_destroy(gb_safetensors **filep);

/* Absent if the file has none. */
gb_node gb_safetensors_metadata(const gb_safetensors *file);

/* Fails unless the metadata has this "format", and a "format_version" up to this one-digit one. */
gb_status gb_safetensors_expect(const gb_safetensors *file, const char *format, const char *version,
                                gb_error *err);

gb_status gb_safetensors_find(const gb_safetensors *file, const char *name, gb_tensor *tensor,
                              gb_error *err);

/* gb_tensor_read, from this file. */
gb_status gb_safetensors_read(const gb_safetensors *file, const gb_tensor *tensor, uint64_t first,
                              size_t count, void *elements, gb_error *err);
