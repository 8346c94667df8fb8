/* The distribution of a feature's values, in bounded memory. Bins are ranges of floating-point bit
 * patterns, as narrow as their limited number allows. So the result depends only on the values,
 * and not on their order or on how they were divided among histograms that are merged. */
#pragma once

#include "protocol/message.h"

enum { GB_MOST_BINS = 256 };

typedef struct {
    double least, most, mean;
    uint64_t count;
} gb_bin;

/* All zeros is an empty one. */
typedef struct {
    struct gb_histogram_slot *slots;
    uint16_t used, capacity;
    uint8_t shift; /* the low bits in which the values of a bin may differ */
} gb_histogram;

void gb_histogram_clear(gb_histogram *histogram);

/* The value is finite. */
void gb_histogram_add(gb_histogram *histogram, double value, uint64_t times);

/* Copies the bins in ascending order, and returns their number. */
size_t gb_histogram_bins(const gb_histogram *histogram, gb_bin bins[GB_MOST_BINS]);

/* As fields of `map`. Merging adds what was written. */
void gb_histogram_write(const gb_histogram *histogram, gb_node map);
gb_status gb_histogram_merge(gb_histogram *histogram, gb_node map, gb_error *err);
