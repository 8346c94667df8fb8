/* Ranking the candidates for each query. */
#include "common/system/cpu.h"
#include "common/system/threads.h"
#include "formats/tabular/row_cells.h"
#include "trainers/click/recommend_private.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    bool is_skipped;
    uint64_t user;
    gb_list cells;
    size_t found;
} query;

typedef struct {
    uint64_t count;
    char *first;
} strangers;

/* Queries that are ranked side by side. */
typedef struct {
    session *s;
    size_t top, floats, capacity, count;
    query *queries;
    float *halves;
    gb_ranked *best;
    bool *marks; /* of the candidates, for each thread */
    gb_threads *threads;
    strangers *strangers; /* by column */
} answering;

static void end_answering(answering *a)
{
    for (size_t i = 0; i < a->capacity; i++)
        gb_list_clear(&a->queries[i].cells, free);
    for (size_t i = 0; i < a->s->columns->count; i++)
        free(a->strangers[i].first);
    free(a->strangers);
    free(a->queries);
    free(a->halves);
    free(a->best);
    free(a->marks);
    gb_threads_destroy(&a->threads);
}

static void take_cells(answering *a, query *own)
{
    const session *s = a->s;
    gb_click_log *log = s->queries.log;
    for (size_t i = 0; i < s->columns->count; i++) {
        if (!gb_half_rows_have(&s->queries, i))
            continue;
        const gb_view text = gb_row_text(gb_click_log_reader(log), i);
        char *copy = gb_format("%.*s", (int)text.size, text.data);
        gb_list_append(&own->cells, copy);
        /* A new number in a column of whole numbers may be just a quantity. */
        if (s->columns->items[i].role != GB_COLUMN_CATEGORICAL && i != s->user)
            continue;
        const gb_click_cell cell = gb_click_log_cell(log, i);
        own->user = i == s->user ? cell.key : own->user;
        if (cell.text.size > 0 && gb_key_set_find(&s->model->keys, cell.key) == GB_NO_KEY &&
            a->strangers[i].count++ == 0)
            a->strangers[i].first = gb_strdup(copy);
    }
}

static gb_status read_queries(answering *a, gb_error *err)
{
    for (a->count = 0; a->count < a->capacity; a->count++) {
        query *own = &a->queries[a->count];
        float *half =
            memcpy(a->halves + a->count * a->floats, a->s->list->blank, a->floats * sizeof(float));
        gb_half_outcome outcome;
        GB_TRY(gb_half_rows_next(&a->s->queries, half, &outcome, err));
        if (outcome == GB_HALF_ENDED)
            break;
        gb_list_clear(&own->cells, free);
        *own = (query){outcome == GB_HALF_SKIPPED};
        if (!own->is_skipped)
            take_cells(a, own);
    }
    return GB_OK;
}

static gb_status rank(void *context, size_t number, unsigned thread, gb_error *err)
{
    (void)err;
    const answering *a = context;
    const session *s = a->s;
    query *own = &a->queries[number];
    if (own->is_skipped)
        return GB_OK;
    bool *marks = a->marks + thread * s->list->ranking.count;
    gb_seen_pairs_mark(&s->list->seen, own->user, marks, true);
    own->found = gb_ranking_best(&s->list->ranking, a->halves + number * a->floats,
                                 s->positive ? 1 : -1, marks, a->top, a->best + number * a->top);
    gb_seen_pairs_mark(&s->list->seen, own->user, marks, false);
    return GB_OK;
}

static gb_status emit(const answering *a, size_t number, gb_error *err)
{
    const session *s = a->s;
    const query *own = &a->queries[number];
    const gb_ranked *best = a->best + number * a->top;
    const bool regresses = gb_scaling_regresses(&s->model->scaling);
    GB_AUTO(gb_free) uint32_t *numbers = gb_alloc(own->found + 1, sizeof *numbers);
    GB_AUTO(gb_free) void *scores = gb_alloc(own->found + 1, sizeof(double));
    for (size_t i = 0; i < own->found; i++) {
        const double output = best[i].output + s->model->bias;
        const double score = gb_prediction(&s->model->scaling, s->positive ? output : -output);
        numbers[i] = best[i].candidate;
        if (regresses)
            ((double *)scores)[i] = score;
        else
            ((float *)scores)[i] = (float)score;
    }
    const gb_recommendation found = {{(const char **)own->cells.items, own->cells.count},
                                     &s->list->candidates,
                                     numbers,
                                     {regresses ? GB_FLOAT64 : GB_FLOAT32, own->found, scores}};
    return s->run->emit(s->run->listener, &found, err);
}

static void tell_of_strangers(const answering *a)
{
    for (size_t i = 0; i < a->s->columns->count; i++) {
        const strangers *own = &a->strangers[i];
        if (own->count == 0)
            continue;
        GB_AUTO(gb_free)
        char *others = gb_format(" or those of %" PRIu64 " more queries", own->count - 1);
        GB_AUTO(gb_free)
        char *text = gb_format("The model does not know the %.60s '%.60s'%s, so the answer is what "
                               "suits a typical one",
                               name_of(a->s, i), own->first, own->count > 1 ? others : "");
        a->s->run->note(a->s->run->listener, text);
    }
}

gb_status recommend_answer(session *s, gb_error *err)
{
    enum { MOST_QUERIES = 1024, MOST_RESULTS = 1 << 20 };
    const size_t top = GB_MIN(s->run->top, s->list->ranking.count),
                 floats = 1 + s->list->ranking.dim;
    const size_t capacity =
        is_given(s->run->queries) ? GB_MIN(MOST_RESULTS / top + 1, MOST_QUERIES) : 1;
    const unsigned threads =
        s->run->threads ? s->run->threads : (unsigned)GB_MIN(gb_cpu_count(), capacity);
    GB_AUTO(end_answering)
    answering a = {s,
                   top,
                   floats,
                   capacity,
                   .queries = gb_alloc(capacity, sizeof(query)),
                   .halves = gb_alloc(capacity * floats, sizeof(float)),
                   .best = gb_try_alloc(capacity * top, sizeof(gb_ranked)),
                   .marks = gb_try_alloc(threads, s->list->ranking.count),
                   .threads = gb_threads_new(threads),
                   .strangers = gb_alloc(s->columns->count, sizeof(strangers))};
    if (!a.best || !a.marks)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu candidates",
                       s->list->ranking.count);
    do {
        GB_TRY(read_queries(&a, err));
        GB_TRY(gb_threads_run(a.threads, a.count, rank, &a, err));
        for (size_t i = 0; i < a.count; i++)
            GB_TRY(emit(&a, i, err));
    } while (a.count == capacity);
    tell_of_strangers(&a);
    return GB_OK;
}
