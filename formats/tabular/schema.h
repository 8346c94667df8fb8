/* What a table's columns are to a model. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    GB_COLUMN_IGNORED,
    GB_COLUMN_NUMERIC,
    GB_COLUMN_CATEGORICAL,
    GB_COLUMN_BOTH, /* GB_COLUMN_NUMERIC | GB_COLUMN_CATEGORICAL */
    GB_COLUMN_LABEL,
} gb_column_role;

typedef struct {
    char *name; /* its number, from "1", if the file gives none */
    gb_column_role role;
} gb_column;

/* formats/tabular/columns.h chooses and stores these. */
typedef struct {
    gb_column *items;
    size_t count;
    size_t label; /* `count` if there is none */
} gb_columns;

void gb_columns_clear(gb_columns *columns);

/* Whether no header gave them their names. */
bool gb_columns_are_numbered(const gb_columns *columns);
