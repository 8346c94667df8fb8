/* All that a model takes from its rows before it trains. Parts of the input can be tallied on their
 * own, and merging them in order gives the same wherever the input was cut. */
#pragma once

#include "trainers/click/log.h"
#include "trainers/click/value_tally.h"

/* Of a regression's labels, by their rows' weights. */
typedef struct {
    double weight, mean, squares; /* the last sums squared differences from the mean */
    double unlike_classes;        /* the rows with another label than -1, 0 or 1 */
} gb_target_moments;

/* All zeros is an empty one. */
typedef struct {
    uint64_t rows[2]; /* by class; a regression has only the first */
    double weights[2];
    gb_target_moments targets;
    bool has_yielded;  /* it is void, since the labels call for a regression */
    uint64_t features; /* in all rows */
    gb_value_tally values;
    gb_categories *words; /* by column */
    gb_distinct *numbers; /* the same */
    size_t columns;
} gb_click_tally;

void gb_click_tally_clear(gb_click_tally *tally);

/* Comes before the log's first row. Then add each example that it gives. */
void gb_click_tally_begin(gb_click_tally *tally, gb_click_log *log);
gb_status gb_click_tally_add(gb_click_tally *tally, const gb_example *example, gb_error *err);

/* With the classes that the part's log has given its schema, as fields of `map`. */
void gb_click_tally_write(const gb_click_tally *tally, const gb_click_schema *schema, gb_node map);
/* Adds a part, and its classes to the schema. `swapped` says that the part's label 0 is the
 * schema's 1, and the other way round. */
gb_status gb_click_tally_merge(gb_click_tally *tally, gb_click_schema *schema, gb_node map,
                               bool *swapped, gb_error *err);

static inline uint64_t gb_click_tally_rows(const gb_click_tally *tally)
{
    return tally->rows[0] + tally->rows[1];
}

/* It must have rows. */
double gb_click_tally_mean_weight(const gb_click_tally *tally);
