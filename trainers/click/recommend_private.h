/* One run of `recommend`, as its three files share it. */
#pragma once

#include "trainers/click/half_rows.h"
#include "trainers/click/history.h"
#include "trainers/click/recommending.h"
#include "trainers/click/shortlist.h"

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

static inline const char *name_of(const session *s, size_t column)
{
    return s->columns->items[column].name;
}

/* NULL if it does not remember the column. */
static inline const gb_value_list *remembered(const session *s, size_t column)
{
    const size_t place = gb_history_place(s->history, column);
    return place < s->history->count ? &s->history->values[place] : NULL;
}

static inline bool is_given(gb_recommend_table table)
{
    return table.path || table.lines;
}

static inline const char *name_of_table(gb_recommend_table table)
{
    return table.lines ? table.lines->name : gb_input_name_of(table.path);
}

/* recommend.c, which chooses the columns and opens the queries */
gb_row_source recommend_table_source(const gb_recommending *run, const gb_recommend_table *table);
/* Returns how many columns the rows have. */
size_t recommend_fill_columns(session *s, const gb_half_rows *rows);

/* recommend_candidates.c */
gb_status recommend_find_shortlist(session *s, gb_shortlists *kept, gb_error *err);

/* recommend_answers.c */
gb_status recommend_answer(session *s, gb_error *err);
