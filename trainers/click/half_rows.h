/* Reads a table that has only some of a model's columns, as halves of rows (ranking.h). */
#pragma once

#include "trainers/click/ranking.h"

/* Start with zeros. It must not move once it is open. */
typedef struct {
    const gb_click_model *model;
    gb_click_schema schema; /* in which the other columns are ignored */
    gb_click_log *log;
    gb_click_batch batch;
    gb_source source; /* of a table in memory */
    char *text;
    /* Optional. A column of ids, where a number that the model doesn't know is no quantity. */
    const size_t *id_column;
} gb_half_rows;

void gb_half_rows_close(gb_half_rows *rows);

/* Of the features that are `wanted`, by their columns, it reads those that the table has. */
gb_status gb_half_rows_open(gb_half_rows *rows, const gb_click_model *model, gb_row_source source,
                            const bool *wanted, gb_error *err);

/* The same for a table that the caller makes up, with all of the model's columns. A cell has no
 * size where it is missing. */
typedef gb_view gb_cell_maker(const void *context, size_t row, size_t column);
typedef struct {
    const char *name; /* for messages */
    size_t rows;
    gb_cell_maker *cell;
    const void *context;
} gb_made_table;

gb_status gb_half_rows_open_made(gb_half_rows *rows, const gb_click_model *model,
                                 gb_made_table table, const bool *wanted, gb_error *err);

static inline bool gb_half_rows_have(const gb_half_rows *rows, size_t column)
{
    return rows->schema.columns.items[column].role & GB_COLUMN_BOTH;
}

typedef enum { GB_HALF_ENDED, GB_HALF_SKIPPED, GB_HALF_READ } gb_half_outcome;

/* Adds the next row's features to `half`, unless that is NULL. */
gb_status gb_half_rows_next(gb_half_rows *rows, float *half, gb_half_outcome *outcome,
                            gb_error *err);
