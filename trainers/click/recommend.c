#include "trainers/click/recommend.h"

#include "trainers/click/excerpt.h"
#include "trainers/click/model_file.h"
#include "trainers/click/recommend_private.h"
#include "trainers/click/trainer.h"

#include <stdlib.h>

struct gb_recommender {
    const gb_click_model *model;
    gb_history history;
    gb_shortlists kept;
};

static void close_session(session *s)
{
    gb_half_rows_close(&s->queries);
    free(s->is_open);
    gb_shortlist_release(&s->list);
}

gb_row_source recommend_table_source(const gb_recommending *run, const gb_recommend_table *table)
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

size_t recommend_fill_columns(session *s, const gb_half_rows *rows)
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
               ? gb_half_rows_open(&s->queries, s->model,
                                   recommend_table_source(s->run, &run->queries), s->is_open, err)
               : open_given(s, err));
    if (recommend_fill_columns(s, &s->queries) > 0 || !is_given(run->queries))
        return GB_OK;
    GB_AUTO(gb_free) char *list = list_columns(s, GB_COLUMN_BOTH);
    return gb_fail(err, GB_MALFORMED, "%s must have a column of the model (%s) other than '%.60s'",
                   name_of_table(run->queries), list, name_of(s, s->target));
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

gb_status gb_recommend(gb_recommender *recommender, const gb_recommending *run, gb_error *err)
{
    const gb_click_model *model = recommender->model;
    GB_AUTO(close_session) session s = {run, model, &model->schema.columns, &recommender->history};
    GB_TRY(choose_target(&s, err));
    GB_TRY(open_queries(&s, err));
    GB_TRY(choose_user(&s, err));
    s.queries.id_column = s.user < s.columns->count ? &s.user : NULL;
    GB_TRY(recommend_find_shortlist(&s, &recommender->kept, err));
    return recommend_answer(&s, err);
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
    const gb_row_source tables[] = {recommend_table_source(run, &run->queries),
                                    recommend_table_source(run, &run->candidates)};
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
