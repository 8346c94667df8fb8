/* What each column of a table is to a model: the label, a feature, or nothing. */
#pragma once

#include "common/system/options.h"
#include "formats/tabular/row_reader.h"
#include "protocol/message.h"

/* What the user said. Each text is a column's name or number, a list of them with commas, or a
 * range such as 2-14. */
typedef struct {
    const char *label; /* NULL for the default */
    bool unlabelled;   /* no column is the label */
    bool two_classes;  /* the label has two values, which helps to find it */
    bool adds_new;     /* a model's columns are joined by those that it lacks */
    gb_strings numeric, categorical, ignored;
    gb_strings case_sensitive, any_case;
    const char *weight;           /* a column, or NULL */
    const char *positive;         /* a class, or NULL */
    gb_column_role whole_numbers; /* the role of other columns that hold only whole numbers;
                                     numeric if left 0 */
    const gb_columns *earlier; /* optional: a model's columns, about which nothing is asked again */
} gb_column_choices;

/* Whether they name any column. */
bool gb_choices_name_columns(const gb_column_choices *choices);

/* The roles of other columns are guessed, as roles.h says. `columns` is empty, but for its words
 * for missing cells. Calls gb_row_reader_use. */
gb_status gb_columns_choose(gb_row_reader *csv, const gb_column_choices *choices,
                            gb_columns *columns, gb_error *err);
/* For a reader that was opened with a model's `columns`: adds those that only its first file has,
 * with roles as above, and has it read them too. */
gb_status gb_columns_add_new(gb_row_reader *csv, gb_column_choices choices, gb_columns *columns,
                             gb_error *err);

/* One of a model's columns, by its name or number; `count` if there is none. */
size_t gb_columns_find(const gb_columns *columns, const char *name);

/* A model's label may go by another name in new files, but can't be one of its features. */
gb_status gb_columns_rename_label(gb_columns *columns, const char *name, gb_error *err);

/* Before a reader is opened with a model's columns: makes this one their weights, and adds it if
 * they lack it. With `name` NULL, rows will have no weights. */
gb_status gb_columns_set_weight(gb_columns *columns, const char *name, gb_error *err);
