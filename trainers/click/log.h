/* The rows of LIBSVM, CSV or TSV files as sparse examples of two classes. */
#pragma once

#include "formats/tabular/classes.h"
#include "formats/tabular/columns.h"
#include "formats/tabular/example.h"

/* How a model reads its input. All zeros is one that the input will settle. */
typedef struct {
    gb_columns columns; /* none for LIBSVM */
    gb_classes *classes;
} gb_click_schema;

void gb_click_schema_clear(gb_click_schema *schema);

typedef struct gb_click_log gb_click_log;

/* `source.columns` is not used. An empty schema is filled in, by `choices` and as rows are read; a
 * model's schema stays as it is, but for the name of the label and what `adds_new` adds. It must
 * outlast the log. */
gb_status gb_click_log_open(gb_row_source source, const gb_column_choices *choices,
                            gb_click_schema *schema, gb_click_log **log, gb_error *err);
void gb_click_log_destroy(gb_click_log **logp);

/* The example lasts until the next call. Its `keys` are NULL at the end of the last file. */
gb_status gb_click_log_next(gb_click_log *log, gb_example *example, gb_error *err);
