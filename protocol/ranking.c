#include "protocol/ranking.h"

#include "common/base/pace.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

int gb_rank(gb_number a, gb_number b, bool largest)
{
    if (isnan(a.real) || isnan(b.real))
        return !!isnan(a.real) - !!isnan(b.real);
    const int order = a.is_integer && b.is_integer
                          ? (a.integer > b.integer) - (a.integer < b.integer)
                          : (a.real > b.real) - (a.real < b.real);
    return largest ? order : -order;
}

typedef struct {
    int64_t order;
    uint64_t id;
} entry;

struct gb_top {
    gb_dtype dtype;
    size_t keep;
    size_t count;
    size_t capacity;
    entry *heap; /* the worst comes first */
};

/* Turns a double's bits into an integer that sorts as the double does, and back. */
static int64_t flip(int64_t bits)
{
    return bits < 0 ? bits ^ INT64_MAX : bits;
}

static int64_t order_of(gb_number value)
{
    if (value.is_integer)
        return (int64_t)value.integer;
    const double real = isnan(value.real) ? NAN : value.real + 0.0; /* -0 ties with 0 */
    int64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return flip(bits);
}

static gb_number value_of(const gb_top *top, int64_t order)
{
    if (gb_dtype_is_integer(top->dtype))
        return gb_integer(order);
    const int64_t bits = flip(order);
    double real;
    memcpy(&real, &bits, sizeof real);
    return gb_real(real);
}

static bool is_worse(entry a, entry b)
{
    return a.order < b.order || (a.order == b.order && a.id > b.id);
}

gb_status gb_top_new(gb_dtype dtype, uint64_t keep, gb_top **top, gb_error *err)
{
    if (keep < 1 || keep > GB_MAX_TOP)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "k is %" PRIu64 ", and a reply holds 1 to %" PRIu64 " results", keep,
                       GB_MAX_TOP);
    *top = gb_alloc(1, sizeof **top);
    **top = (gb_top){.dtype = dtype, .keep = keep};
    return GB_OK;
}

void gb_top_destroy(gb_top **topp)
{
    if (*topp)
        free((*topp)->heap);
    gb_free(topp);
}

bool gb_top_wants(const gb_top *top, gb_number value)
{
    return top->count < top->keep || order_of(value) >= top->heap[0].order;
}

double gb_top_floor(const gb_top *top)
{
    return top->count < top->keep ? -INFINITY : value_of(top, top->heap[0].order).real;
}

static void replace_worst(gb_top *top, entry item)
{
    gb_pace(GB_PACE_LOOKUP);
    size_t at = 0;
    for (size_t child = 1; child < top->count; at = child, child = 2 * at + 1) {
        child += child + 1 < top->count && is_worse(top->heap[child + 1], top->heap[child]);
        if (!is_worse(top->heap[child], item))
            break;
        top->heap[at] = top->heap[child];
    }
    top->heap[at] = item;
}

void gb_top_offer(gb_top *top, uint64_t id, gb_number value)
{
    const entry item = {order_of(value), id};
    if (top->count == top->keep) {
        if (is_worse(top->heap[0], item))
            replace_worst(top, item);
        return;
    }
    if (top->count == top->capacity) {
        top->capacity = GB_MIN(2 * top->capacity + 16, top->keep);
        top->heap = gb_resize(top->heap, top->capacity, sizeof *top->heap);
    }
    size_t at = top->count++;
    for (; at && is_worse(item, top->heap[(at - 1) / 2]); at = (at - 1) / 2)
        top->heap[at] = top->heap[(at - 1) / 2];
    top->heap[at] = item;
}

void gb_top_put(gb_top *top, gb_node map, const char *ids_key, const char *values_key)
{
    uint64_t *ids = gb_put_new_array(map, ids_key, GB_UINT64, top->count);
    void *values = gb_put_new_array(map, values_key, top->dtype, top->count);
    while (top->count) {
        const size_t last = --top->count;
        gb_error never;
        ids[last] = top->heap[0].id;
        gb_number_store(value_of(top, top->heap[0].order), top->dtype, values, last, &never);
        replace_worst(top, top->heap[last]);
    }
}
