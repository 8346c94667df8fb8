/* Gathering the values that can be recommended, and those that each user has seen. */
#include "trainers/click/recommend_private.h"

#include <stdlib.h>
#include <xxhash.h>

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
    GB_TRY(gb_half_rows_open(rows, s->model, recommend_table_source(s->run, &s->run->candidates),
                             s->is_open, err));
    return need_column(s, rows, s->run->candidates, s->target, err);
}

static gb_status read_candidates(session *s, gb_error *err)
{
    GB_AUTO(gb_half_rows_close) gb_half_rows rows = {0};
    GB_TRY(open_candidates(s, &rows, err));
    recommend_fill_columns(s, &rows);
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
    GB_TRY(gb_half_rows_open(&rows, s->model, recommend_table_source(s->run, &s->run->seen), wanted,
                             err));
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

gb_status recommend_find_shortlist(session *s, gb_shortlists *kept, gb_error *err)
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
