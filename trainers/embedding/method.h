/* --method: whether workers train on their own copies of whole rows, in rounds, or the shards on
 * their slices of columns. */
#pragma once

#include "formats/vectors/lexicon.h"
#include "trainers/trainer.h"

#define EMBEDDING_METHOD_FLAG(field)                                                               \
    {                                                                                              \
        "method", "rows|columns", "how the model is split; by default, as suits the job",          \
            .text = &(field)                                                                       \
    }

/* `method` may be NULL. */
gb_status embedding_method_check(const char *method, gb_error *err);

/* The first step of planning, once the settings have the `examples`. */
void embedding_limit_workers(training *run, gb_node settings);

/* What a job would cost by rows. */
typedef struct {
    double round;     /* its examples in a round */
    double rows;      /* that a round touches */
    double breakeven; /* the rows an example at which one worker is as fast by columns */
} row_costs;

/* Says which method the job uses, and notes it in the settings. True for rows. */
bool embedding_method_choose(const training *run, row_costs costs, gb_node settings);
bool embedding_is_by_rows(gb_node settings);

/* How many of the names that many draws are expected to meet, if each is drawn by its count to that
 * power. The counts should fall, more or less. */
double gb_expected_distinct(const gb_lexicon *names, double power, double draws);
