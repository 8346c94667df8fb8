#include "formats/vectors/rows.h"

#include "common/base/floats.h"
#include "protocol/reader.h"

#include <math.h>

enum { FETCH_BYTES = 4 << 20 };

gb_status gb_embed_shape_read(gb_node settings, gb_embed_shape *shape, gb_error *err)
{
    gb_reader in = gb_read(settings, err);
    const size_t dim = gb_need_u64(&in, "dim", 1, UINT32_MAX);
    const char *order = gb_opt_str(&in, "order", "2"); /* word2vec has none */
    if (strcmp(order, "both") == 0)
        *shape = (gb_embed_shape){
            dim, dim - dim / 2, 3, {"first_order", "second_order", "output_vectors"}, true};
    else
        *shape = (gb_embed_shape){
            dim, dim, strcmp(order, "1") == 0 ? 1 : 2, {"vectors", "output_vectors"}};
    return in.status;
}

typedef struct {
    size_t first, count;
} columns;

/* Those of a whole vector that come from a block. */
static columns columns_of(gb_embed_shape shape, size_t block)
{
    if (shape.joined && block == 0)
        return (columns){0, shape.dim - shape.width};
    return (columns){shape.dim - shape.width, shape.width};
}

void gb_embed_split(gb_embed_shape shape, const float *vector, size_t block, float *row)
{
    const columns part = columns_of(shape, block);
    row[shape.width - 1] = 0;
    memcpy(row, vector + part.first, part.count * sizeof *row);
}

double gb_cosine(const float *a, const float *b, size_t dim)
{
    const double norms = sqrt(gb_dot_floats(a, a, dim) * gb_dot_floats(b, b, dim));
    return norms > 0 ? gb_dot_floats(a, b, dim) / norms : 0;
}

void gb_normalise(float *values, size_t dim)
{
    const double length = sqrt(gb_dot_floats(values, values, dim));
    if (length == 0 || fabs(length - 1) < 1e-6)
        return;
    const double factor = 1 / length;
    for (size_t i = 0; i < dim; i++)
        values[i] = (float)(values[i] * factor);
}

static gb_status fetch_block(const gb_embed_source *source, size_t block, const uint32_t *words,
                             size_t count, float *values, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *rows = gb_resize(NULL, count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = block * source->words->count + words[i];
    return source->fetch(source->context, rows, count, values, err);
}

gb_status gb_embed_fetch(const gb_embed_source *source, size_t block, const uint32_t *words,
                         size_t count, float *values, gb_error *err)
{
    const gb_embed_shape shape = source->shape;
    if (block != GB_WHOLE_VECTORS || !shape.joined)
        return fetch_block(source, block == GB_WHOLE_VECTORS ? 0 : block, words, count, values,
                           err);
    GB_AUTO(gb_free) float *halves = gb_resize(NULL, count * shape.width, sizeof *halves);
    for (size_t half = 0; half < 2; half++) {
        GB_TRY(fetch_block(source, half, words, count, halves, err));
        const columns part = columns_of(shape, half);
        for (size_t i = 0; i < count; i++)
            gb_normalise(memcpy(values + i * shape.dim + part.first, halves + i * shape.width,
                                part.count * sizeof *values),
                         part.count);
    }
    return GB_OK;
}

gb_status gb_embed_scan_next(gb_embed_scan *scan, gb_error *err)
{
    const gb_embed_source *source = scan->source;
    scan->width = scan->block == GB_WHOLE_VECTORS ? source->shape.dim : source->shape.width;
    const size_t step = GB_MAX(FETCH_BYTES / (scan->width * sizeof(float)), 1);
    if (scan->next % step == 0) {
        const size_t count = GB_MIN(step, source->words->count - scan->next);
        GB_AUTO(gb_free) uint32_t *words = gb_resize(NULL, count, sizeof *words);
        for (size_t i = 0; i < count; i++)
            words[i] = scan->order ? scan->order[scan->next + i] : (uint32_t)(scan->next + i);
        scan->fetched = gb_resize(scan->fetched, count * scan->width, sizeof *scan->fetched);
        GB_TRY(gb_embed_fetch(source, scan->block, words, count, scan->fetched, err));
    }
    scan->values = scan->fetched + scan->next++ % step * scan->width;
    return GB_OK;
}

void gb_embed_scan_release(gb_embed_scan *scan)
{
    gb_free(&scan->fetched);
}
