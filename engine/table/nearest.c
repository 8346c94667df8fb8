/* The search of a table's part for neighbours. One pass over the rows serves all the vectors. */
#include "protocol/nearest.h"

#include "common/base/floats.h"
#include "common/base/list.h"
#include "common/base/pace.h"
#include "engine/table/table.h"
#include "engine/table/table_private.h"

#include <math.h>
#include <stdlib.h>

enum { PACED_ROWS = 32 };

/* The search for one vector. */
typedef struct {
    const float *vector;
    double squares;
    const uint64_t *excluded; /* sorted */
    size_t excluded_count;
    gb_top *top;
    float beaten; /* the top wants nothing below this */
} search;

static void consider(search *each, uint64_t key, float score)
{
    if (!gb_top_wants(each->top, gb_real(score)))
        each->beaten = score;
    else if (!bsearch(&key, each->excluded, each->excluded_count, sizeof key, gb_compare_id))
        gb_top_offer(each->top, key, gb_real(score));
}

GB_INLINE void rank(const gb_table_part *table, const gb_nearest *query, search *searches)
{
    const size_t dim = table->settings.dim;
    for (size_t position = 0; position < table->rows.count; position++) {
        if (position % PACED_ROWS == 0)
            gb_pace(PACED_ROWS * dim * query->count);
        if (table->census.strangers && !gb_table_owns(table, table->rows.keys[position]))
            continue;
        const float *row = gb_table_row(table, position);
        const double squares = query->cosine ? gb_dot_floats(row, row, dim) : 0;
        for (search *each = searches; each < searches + query->count; each++) {
            const double product = gb_dot_floats(row, each->vector, dim);
            const bool scaled = query->cosine && product != 0;
            const float score = (float)(scaled ? product / sqrt(each->squares * squares) : product);
            if (!(score < each->beaten))
                consider(each, table->rows.keys[position], score);
        }
    }
}

GB_FOR_EACH_ISA(void, rank, (const gb_table_part *table, const gb_nearest *query, search *searches),
                rank(table, query, searches));

gb_status gb_table_part_nearest(const gb_table_part *table, gb_node request, gb_node reply,
                                gb_error *err)
{
    const size_t dim = table->settings.dim;
    gb_nearest query;
    GB_AUTO(gb_nearest_tops_release) gb_nearest_tops tops = {0};
    GB_TRY(gb_nearest_read(request, dim, &query, err));
    GB_TRY(gb_nearest_tops_init(&query, &tops, err));
    GB_AUTO(gb_free) uint64_t *excluded = gb_alloc(query.exclude.count + 1, sizeof *excluded);
    if (query.exclude.count)
        memcpy(excluded, query.exclude.data, query.exclude.count * sizeof *excluded);

    search searches[GB_MAX_NEAREST_VECTORS];
    uint64_t *own = excluded;
    for (size_t i = 0; i < query.count; i++) {
        const float *vector = query.vectors + i * dim;
        const size_t count = query.exclude_counts ? query.exclude_counts[i] : query.exclude.count;
        if (i == 0 || query.exclude_counts)
            qsort(own, count, sizeof *own, gb_compare_id);
        searches[i] = (search){
            vector, gb_dot_floats(vector, vector, dim), own, count, tops.items[i], -INFINITY};
        own += query.exclude_counts ? count : 0;
    }
    rank_by_isa[table->isa](table, &query, searches);
    gb_nearest_reply(&query, &tops, reply);
    return GB_OK;
}
