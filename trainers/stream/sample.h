/* Chooses a stream's columns, task, classes and scaling from its first rows, however few. */
#pragma once

#include "trainers/click/trainer.h"

/* Rows that can be read again and again. */
typedef struct {
    gb_status (*open)(const void *context, gb_row_source *source,
                      gb_error *err); /* sets `opened` */
    const void *context;
    gb_row_source like;
    bool is_final; /* no more rows will come to settle a doubt */
} stream_sample;

/* So many rows settle all that a sample decides. */
enum { SAMPLE_ROWS = 10000 };

typedef struct {
    uint64_t rows;
    double row_features, mean_weight;
    uint64_t unseen_class; /* 1 + the id of a class that no row has had yet, or 0 */
} sample_facts;

/* Fills in the schema and the scaling of an empty model. */
gb_status sample_choose(const training *run, stream_sample sample, gb_click_model *model,
                        sample_facts *facts, gb_error *err);

/* For a schema with an `unseen_class`, whose name is a guess. Looks for that class among the rows
 * of the source, which it takes, and corrects the name. */
gb_status sample_find_class(gb_row_source source, gb_click_schema *schema, uint64_t *unseen_class,
                            gb_error *err);
