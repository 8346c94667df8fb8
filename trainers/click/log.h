/* Rows of any format as sparse examples, of two classes or with a number to predict. */
#pragma once

#include "formats/tabular/classes.h"
#include "formats/tabular/columns.h"
#include "formats/tabular/example.h"
#include "trainers/click/distinct.h"

typedef enum {
    GB_CLICK_CLASSIFY,
    GB_CLICK_REGRESS,
    GB_CLICK_UNDECIDED, /* it classifies until a third number turns up among the labels */
} gb_click_task;

extern const char *const gb_click_task_names[];

/* How a model reads its input. All zeros is one that the input will settle. */
typedef struct {
    gb_columns columns;  /* none for a sparse format */
    gb_classes *classes; /* empty in a regression */
    gb_click_task task;
} gb_click_schema;

void gb_click_schema_clear(gb_click_schema *schema);

gb_status gb_click_schema_copy(const gb_click_schema *schema, gb_click_schema *copy, gb_error *err);

/* The key of a column's number, and the seed of its categories' keys. */
uint64_t gb_column_key(const char *name);

/* Whether this label, which is neither of its two classes, makes it a regression. */
bool gb_click_schema_yields_to(const gb_click_schema *schema, gb_view label);

/* As fields of `map`. It may have fewer than two classes so far. */
void gb_click_schema_write(const gb_click_schema *schema, gb_node map);
gb_status gb_click_schema_read(gb_node map, gb_click_schema *schema, gb_error *err);

typedef struct gb_click_log gb_click_log;

/* `source.columns` is not used. An empty schema gets its columns by `choices`. Any other keeps
 * them, but for the label's name, the weights and what `adds_new` adds; with `choices` NULL it
 * keeps all. Reading adds classes until there are two. The schema must outlast the log. */
gb_status gb_click_log_open(gb_row_source source, const gb_column_choices *choices,
                            gb_click_schema *schema, gb_click_log **log, gb_error *err);
void gb_click_log_destroy(gb_click_log **logp);

gb_row_reader *gb_click_log_reader(const gb_click_log *log);

/* The example lasts until the next call. Its `keys` are NULL at the end of the last file. Where
 * labels are needed, it passes over bad rows and those of weight 0; elsewhere a bad row comes with
 * the weight 0, and any other with 1. */
gb_status gb_click_log_next(gb_click_log *log, gb_example *example, gb_error *err);
/* Takes over how a later version of the model reads the same columns, and codes the last example
 * again. That version must need no column that the earlier one didn't. */
gb_status gb_click_log_revise(gb_click_log *log, const gb_click_schema *revised,
                              gb_example *example, gb_error *err);

typedef struct {
    uint64_t key;       /* of its category */
    gb_view text;       /* empty if it is missing, or a list */
    gb_datum_type type; /* GB_DATUM_MISSING in a format without types */
} gb_click_cell;

/* A cell of the last row of a table, until the next call. It can't be used while counting words. */
gb_click_cell gb_click_log_cell(gb_click_log *log, size_t column);

/* Whether it has ended early, at a label that its schema yields to. */
bool gb_click_log_has_yielded(const gb_click_log *log);
/* How many rows of weight 0 it has passed over. */
uint64_t gb_click_log_weightless(const gb_click_log *log);

/* Has it count the words in each column from now on, into one set for each. A set that has grown
 * past this size gets no more. */
enum { GB_CLICK_MOST_WORDS = 8192 };
void gb_click_log_count_words(gb_click_log *log, gb_categories *words);
/* The same for the numbers in a regression's columns of whole numbers. */
void gb_click_log_count_numbers(gb_click_log *log, gb_distinct *numbers);
