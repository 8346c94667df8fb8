/* Parsed rows of one size, in memory and in the files that workers read. They are neither scaled
 * nor encoded, since that takes all of the input to decide. */
#pragma once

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
