#include "trainers/scaler.h"

#include "protocol/reader.h"

#include <stdlib.h>

enum { LEAST_VALUES = 5 }; /* fewer can't tell an outlier from the rule */

/* Bins in ascending order. The values of each count as lying at its mean. */
typedef struct {
    const gb_bin *bins;
    size_t size;
} span;

static uint64_t count_of(span all)
{
    uint64_t count = 0;
    for (size_t i = 0; i < all.size; i++)
        count += all.bins[i].count;
    return count;
}

/* Never the least or the greatest of three or more values; 0 of none. */
static double quantile(span all, double share)
{
    if (all.size == 0)
        return 0;
    const uint64_t last = count_of(all) - 1, edge = last > 1;
    uint64_t rank = GB_MIN(GB_MAX((uint64_t)(share * (double)last), edge), last - edge);
    const gb_bin *bin = all.bins;
    for (; rank >= bin->count; bin++)
        rank -= bin->count;
    return bin->mean;
}

static span between(span all, double least, double most)
{
    while (all.size > 0 && all.bins[0].mean < least)
        all = (span){all.bins + 1, all.size - 1};
    while (all.size > 0 && all.bins[all.size - 1].mean > most)
        all.size--;
    return all;
}

/* Without the zeros, so that a feature which is mostly one value is measured by the others. */
static span distances(span all, double from, gb_bin room[GB_MOST_BINS])
{
    size_t size = 0;
    for (size_t i = 0; i < all.size; i++) {
        const double distance = fabs(all.bins[i].mean - from);
        if (distance == 0)
            continue;
        size_t to = size++;
        for (; to > 0 && room[to - 1].least > distance; to--)
            room[to] = room[to - 1];
        room[to] = (gb_bin){distance, distance, distance, all.bins[i].count};
    }
    return (span){room, size};
}

/* As if its values were evenly spaced. */
static double variance_within(gb_bin bin, const gb_scaler *scaler)
{
    const double range =
        gb_scaler_compress(scaler, bin.most) - gb_scaler_compress(scaler, bin.least);
    return range > 0 ? range * range / 12 * (double)(bin.count + 1) / (double)(bin.count - 1) : 0;
}

static gb_summary summarise(span all, const gb_scaler *scaler)
{
    if (all.size == 0)
        return (gb_summary){0};
    gb_summary summary = {count_of(all), gb_scaler_compress(scaler, all.bins[0].least),
                          gb_scaler_compress(scaler, all.bins[all.size - 1].most)};
    /* Sums of distances from the median, or a timestamp would lose its variance. */
    const double median = gb_scaler_compress(scaler, quantile(all, 0.5));
    double mean = 0, square = 0;
    for (size_t i = 0; i < all.size; i++) {
        const double distance = gb_scaler_compress(scaler, all.bins[i].mean) - median;
        const double share = (double)all.bins[i].count / (double)summary.count;
        mean += share * distance;
        square += share * (distance * distance + variance_within(all.bins[i], scaler));
    }
    summary.mean = median + mean;
    summary.deviation = sqrt(fmax(square - mean * mean, 0));
    return summary;
}

gb_summary gb_summarise(const gb_histogram *values)
{
    gb_bin bins[GB_MOST_BINS];
    return summarise((span){bins, gb_histogram_bins(values, bins)}, &(gb_scaler){0});
}

static bool is_all_nines(double value)
{
    const double digits = round(log10(fabs(value) + 1));
    return digits >= 1 && fabs(value) + 1 == pow(10, digits);
}

/* Codes such as 998 and 999 may share a bin. */
static bool holds_codes(gb_bin bin)
{
    return bin.least == bin.most || (bin.least == floor(bin.least) && bin.most == floor(bin.most) &&
                                     bin.most - bin.least < GB_MOST_SENTINELS);
}

/* Whether `end`, a bin at either end, has a value that recurs far from a varied `rest`. */
static bool is_sentinel(gb_bin end, span rest)
{
    const uint64_t others = count_of(rest);
    if (!holds_codes(end) || others < LEAST_VALUES || end.count < GB_MAX(others / 200, 2))
        return false;
    const double low = quantile(rest, 0.01), high = quantile(rest, 0.99);
    if (between(rest, low, high).size < 3)
        return false;
    const double least = rest.bins[0].least, most = rest.bins[rest.size - 1].most;
    const double gap = end.least < least ? least - end.least : end.least - most;
    if (is_all_nines(end.least))
        return gap > (high - low) / 2 || (end.least < 0 && least >= 0);
    return gap > 3 * (high - low);
}

/* Several at one end must look like codes, such as 98 and 99, or they may be real values. */
static bool are_sentinels(span end, span rest)
{
    for (size_t i = 0; i < end.size; i++) {
        const double value = end.bins[i].least;
        const bool is_code = is_all_nines(value) || fabs(value - end.bins[0].least) < 3;
        if (!is_sentinel(end.bins[i], rest) || (end.size > 1 && !is_code))
            return false;
    }
    return true;
}

static void set_sentinels(gb_scaler *scaler, const double *values, size_t count)
{
    scaler->has_sentinel = count > 0;
    for (size_t i = 0; count > 0 && i < GB_MOST_SENTINELS; i++)
        scaler->sentinels[i] = values[GB_MIN(i, count - 1)];
}

/* Returns the other values. */
static span take_sentinels(span all, gb_scaler *scaler)
{
    enum { VARIED = 8 }; /* several share one mark, which is no loss only beside many values */
    for (size_t count = GB_MOST_SENTINELS; count > 0; count--) {
        for (size_t high = 0; high <= count && all.size > count + (count > 1 ? VARIED : 0);
             high++) {
            const size_t low = count - high;
            const span rest = {all.bins + low, all.size - count};
            if (!are_sentinels((span){all.bins, low}, rest) ||
                !are_sentinels((span){rest.bins + rest.size, high}, rest))
                continue;
            double values[GB_MOST_SENTINELS * GB_MOST_SENTINELS];
            size_t found = 0;
            for (size_t i = 0; i < count; i++) {
                const gb_bin bin = all.bins[i < low ? i : rest.size + i];
                for (size_t step = 0; step <= (size_t)(bin.most - bin.least); step++)
                    values[found++] = bin.least + (double)step;
            }
            if (found > GB_MOST_SENTINELS)
                continue;
            set_sentinels(scaler, values, found);
            return rest;
        }
    }
    return all;
}

/* Whether a few of the distances up to the fence make most of their variance. */
static bool has_long_tail(span far, double fence)
{
    enum { LEAST_FOR_TAIL = 20, RATIO = 4 };
    const gb_summary near = summarise(between(far, 0, fence), &(gb_scaler){0});
    return near.count >= LEAST_FOR_TAIL &&
           hypot(near.mean, near.deviation) > RATIO * quantile(far, 0.5);
}

/* With one tail, the pivot is at the other end, which makes the compression nearly a logarithm. */
static void fit_tail(span all, gb_scaler *scaler)
{
    gb_bin room[GB_MOST_BINS];
    const double low = quantile(all, 0.01), median = quantile(all, 0.5), high = quantile(all, 0.99);
    scaler->pivot = high - median > 4 * (median - low)   ? low
                    : median - low > 4 * (high - median) ? high
                                                         : median;
    scaler->width = quantile(distances(all, scaler->pivot, room), 0.25);
}

gb_scaler gb_scaler_fit(const gb_histogram *values, gb_scaler_rules rules)
{
    enum { LEAST_LIMIT = 6 };
    gb_bin bins[GB_MOST_BINS], room[GB_MOST_BINS];
    span all = {bins, gb_histogram_bins(values, bins)};
    gb_scaler scaler = {.limit = rules.limit};
    if (!rules.linear)
        all = take_sentinels(all, &scaler);
    const double median = quantile(all, 0.5);
    const span far = distances(all, median, room);
    /* About ten deviations of a normal distribution. */
    const double reach = quantile(far, 0.95), fence = 5 * reach;
    if (!rules.linear && has_long_tail(far, fence))
        fit_tail(all, &scaler);

    gb_summary chosen = summarise(all, &scaler);
    const gb_summary inner = summarise(between(all, median - fence, median + fence), &scaler);
    const bool has_outliers = count_of(far) >= LEAST_VALUES && inner.deviation > 0 &&
                              chosen.deviation > 1.5 * inner.deviation;
    if (has_outliers)
        chosen = inner;
    scaler.offset = chosen.mean;
    scaler.scale = chosen.deviation > 0 ? chosen.deviation : 1;
    /* Where one value fills most rows, the deviation is far less than the range of the others. */
    if (rules.limit > 0 && scaler.width == 0)
        scaler.scale = fmax(scaler.scale, reach / rules.limit);
    if (has_outliers && rules.limit == 0)
        scaler.limit = fmax(fmax(inner.most - inner.mean, inner.mean - inner.least) / scaler.scale,
                            LEAST_LIMIT);
    return scaler;
}

void gb_scaler_write(const gb_scaler *scaler, gb_node map)
{
    gb_put_f64(map, "offset", scaler->offset);
    gb_put_f64(map, "scale", scaler->scale);
    if (scaler->width > 0) {
        gb_put_f64(map, "pivot", scaler->pivot);
        gb_put_f64(map, "width", scaler->width);
    }
    if (scaler->limit > 0)
        gb_put_f64(map, "limit", scaler->limit);
    size_t count = GB_MOST_SENTINELS;
    while (count > 1 && scaler->sentinels[count - 1] == scaler->sentinels[count - 2])
        count--;
    if (scaler->has_sentinel)
        gb_put_plain_array(map, "sentinels", (gb_array){GB_FLOAT64, count, scaler->sentinels});
}

gb_status gb_scaler_read(gb_node map, gb_scaler *scaler, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    scaler->offset = gb_need_f64(&in, "offset");
    scaler->scale = gb_need_f64(&in, "scale");
    scaler->pivot = gb_opt_f64(&in, "pivot", 0);
    scaler->width = gb_opt_f64(&in, "width", 0);
    scaler->limit = gb_opt_f64(&in, "limit", 0);
    const gb_array sentinels =
        gb_has(map, "sentinels") ? gb_need_array(&in, "sentinels", GB_FLOAT64) : (gb_array){0};
    GB_TRY(in.status);
    if (sentinels.count > GB_MOST_SENTINELS)
        return gb_fail(err, GB_MALFORMED, "there may be %d sentinels at most", GB_MOST_SENTINELS);
    set_sentinels(scaler, sentinels.data, sentinels.count);
    return scaler->scale > 0 ? GB_OK : gb_fail(err, GB_MALFORMED, "a scale must be above 0");
}
