/* What a model makes of the cells in a reader's last row. The reader has the model's columns. */
#pragma once

#include "formats/tabular/classes.h"
#include "formats/tabular/row_cells.h"

/* All zeros, but for `reader`, is ready. */
typedef struct {
    gb_row_reader *reader;
    gb_speller speller;
    bool labels_fit; /* an earlier row's label was a class */
} gb_row_values;

/* Destroys the reader too. */
void gb_row_values_clear(gb_row_values *values);

/* Opens a reader with the `columns` of a model, or with none if they are empty. The source's words
 * for missing cells join theirs. */
gb_status gb_row_values_open(gb_row_values *values, gb_row_source source, gb_columns *columns,
                             gb_error *err);

/* The cell of a numeric column. `number` is NAN if it is missing or, as `is_word` then says, a
 * placeholder. */
gb_status gb_row_quantity(gb_row_values *values, size_t column, double *number, bool *is_word,
                          gb_error *err);

/* A cell holds one category, which may be the empty one, or a list of them. Each lasts until the
 * next call. */
size_t gb_row_item_count(const gb_row_values *values, size_t column);
gb_view gb_row_item(gb_row_values *values, size_t column, size_t index);

/* How the columns match classes. */
gb_match gb_label_match(const gb_columns *columns);
/* The label as the name of a class. It is empty if it is missing. */
gb_view gb_row_label(gb_row_values *values);
/* Its class, which is added if there are fewer than `most`. Any other label is an error. */
gb_status gb_row_class(gb_row_values *values, gb_classes *classes, uint32_t most, uint32_t *id,
                       gb_error *err);
/* For rows that need no label. Without a header, only a class in the label's place shows that the
 * other cells are where the model looks for them. */
gb_status gb_row_check_places(gb_row_values *values, const gb_classes *classes, gb_error *err);

/* `column` is that of gb_columns_weight. Without one, the weight is 1. */
gb_status gb_row_weight(gb_row_values *values, size_t column, double *weight, gb_error *err);
