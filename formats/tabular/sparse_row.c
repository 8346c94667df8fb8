#include "formats/tabular/sparse_row.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

enum { FEW = 100 };

void gb_sparse_row_clear(gb_sparse_row *row)
{
    free(row->keys);
    free(row->values);
    *row = (gb_sparse_row){0};
}

void gb_sparse_row_reserve(gb_sparse_row *row, size_t count)
{
    if (count < row->capacity)
        return;
    row->capacity = count + 1;
    row->keys = gb_resize(row->keys, row->capacity, sizeof *row->keys);
    row->values = gb_resize(row->values, row->capacity, sizeof *row->values);
}

typedef struct {
    uint64_t key;
    double value;
} feature;

static int compare_features(const void *a, const void *b)
{
    const uint64_t x = ((const feature *)a)->key, y = ((const feature *)b)->key;
    return (x > y) - (x < y);
}

static void sort_features(feature *features, size_t count)
{
    if (count > FEW)
        qsort(features, count, sizeof *features, compare_features);
    for (size_t i = 1; i < count; i++) {
        const feature moved = features[i];
        size_t to = i;
        for (; to > 0 && features[to - 1].key > moved.key; to--)
            features[to] = features[to - 1];
        features[to] = moved;
    }
}

/* Puts hashes nearly in order without a branch, by counting the lower ones. */
static void place_by_rank(const gb_sparse_row *row, size_t count, feature *features)
{
    enum { LANES = 4, PLACE_BITS = 7 };
    int32_t tops[FEW + LANES];
    for (size_t i = 0; i < count + LANES; i++)
        tops[i] =
            i < count ? (int32_t)(row->keys[i] >> (33 + PLACE_BITS) << PLACE_BITS | i) : INT32_MAX;
    typedef int32_t lanes
        __attribute__((vector_size(LANES * sizeof(int32_t)), aligned(4), may_alias));
    for (size_t i = 0; i < count; i++) {
        lanes lower = {0};
        for (size_t k = 0; k < count; k += LANES)
            lower -= *(const lanes *)(tops + k) < tops[i];
        features[lower[0] + lower[1] + lower[2] + lower[3]] =
            (feature){row->keys[i], row->values[i]};
    }
}

static bool are_ascending_ones(const gb_sparse_row *row, size_t count)
{
    size_t i = 0;
    while (i < count && row->values[i] == 1 && (i == 0 || row->keys[i - 1] < row->keys[i]))
        i++;
    return i == count;
}

gb_status gb_sparse_row_merge(gb_sparse_row *row, size_t count, gb_row_file *file,
                              gb_example *example, gb_error *err)
{
    *example = (gb_example){row->keys, count, row->values, .weight = 1};
    if (are_ascending_ones(row, count))
        return GB_OK;
    feature few[FEW];
    GB_AUTO(gb_free) feature *many = count > FEW ? gb_resize(NULL, count, sizeof *many) : NULL;
    feature *features = many ? many : few;
    for (size_t i = 0; many && i < count; i++)
        features[i] = (feature){row->keys[i], row->values[i]};
    if (!many)
        place_by_rank(row, count, features);
    sort_features(features, count);
    size_t kept = 0, valued = 0;
    for (size_t i = 0; i < count; i++) {
        double sum = features[i].value;
        for (; i + 1 < count && features[i + 1].key == features[i].key; i++)
            sum += features[i + 1].value;
        if (!(fabs(sum) <= FLT_MAX))
            return gb_row_file_fail(file, GB_NO_COLUMN, err,
                                    "the values of a repeated feature add up to too much");
        row->keys[kept] = features[i].key;
        row->values[kept] = sum;
        kept += (float)sum != 0;
        valued = (float)sum != 0 && sum != 1 ? kept : valued;
    }
    *example = (gb_example){row->keys, kept, row->values, valued, .weight = 1};
    return GB_OK;
}
