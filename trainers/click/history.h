/* What a model remembers of its rows, for `recommend`: the values of some columns, and which of
 * them were seen together. docs/reference/recommend.md has the layout. */
#pragma once

#include "formats/tensors/safetensors.h"
#include "trainers/click/value_list.h"

enum { GB_HISTORY_MOST_COLUMNS = 32 };

/* Wider types come first. */
enum { GB_VALUE_KEYS, GB_VALUE_ENDS, GB_SEEN_ROWS, GB_VALUE_TEXT, GB_HISTORY_TENSORS };
extern const char *const gb_history_tensor_names[GB_HISTORY_TENSORS];

/* All zeros remembers nothing. */
typedef struct {
    size_t count;
    size_t columns[GB_HISTORY_MOST_COLUMNS]; /* their numbers in the schema */
    gb_value_list values[GB_HISTORY_MOST_COLUMNS];
    uint64_t rows; /* different ones, each with a value's number or GB_NO_KEY for each column */
    bool given;    /* the user named the columns, so no limit applies */

    gb_safetensors *file; /* that it was read from, or NULL */
    gb_tensor seen;
    uint32_t *loaded_rows; /* instead of the file, or NULL */
} gb_history;

void gb_history_clear(gb_history *history);

/* Whether a column has more values than are kept unless the user asks. */
bool gb_history_is_too_large(const gb_history *history, size_t place);

/* Where it has a column of the schema, or else its `count`. */
size_t gb_history_place(const gb_history *history, size_t column);

/* As fields of `map`, from which the shapes of its tensors follow. */
void gb_click_history_describe(const gb_history *history, const gb_columns *columns, gb_node map);
gb_status gb_history_tensors(gb_node map, gb_tensor *tensors, gb_error *err);

/* From the file of a model that has these columns. The rows stay in the file. */
gb_status gb_click_history_read(const char *path, const gb_columns *columns, gb_history *history,
                                gb_error *err);

/* Brings the rows into memory too, so that the file may change. */
gb_status gb_history_load_rows(gb_history *history, gb_error *err);

typedef gb_status gb_history_visitor(void *context, const uint32_t *row, gb_error *err);
gb_status gb_history_scan(const gb_history *history, gb_history_visitor *visit, void *context,
                          gb_error *err);
