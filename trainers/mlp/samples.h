/* Parsed rows of one size, in memory and in the file that workers read. They are neither scaled nor
 * encoded, since that takes all of the input to decide. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef union {
    double number;     /* NaN if it is missing */
    uint64_t category; /* from gb_category_key */
} gb_sample_cell;

typedef struct {
    double label, weight;
    uint64_t class_key;     /* the label as a category */
    gb_sample_cell cells[]; /* one for each feature, or else a byte for each */
} gb_sample;

typedef struct {
    uint32_t features;
    uint32_t has_bytes;
} gb_sample_layout;

static inline size_t gb_sample_size(gb_sample_layout layout)
{
    const size_t cells = layout.has_bytes ? ((size_t)layout.features + 7) / 8 : layout.features;
    return sizeof(gb_sample) + cells * sizeof(gb_sample_cell);
}

static inline gb_sample *gb_sample_at(gb_sample *first, gb_sample_layout layout, size_t index)
{
    return (gb_sample *)((char *)first + index * gb_sample_size(layout));
}

typedef struct gb_sample_file gb_sample_file;

/* Add the samples, and then finish. */
gb_status gb_sample_file_create(const char *path, gb_sample_layout layout, gb_sample_file **file,
                                gb_error *err);
gb_status gb_sample_file_add(gb_sample_file *file, const gb_sample *sample, gb_error *err);
/* Scales the weights to a mean of 1. With `splits`, it divides each heavy row into lighter copies,
 * since the one long step that the row calls for would be clipped, or would wreck the network. */
gb_status gb_sample_file_finish(gb_sample_file *file, bool splits, gb_error *err);

/* Refuses a file that is unfinished or empty, or has another number of features. */
gb_status gb_sample_file_open(const char *path, size_t features, gb_sample_file **file,
                              gb_error *err);
gb_status gb_sample_file_read(const gb_sample_file *file, uint64_t first, size_t count,
                              gb_sample *samples, gb_error *err);

gb_sample_layout gb_sample_file_layout(const gb_sample_file *file);
uint64_t gb_sample_file_rows(const gb_sample_file *file);
void gb_sample_file_destroy(gb_sample_file **filep);
