#include "trainers/histogram.h"

#include "common/base/random.h"
#include "protocol/reader.h"

#include <math.h>
#include <stdlib.h>

enum { LEAST_SLOTS = 4, MOST_SLOTS = 2 * GB_MOST_BINS };
/* This leaves the sign and seven bits of the exponent, which fit the bins whatever the values. */
enum { MOST_SHIFT = 56 };

__extension__ typedef unsigned __int128 wide;

/* A bin, as the bit patterns of its values. Their sum is exact, where that of the values would
 * depend on their order; and within an octave, the mean of the patterns is that of the values. */
typedef struct gb_histogram_slot {
    uint64_t least, most, count, sum_high, sum_low;
} slot;
enum { SLOT_NUMBERS = sizeof(slot) / sizeof(uint64_t) };

void gb_histogram_clear(gb_histogram *histogram)
{
    free(histogram->slots);
    *histogram = (gb_histogram){0};
}

static wide sum_of(slot bin)
{
    return (wide)bin.sum_high << 64 | bin.sum_low;
}

static inline void put(gb_histogram *histogram, slot bin)
{
    const unsigned shift = histogram->shift;
    const uint64_t prefix = bin.least >> shift;
    const size_t mask = histogram->capacity - 1U;
    size_t at = (prefix ^ prefix >> 32) * GB_RANDOM_STEP >> 54 & mask;
    while (histogram->slots[at].count && histogram->slots[at].least >> shift != prefix)
        at = (at + 1) & mask;
    slot *own = &histogram->slots[at];
    if (!own->count) {
        histogram->used++;
        *own = bin;
        return;
    }
    const wide sum = sum_of(*own) + sum_of(bin);
    *own = (slot){GB_MIN(own->least, bin.least), GB_MAX(own->most, bin.most),
                  own->count + bin.count, (uint64_t)(sum >> 64), (uint64_t)sum};
}

static void rebuild(gb_histogram *histogram, size_t capacity, unsigned shift)
{
    GB_AUTO(gb_histogram_clear) gb_histogram old = *histogram;
    *histogram =
        (gb_histogram){gb_alloc(capacity, sizeof(slot)), 0, (uint16_t)capacity, (uint8_t)shift};
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].count)
            put(histogram, old.slots[i]);
}

static inline void add_bin(gb_histogram *histogram, slot bin)
{
    if (2 * histogram->used >= histogram->capacity && histogram->capacity < MOST_SLOTS)
        rebuild(histogram, GB_MAX(2U * histogram->capacity, LEAST_SLOTS), histogram->shift);
    put(histogram, bin);
    while (histogram->used > GB_MOST_BINS)
        rebuild(histogram, histogram->capacity, histogram->shift + 1U);
}

void gb_histogram_add(gb_histogram *histogram, double value, uint64_t times)
{
    value += 0.0; /* -0 becomes 0 */
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const wide sum = (wide)bits * times;
    if (times > 0)
        add_bin(histogram, (slot){bits, bits, times, (uint64_t)(sum >> 64), (uint64_t)sum});
}

static double value_of(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static gb_bin bin_of(slot bin)
{
    const double ends[] = {value_of(bin.least), value_of(bin.most)};
    return (gb_bin){fmin(ends[0], ends[1]), fmax(ends[0], ends[1]),
                    value_of((uint64_t)(sum_of(bin) / bin.count)), bin.count};
}

static int compare(const void *first, const void *second)
{
    const gb_bin *a = first, *b = second;
    return (a->least > b->least) - (a->least < b->least);
}

size_t gb_histogram_bins(const gb_histogram *histogram, gb_bin bins[GB_MOST_BINS])
{
    size_t count = 0;
    for (size_t i = 0; i < histogram->capacity; i++)
        if (histogram->slots[i].count)
            bins[count++] = bin_of(histogram->slots[i]);
    qsort(bins, count, sizeof *bins, compare);
    return count;
}

void gb_histogram_write(const gb_histogram *histogram, gb_node map)
{
    slot bins[GB_MOST_BINS];
    size_t count = 0;
    for (size_t i = 0; i < histogram->capacity; i++)
        if (histogram->slots[i].count)
            bins[count++] = histogram->slots[i];
    gb_put_u64(map, "shift", histogram->shift);
    /* A plain list, since a message has few frames and may have many histograms. */
    gb_put_plain_array(map, "bins", (gb_array){GB_UINT64, count * SLOT_NUMBERS, bins});
}

gb_status gb_histogram_merge(gb_histogram *histogram, gb_node map, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const unsigned shift = (unsigned)gb_need_u64(&in, "shift", 0, MOST_SHIFT);
    const gb_array list = gb_need_array(&in, "bins", GB_UINT64);
    GB_TRY(in.status);
    if (shift > histogram->shift)
        rebuild(histogram, MOST_SLOTS, shift);
    for (size_t i = 0; i < list.count / SLOT_NUMBERS; i++) {
        const slot bin = ((const slot *)list.data)[i];
        if (bin.count == 0 || bin.count > INT64_MAX / GB_MOST_BINS ||
            bin.least >> shift != bin.most >> shift || !isfinite(value_of(bin.most)))
            return gb_fail(err, GB_MALFORMED, "a histogram has an impossible bin");
        add_bin(histogram, bin);
    }
    return GB_OK;
}
