#include "trainers/click/recommend.h"

#include "common/system/cpu.h"
#include "formats/tabular/row_cells.h"
#include "trainers/click/excerpt.h"
#include "trainers/click/half_rows.h"
#include "trainers/click/history.h"
#include "trainers/click/model_file.h"
#include "trainers/click/shortlist.h"
#include "trainers/click/trainer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

struct gb_recommender {
    const gb_click_model *model;
    gb_history history;
    gb_shortlists kept;
};

typedef struct {
    const gb_recommending *run;
    const gb_click_model *model;
    const gb_columns *columns;
    const gb_history *history;
    size_t target, user; /* columns; `user` is their count if the queries have no category */
    uint32_t positive;

    gb_half_rows queries;
    bool *is_open; /* by column: a feature that neither queries nor candidates have filled yet */
    gb_shortlist *list;
} session;

static void close_session(session *s)
{
    gb_half_rows_close(&s->queries);
    free(s->is_open);
    gb_shortlist_release(&s->list);
}

static const char *name_of(const session *s, size_t column)
{
    return s->columns->items[column].name;
}

/* NULL if it does not remember the column. */
static const gb_value_list *remembered(const session *s, size_t column)
{
    const size_t place = gb_history_place(s->history, column);
    return place < s->history->count ? &s->history->values[place] : NULL;
}

static bool is_given(gb_recommend_table table)
{
    return table.path || table.lines;
}

static const char *name_of_table(gb_recommend_table table)
{
    return table.lines ? table.lines->name : gb_input_name_of(table.path);
}

static gb_row_source table_at(const gb_recommending *run, const gb_recommend_table *table)
{
    gb_row_source source = {&table->path, 1, .options = run->format, .note = run->note,
                            run->listener};
    if (table->lines) {
        source.sources = (gb_sources){table->lines, 1};
        source.options.format = "jsonl";
        source.counts_rows = true;
    }
    return source;
}

/* The caller frees it. */
static char *list_columns(const session *s, gb_column_role roles)
{
    enum { MOST_BYTES = 120 };
    char *list = gb_strdup("");
    for (size_t i = 0; i < s->columns->count && strlen(list) < MOST_BYTES; i++) {
        GB_AUTO(gb_free) char *start = list;
        list = s->columns->items[i].role & roles
                   ? gb_format("%s%s%s", start, *start ? ", " : "", name_of(s, i))
                   : GB_MOVE(start);
    }
    return list;
}

static gb_status find_column(const session *s, const char *name, gb_column_role roles,
                             size_t *column, gb_error *err)
{
    *column = gb_columns_find(s->columns, name);
    if (*column < s->columns->count && s->columns->items[*column].role & roles)
        return GB_OK;
    GB_AUTO(gb_free) char *list = list_columns(s, roles);
    return gb_fail(err, GB_INVALID_ARGUMENT, "'%.60s' is not among the model's columns of %s (%s)",
                   name, roles == GB_COLUMN_BOTH ? "features" : "categories", list);
}

static gb_status choose_target(session *s, gb_error *err)
{
    const gb_recommending *run = s->run;
    if (s->columns->count == 0)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s was trained on sparse rows, so it has no columns to recommend from",
                       run->model_path);
    GB_TRY(click_find_positive(&s->model->schema, run->positive, &s->positive, err));
    GB_TRY(find_column(s, run->column, GB_COLUMN_CATEGORICAL, &s->target, err));
    if (!is_given(run->candidates) && !remembered(s, s->target))
        return gb_fail(
            err, GB_NOT_FOUND,
            "%s does not remember the values of '%.60s'; list them in a table for --candidates, or "
            "train 'fm' with --remember and the columns of users and items",
            run->model_path, name_of(s, s->target));
    s->is_open = gb_alloc(s->columns->count, sizeof *s->is_open);
    for (size_t i = 0; i < s->columns->count; i++)
        s->is_open[i] = s->columns->items[i].role & GB_COLUMN_BOTH && i != s->target;
    return GB_OK;
}

static gb_view given_cell(const void *cells, size_t row, size_t column)
{
    (void)row;
    return ((const gb_view *)cells)[column];
}

/* A name may have an equals sign too. */
static gb_status split_given(const session *s, const char *pair, size_t *column, const char **value,
                             gb_error *err)
{
    gb_error_set(err, GB_INVALID_ARGUMENT, "'%.60s' must have the form NAME=VALUE", pair);
    for (const char *sign = pair; (sign = strchr(sign, '=')); sign++) {
        GB_AUTO(gb_free) char *name = gb_format("%.*s", (int)(sign - pair), pair);
        *value = sign + 1;
        if (find_column(s, name, GB_COLUMN_BOTH, column, err) == GB_OK)
            return GB_OK;
    }
    return GB_INVALID_ARGUMENT;
}

static gb_status open_given(session *s, gb_error *err)
{
    GB_AUTO(gb_free) gb_view *cells = gb_alloc(s->columns->count, sizeof *cells);
    GB_AUTO(gb_free) bool *has_value = gb_alloc(s->columns->count, sizeof *has_value);
    for (size_t i = 0; i < s->run->given.count; i++) {
        size_t column;
        const char *value;
        GB_TRY(split_given(s, s->run->given.items[i], &column, &value, err));
        if (column == s->target)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "'%.60s' is the column to recommend, so it can't be given a value",
                           name_of(s, column));
        if (has_value[column])
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "'%.60s' is given twice; for many queries, pass a table to --queries",
                           name_of(s, column));
        has_value[column] = true;
        cells[column] = (gb_view){(char *)value, strlen(value)};
    }
    return gb_half_rows_open_made(
        &s->queries, s->model, (gb_made_table){"the query", 1, given_cell, cells}, has_value, err);
}

/* Returns how many columns the rows have. */
static size_t fill_columns(session *s, const gb_half_rows *rows)
{
    size_t count = 0;
    for (size_t i = 0; i < s->columns->count; i++) {
        count += gb_half_rows_have(rows, i);
        s->is_open[i] &= !gb_half_rows_have(rows, i);
    }
    return count;
}

static gb_status open_queries(session *s, gb_error *err)
{
    const gb_recommending *run = s->run;
    GB_TRY(is_given(run->queries)
               ? gb_half_rows_open(&s->queries, s->model, table_at(s->run, &run->queries),
                                   s->is_open, err)
               : open_given(s, err));
    if (fill_columns(s, &s->queries) > 0 || !is_given(run->queries))
        return GB_OK;
    GB_AUTO(gb_free) char *list = list_columns(s, GB_COLUMN_BOTH);
    return gb_fail(err, GB_MALFORMED, "%s must have a column of the model (%s) other than '%.60s'",
                   name_of_table(run->queries), list, name_of(s, s->target));
}

/* The remembered columns that describe a candidate, as a film's genre does. */
typedef struct {
    const session *s;
    size_t target;                                 /* its place in the history */
    uint32_t *attributes[GB_HISTORY_MOST_COLUMNS]; /* by candidate; NULL for any other column */
    bool *has_row;
} describing;

static void end_describing(describing *d)
{
    for (size_t place = 0; place < GB_HISTORY_MOST_COLUMNS; place++)
        free(d->attributes[place]);
    free(d->has_row);
}

static gb_status compare_attributes(void *context, const uint32_t *row, gb_error *err)
{
    (void)err;
    describing *d = context;
    const uint32_t candidate = row[d->target];
    if (candidate == GB_NO_KEY)
        return GB_OK;
    for (size_t place = 0; place < d->s->history->count; place++) {
        if (d->attributes[place] && !d->has_row[candidate])
            d->attributes[place][candidate] = row[place];
        else if (d->attributes[place] && d->attributes[place][candidate] != row[place])
            gb_free((void *)&d->attributes[place]);
    }
    d->has_row[candidate] = true;
    return GB_OK;
}

static gb_view remembered_cell(const void *context, size_t row, size_t column)
{
    const describing *d = context;
    const size_t place = gb_history_place(d->s->history, column);
    const size_t number = place == d->target ? row
                          : d->has_row[row]  ? d->attributes[place][row]
                                             : GB_NO_KEY;
    return number == GB_NO_KEY ? (gb_view){0}
                               : gb_value_list_text(&d->s->history->values[place], number);
}

static gb_status open_remembered(const session *s, gb_half_rows *rows, gb_error *err)
{
    const gb_history *history = s->history;
    const size_t count = remembered(s, s->target)->keys.count;
    GB_AUTO(end_describing)
    describing d = {s, gb_history_place(history, s->target),
                    .has_row = gb_alloc(count + 1, sizeof(bool))};
    size_t open = 0;
    for (size_t place = 0; place < history->count; place++) {
        if (place != d.target && s->is_open[history->columns[place]]) {
            d.attributes[place] = gb_alloc(count + 1, sizeof(uint32_t));
            open++;
        }
    }
    if (open > 0)
        GB_TRY(gb_history_scan(history, compare_attributes, &d, err));
    GB_AUTO(gb_free) bool *wanted = gb_alloc(s->columns->count, sizeof *wanted);
    for (size_t place = 0; place < history->count; place++)
        wanted[history->columns[place]] = place == d.target || d.attributes[place];
    return gb_half_rows_open_made(rows, s->model,
                                  (gb_made_table){"the model's values", count, remembered_cell, &d},
                                  wanted, err);
}

static gb_status need_column(const session *s, const gb_half_rows *rows, gb_recommend_table table,
                             size_t column, gb_error *err)
{
    return gb_half_rows_have(rows, column) ? GB_OK
                                           : gb_fail(err, GB_MALFORMED, "%s has no column '%.60s'",
                                                     name_of_table(table), name_of(s, column));
}

static gb_status open_candidates(session *s, gb_half_rows *rows, gb_error *err)
{
    s->is_open[s->target] = true;
    if (!is_given(s->run->candidates))
        return open_remembered(s, rows, err);
    GB_TRY(
        gb_half_rows_open(rows, s->model, table_at(s->run, &s->run->candidates), s->is_open, err));
    return need_column(s, rows, s->run->candidates, s->target, err);
}

static gb_status read_candidates(session *s, gb_error *err)
{
    GB_AUTO(gb_half_rows_close) gb_half_rows rows = {0};
    GB_TRY(open_candidates(s, &rows, err));
    fill_columns(s, &rows);
    const gb_value_list *known = remembered(s, s->target);
    float half[1 + GB_CLICK_MAX_DIM];
    for (gb_half_outcome outcome;;) {
        memset(half, 0, (1 + s->list->ranking.dim) * sizeof *half);
        GB_TRY(gb_half_rows_next(&rows, half, &outcome, err));
        if (outcome == GB_HALF_ENDED)
            break;
        gb_click_cell cell =
            outcome == GB_HALF_READ ? gb_click_log_cell(rows.log, s->target) : (gb_click_cell){0};
        if (cell.text.size == 0 ||
            gb_key_set_find(&s->list->candidates.keys, cell.key) != GB_NO_KEY)
            continue;
        const uint32_t number = known ? gb_key_set_find(&known->keys, cell.key) : GB_NO_KEY;
        if (number != GB_NO_KEY)
            cell = (gb_click_cell){cell.key, gb_value_list_text(known, number), known->type};
        GB_TRY(gb_value_list_add(&s->list->candidates, cell, err));
        GB_TRY(gb_ranking_add(&s->list->ranking, half, err));
    }
    return s->list->ranking.count > 0
               ? GB_OK
               : gb_fail(err, GB_MALFORMED, "there is no value of '%.60s' to recommend",
                         name_of(s, s->target));
}

/* Of the queries' categories, the one with the most values, as far as the model knows. */
static gb_status choose_user(session *s, gb_error *err)
{
    const gb_recommending *run = s->run;
    s->user = s->columns->count;
    if (run->seen_by) {
        GB_TRY(find_column(s, run->seen_by, GB_COLUMN_CATEGORICAL, &s->user, err));
        return gb_half_rows_have(&s->queries, s->user)
                   ? GB_OK
                   : gb_fail(err, GB_INVALID_ARGUMENT,
                             "--seen-by: the queries give no value of '%.60s'",
                             name_of(s, s->user));
    }
    size_t most = 0, ties = 0;
    for (size_t i = 0; i < s->columns->count; i++) {
        const gb_column_role role = s->queries.schema.columns.items[i].role;
        const size_t size =
            remembered(s, i) ? 2 + remembered(s, i)->keys.count : role == GB_COLUMN_CATEGORICAL;
        if (!(role & GB_COLUMN_CATEGORICAL) || (ties > 0 && size < most))
            continue;
        ties = size == most ? ties + 1 : 1;
        s->user = ties == 1 ? i : s->user;
        most = size;
    }
    if (is_given(run->seen) && (ties == 0 || (ties > 1 && !remembered(s, s->user))))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "can't tell which column of the queries names the user of --seen; pass "
                       "--seen-by COLUMN");
    return GB_OK;
}

static gb_status add_seen(session *s, uint64_t user, uint64_t value, gb_error *err)
{
    const uint32_t candidate = gb_key_set_find(&s->list->candidates.keys, value);
    return candidate == GB_NO_KEY ? GB_OK : gb_seen_pairs_add(&s->list->seen, user, candidate, err);
}

static gb_status add_remembered_pair(void *context, const uint32_t *row, gb_error *err)
{
    session *s = context;
    const gb_history *history = s->history;
    const size_t user = gb_history_place(history, s->user),
                 target = gb_history_place(history, s->target);
    if (row[user] == GB_NO_KEY || row[target] == GB_NO_KEY)
        return GB_OK;
    return add_seen(s, history->values[user].keys.keys[row[user]],
                    history->values[target].keys.keys[row[target]], err);
}

static gb_status read_seen_table(session *s, gb_error *err)
{
    GB_AUTO(gb_free) bool *wanted = gb_alloc(s->columns->count, sizeof *wanted);
    wanted[s->user] = wanted[s->target] = true;
    GB_AUTO(gb_half_rows_close) gb_half_rows rows = {0};
    GB_TRY(gb_half_rows_open(&rows, s->model, table_at(s->run, &s->run->seen), wanted, err));
    GB_TRY(need_column(s, &rows, s->run->seen, s->user, err));
    GB_TRY(need_column(s, &rows, s->run->seen, s->target, err));
    for (gb_half_outcome outcome = GB_HALF_READ; outcome != GB_HALF_ENDED;) {
        GB_TRY(gb_half_rows_next(&rows, NULL, &outcome, err));
        const gb_click_cell user =
            outcome == GB_HALF_READ ? gb_click_log_cell(rows.log, s->user) : (gb_click_cell){0};
        if (user.text.size > 0)
            GB_TRY(add_seen(s, user.key, gb_click_log_cell(rows.log, s->target).key, err));
    }
    return GB_OK;
}

static gb_status read_seen(session *s, gb_error *err)
{
    if (!s->queries.id_column || s->run->include_seen)
        return GB_OK;
    if (remembered(s, s->user) && remembered(s, s->target))
        GB_TRY(gb_history_scan(s->history, add_remembered_pair, s, err));
    else if (!is_given(s->run->seen))
        return gb_fail(err, GB_NOT_FOUND,
                       "%s does not remember which '%.60s' went with which '%.60s'; pass a table "
                       "of those pairs to --seen, or else --include-seen",
                       s->run->model_path, name_of(s, s->user), name_of(s, s->target));
    if (is_given(s->run->seen))
        GB_TRY(read_seen_table(s, err));
    return gb_seen_pairs_group(&s->list->seen, err);
}

static gb_status make_shortlist(session *s, gb_error *err)
{
    s->list = gb_shortlist_new(s->model->recipe.dim);
    GB_TRY(read_candidates(s, err));
    for (size_t i = 0; i < s->columns->count; i++)
        if (s->is_open[i])
            gb_half_add(s->list->blank, s->model, gb_missing_key(gb_column_key(name_of(s, i))), 1);
    return read_seen(s, err);
}

static gb_status find_shortlist(session *s, gb_shortlists *kept, gb_error *err)
{
    if (is_given(s->run->candidates) || is_given(s->run->seen))
        return make_shortlist(s, err);
    const size_t settings[] = {s->target, s->user, s->run->include_seen};
    const uint64_t key = XXH3_64bits_withSeed(s->is_open, s->columns->count * sizeof *s->is_open,
                                              XXH3_64bits(settings, sizeof settings));
    if ((s->list = gb_shortlists_find(kept, key)))
        return GB_OK;
    GB_TRY(make_shortlist(s, err));
    gb_shortlists_keep(kept, key, s->list);
    return GB_OK;
}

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

static gb_status answer(session *s, gb_error *err)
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

gb_status gb_recommend(gb_recommender *recommender, const gb_recommending *run, gb_error *err)
{
    const gb_click_model *model = recommender->model;
    GB_AUTO(close_session) session s = {run, model, &model->schema.columns, &recommender->history};
    GB_TRY(choose_target(&s, err));
    GB_TRY(open_queries(&s, err));
    GB_TRY(choose_user(&s, err));
    s.queries.id_column = s.user < s.columns->count ? &s.user : NULL;
    GB_TRY(find_shortlist(&s, &recommender->kept, err));
    return answer(&s, err);
}

static gb_status read_history(const char *path, const gb_click_model *model,
                              gb_recommender **recommender, gb_error *err)
{
    gb_recommender *fresh = *recommender = gb_alloc(1, sizeof *fresh);
    *fresh = (gb_recommender){model, .kept = {PTHREAD_MUTEX_INITIALIZER}};
    return gb_click_history_read(path, &model->schema.columns, &fresh->history, err);
}

gb_status gb_recommend_from_file(const gb_recommending *run, gb_error *err)
{
    GB_AUTO(gb_click_model_clear) gb_click_model model = {0};
    GB_AUTO(gb_recommender_destroy) gb_recommender *recommender = NULL;
    GB_TRY(gb_click_model_read(run->model_path, &model, err));
    GB_TRY(read_history(run->model_path, &model, &recommender, err));
    return gb_recommend(recommender, run, err);
}

gb_status gb_recommend_fetched(const click_scorer *scorer, const gb_recommending *run,
                               gb_error *err)
{
    const gb_row_source tables[] = {table_at(run, &run->queries), table_at(run, &run->candidates)};
    GB_AUTO(gb_click_excerpt_clear) gb_click_model excerpt = {0};
    GB_TRY(gb_click_excerpt_make(scorer, tables, GB_COUNT(tables), &excerpt, err));
    return gb_recommend(&(gb_recommender){&excerpt}, run, err);
}

gb_status gb_recommender_open(const char *path, const gb_click_model *model,
                              gb_recommender **recommender, gb_error *err)
{
    GB_AUTO(gb_recommender_destroy) gb_recommender *fresh = NULL;
    GB_TRY(read_history(path, model, &fresh, err));
    GB_TRY(gb_history_load_rows(&fresh->history, err));
    *recommender = GB_MOVE(fresh);
    return GB_OK;
}

void gb_recommender_destroy(gb_recommender **recommenderp)
{
    if (!*recommenderp)
        return;
    gb_history_clear(&(*recommenderp)->history);
    gb_shortlists_clear(&(*recommenderp)->kept);
    gb_free(recommenderp);
}

bool gb_recommender_remembers(const gb_recommender *recommender, size_t column)
{
    return gb_history_place(&recommender->history, column) < recommender->history.count;
}
