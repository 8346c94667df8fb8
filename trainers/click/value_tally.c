#include "trainers/click/value_tally.h"

#include "protocol/reader.h"

#include <float.h>

enum { MOST_HISTOGRAMS = 4096 };

/* Sums of differences from the first value, so that large values with a small spread keep it. */
typedef struct {
    double first, count, sum, squares;
    double octaves; /* the sum of the values' binary exponents */
} moments;
enum { MOMENT_NUMBERS = sizeof(moments) / sizeof(double) };

typedef struct gb_tallied {
    moments moments; /* only of sparse rows */
    gb_histogram histogram;
} tallied;

void gb_value_tally_clear(gb_value_tally *tally)
{
    for (size_t i = 0; i < tally->keys.count; i++)
        gb_histogram_clear(&tally->tallied[i].histogram);
    gb_key_set_clear(&tally->keys);
    gb_free((void *)&tally->tallied);
}

static bool has_histogram(const gb_value_tally *tally, uint64_t key)
{
    return key <= UINT64_MAX >> tally->zero_bits;
}

static void thin_histograms(gb_value_tally *tally, unsigned zero_bits)
{
    tally->zero_bits = zero_bits;
    tally->histograms = 0;
    for (size_t i = 0; i < tally->keys.count; i++) {
        if (has_histogram(tally, tally->keys.keys[i]))
            tally->histograms++;
        else
            gb_histogram_clear(&tally->tallied[i].histogram);
    }
}

static gb_status reserve(gb_value_tally *tally, size_t more, gb_error *err)
{
    const size_t capacity = tally->keys.capacity;
    GB_TRY(gb_key_set_reserve(&tally->keys, more, err));
    if (tally->keys.capacity == capacity)
        return GB_OK;
    return gb_features_resize((void *)&tally->tallied, tally->keys.capacity, sizeof(tallied), err);
}

static tallied *find_or_add(gb_value_tally *tally, uint64_t key, double first)
{
    const size_t known = tally->keys.count;
    tallied *own = &tally->tallied[gb_key_set_add(&tally->keys, key)];
    if (tally->keys.count == known)
        return own;
    *own = (tallied){{first}};
    tally->histograms += has_histogram(tally, key);
    while (tally->absent_is_zero && tally->histograms > MOST_HISTOGRAMS)
        thin_histograms(tally, tally->zero_bits + 1);
    return own;
}

static void add_moments(moments *own, moments more)
{
    const double shift = more.first - own->first;
    own->count += more.count;
    own->squares += more.squares + shift * (2 * more.sum + more.count * shift);
    own->sum += more.sum + more.count * shift;
    own->octaves += more.octaves;
}

static double exponent_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (double)GB_MAX((int)(bits >> 52 & 0x7FF) - 1023, FLT_MIN_EXP);
}

gb_status gb_value_tally_add(gb_value_tally *tally, const gb_example *example, gb_error *err)
{
    tally->rows++;
    GB_TRY(reserve(tally, example->valued, err));
    for (size_t i = 0; i < example->valued; i++) {
        const double value = example->values[i];
        if (value == 1 && tally->absent_is_zero) /* most are flags, and too many to count */
            continue;
        tallied *own = find_or_add(tally, example->keys[i], value);
        if (tally->absent_is_zero)
            add_moments(&own->moments, (moments){value, 1, .octaves = exponent_of(value)});
        if (has_histogram(tally, example->keys[i]))
            gb_histogram_add(&own->histogram, value, 1);
    }
    return GB_OK;
}

void gb_value_tally_write(const gb_value_tally *tally, gb_node map)
{
    const size_t count = tally->keys.count;
    gb_put_u64(map, "rows", tally->rows);
    uint64_t *keys = gb_put_new_array(map, "keys", GB_UINT64, count);
    moments *all = gb_put_new_array(map, "moments", GB_FLOAT64, count * MOMENT_NUMBERS);
    const gb_node histograms = gb_put_list(map, "histograms");
    for (size_t i = 0; i < count; i++) {
        keys[i] = tally->keys.keys[i];
        all[i] = tally->tallied[i].moments;
        if (!has_histogram(tally, keys[i]))
            continue;
        const gb_node item = gb_put_map(histograms, NULL);
        gb_put_u64(item, "key", keys[i]);
        gb_histogram_write(&tally->tallied[i].histogram, item);
    }
}

gb_status gb_value_tally_merge(gb_value_tally *tally, gb_node map, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    tally->rows += gb_need_u64(&in, "rows", 0, INT64_MAX);
    const gb_array keys = gb_need_array(&in, "keys", GB_UINT64);
    const gb_array all = gb_need_array(&in, "moments", GB_FLOAT64);
    const gb_node histograms = gb_need_list(&in, "histograms");
    GB_TRY(in.status);
    if (all.count != keys.count * MOMENT_NUMBERS)
        return gb_fail(err, GB_MALFORMED, "a tally's moments do not fit its keys");
    GB_TRY(reserve(tally, keys.count, err));
    for (size_t i = 0; i < keys.count; i++) {
        const moments more = ((const moments *)all.data)[i];
        add_moments(&find_or_add(tally, ((const uint64_t *)keys.data)[i], more.first)->moments,
                    more);
    }
    /* All keys are in, so the part has at least the histograms that we still keep. */
    for (size_t i = 0; i < gb_length(histograms); i++) {
        gb_reader item = gb_read(gb_item(histograms, i), err);
        const uint64_t key = gb_need_u64(&item, "key", 0, UINT64_MAX);
        GB_TRY(item.status);
        const uint32_t number = gb_key_set_find(&tally->keys, key);
        if (number != GB_NO_KEY && has_histogram(tally, key))
            GB_TRY(gb_histogram_merge(&tally->tallied[number].histogram, item.map, err));
    }
    return GB_OK;
}

static bool is_sparse(const gb_value_tally *tally, moments own)
{
    return tally->absent_is_zero && 2 * own.count < (double)tally->rows;
}

/* To 12 bits of `unit`. The last bits of a sum depend on how the input was divided. */
static double rounded(double value, double unit)
{
    if (!isnormal(unit))
        return value;
    const double step = ldexp(1, ilogb(unit) - 12);
    return round(value / step) * step;
}

static double mean_of(moments own)
{
    return own.first + own.sum / own.count;
}

static double variance_of(moments own)
{
    const double shift = own.sum / own.count;
    return fmax(own.squares / own.count - shift * shift, 0);
}

/* Within a factor of 1.5. */
static double geometric_mean(moments own)
{
    return exp2(own.octaves / own.count + 0.5);
}

static bool is_skewed(moments own)
{
    return hypot(sqrt(variance_of(own)), mean_of(own)) > 4 * geometric_mean(own);
}

/* The root mean square, unless a few values make most of it. */
static double size_of(moments own)
{
    const double size =
        is_skewed(own) ? 2 * geometric_mean(own) : hypot(sqrt(variance_of(own)), mean_of(own));
    return rounded(size, size);
}

/* Within a factor of 4, or more where a few values say little about a feature's size. */
static bool is_near(moments own, double size)
{
    return fabs(log2(size_of(own) / size)) <= 2 + 4 / own.count;
}

/* The size that most values of sparse features have, as a power of two, or else 0. */
static double common_size(const gb_value_tally *tally)
{
    enum { LEAST = FLT_MIN_EXP, MOST = FLT_MAX_EXP };
    double counts[MOST - LEAST + 1] = {0}, total = 0;
    for (size_t i = 0; i < tally->keys.count; i++) {
        const moments own = tally->tallied[i].moments;
        if (is_sparse(tally, own)) {
            counts[(int)fmin(fmax(round(log2(size_of(own))), LEAST), MOST) - LEAST] += own.count;
            total += own.count;
        }
    }
    int median = LEAST;
    for (double below = counts[0]; 2 * below < total;)
        below += counts[++median - LEAST];
    /* Counts, whose ones were not tallied, must stay in proportion to those ones. */
    const double size = median == 1 ? 1 : exp2(median);
    double near = 0;
    for (size_t i = 0; i < tally->keys.count; i++) {
        const moments own = tally->tallied[i].moments;
        near += is_sparse(tally, own) && is_near(own, size) ? own.count : 0;
    }
    return 4 * near > 3 * total ? size : 0;
}

static gb_scaler linear_scaler(double offset, double scale)
{
    return (gb_scaler){offset, scale > 0 ? scale : 1};
}

/* Each keeps 0 as 0. `fitted` is by the histogram, or all zeros. */
static gb_scaler sparse_scaler(moments own, double common, gb_scaler fitted)
{
    enum { LEAST_FOR_SCALER = 20 };
    if (own.count >= LEAST_FOR_SCALER && gb_scaler_is_sentinel(&fitted, 0))
        return fitted;
    if (own.count >= LEAST_FOR_SCALER && fitted.width > 0 && is_skewed(own))
        return (gb_scaler){.scale = 2, .width = fitted.width + fabs(fitted.pivot)};
    /* Values of one kind, such as tf-idf, say by their proportions which features matter. */
    if (common > 0 && is_near(own, common))
        return linear_scaler(0, common);
    /* One more value stands for the ones that were not counted. It must not drown tiny ones. */
    const double square = size_of(own) * size_of(own), extra = fmin(25 * square, 1);
    return linear_scaler(0, sqrt((own.count * square + extra) / (own.count + 1)));
}

/* For a key without a histogram. */
static gb_scaler dense_scaler(moments own, uint64_t rows)
{
    const double share = own.count / (double)rows, mean = mean_of(own);
    const double deviation = sqrt(share * (variance_of(own) + (1 - share) * mean * mean));
    return linear_scaler(rounded(share * mean, deviation), rounded(deviation, deviation));
}

/* The size beyond which its values are outliers, or 0. A sparse feature is not centred, so the
 * usual limit may lie very many deviations from the rest. */
static double outlier_bound(const tallied *own)
{
    if (!own->histogram.used || !is_skewed(own->moments))
        return 0;
    const gb_scaler listed = gb_scaler_fit(&own->histogram, (gb_scaler_rules){.linear = true});
    return listed.limit > 0 ? fabs(listed.offset) + listed.limit * listed.scale : 0;
}

static gb_scaler scaler_of(const gb_value_tally *tally, tallied *own, double common)
{
    const bool sparse = is_sparse(tally, own->moments);
    const double bound = sparse ? outlier_bound(own) : 0;
    gb_scaler fitted = {0};
    if (own->histogram.used) {
        if (tally->absent_is_zero)
            gb_histogram_add(&own->histogram, 0, tally->rows - (uint64_t)own->moments.count);
        fitted = gb_scaler_fit(&own->histogram, (gb_scaler_rules){.limit = GB_SCALED_LIMIT});
    }
    if (!sparse)
        return own->histogram.used ? fitted : dense_scaler(own->moments, tally->rows);
    gb_scaler scaler = sparse_scaler(own->moments, common, fitted);
    if (scaler.width == 0 && !scaler.has_sentinel)
        scaler.limit = bound / scaler.scale;
    return scaler;
}

gb_status gb_value_tally_set_scales(gb_value_tally *tally, const gb_key_set *settled,
                                    gb_scaling *scaling, gb_error *err)
{
    const double common = common_size(tally);
    scaling->absent_is_zero = tally->absent_is_zero;
    for (size_t i = 0; i < tally->keys.count; i++) {
        const uint64_t key = tally->keys.keys[i];
        if (gb_key_set_find(settled, key) == GB_NO_KEY)
            GB_TRY(gb_scaling_add_scaler(scaling, key, scaler_of(tally, &tally->tallied[i], common),
                                         err));
    }
    return GB_OK;
}
