/* What a table's columns are to a model. */
#pragma once

#include "common/system/options.h"
#include "formats/tabular/spelling.h"

typedef enum {
    GB_COLUMN_IGNORED,
    GB_COLUMN_NUMERIC,
    GB_COLUMN_CATEGORICAL,
    GB_COLUMN_BOTH, /* GB_COLUMN_NUMERIC | GB_COLUMN_CATEGORICAL */
    GB_COLUMN_LABEL,
    GB_COLUMN_WEIGHT = 8,
} gb_column_role;

typedef struct {
    char *name; /* its number, from "1", if the file gives none */
    gb_column_role role;
    bool has_placeholders; /* it is numeric, and a cell of text is a category and no error */
    bool has_times;        /* it is numeric, and dates and times are seconds */
    bool is_demanded;      /* not stored: --weight has named it for this very input */
    gb_spelling spelling;
    const char *remark; /* optional, and not stored: why a guess gave it its role */
} gb_column;

/* formats/tabular/columns.h chooses these. */
typedef struct {
    gb_column *items;
    size_t count;
    size_t label;       /* `count` if there is none */
    gb_strings missing; /* owned: the words of --missing, which the model remembers */
} gb_columns;

void gb_columns_clear(gb_columns *columns);

/* Whether no header gave them their names. */
bool gb_columns_are_numbered(const gb_columns *columns);

/* The column of weights, or `count`. */
size_t gb_columns_weight(const gb_columns *columns);

/* Adds these words to the columns' own, and returns all. They last until more are added. */
gb_strings gb_columns_add_missing(gb_columns *columns, gb_strings words);

/* Its role, for people. */
const char *gb_column_describe(const gb_column *column);

/* As the fields "columns" and "missing" of `map`. */
void gb_columns_write(const gb_columns *columns, gb_node map);
gb_status gb_columns_read(gb_node map, gb_columns *columns, gb_error *err);
