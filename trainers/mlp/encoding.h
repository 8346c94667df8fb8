/* How rows become a network's inputs and targets. */
#pragma once

#include "formats/tabular/classes.h"
#include "formats/tabular/columns.h"
#include "trainers/mlp/samples.h"
#include "trainers/scaler.h"

/* Labels that are whole numbers leave the task undecided until all have been seen. */
typedef enum { GB_CLASSIFY, GB_REGRESS, GB_AUTOENCODE, GB_TASK_UNDECIDED } gb_task;
/* Ends with NULL. */
extern const char *const gb_task_names[];

enum { GB_MOST_ITEMS = 4096 };

/* A number takes one input, which is 0 if it is missing, and with `marks_missing` a second that is
 * then 1. A category takes one input for each in the set, of which its own, if any, is 1. A numeric
 * column with placeholders has one feature of each kind. */
typedef struct {
    size_t column; /* of a table */
    bool categorical;
    size_t cells; /* in a sample: 1, or the most items of a list; the spare ones are 0 */
    gb_categories categories;
    gb_scaler scaling;
    bool marks_missing;
    size_t first_input;
} gb_feature;

/* All zeros is an empty one. */
typedef struct {
    gb_task task;
    gb_columns columns; /* none for IDX */
    gb_feature *features;
    size_t feature_count;
    gb_classes *classes;
    size_t cells; /* of all features */
    gb_scaler target;
    bool is_unfinished; /* its survey is yet to be concluded */

    /* Set by gb_encoding_finish. */
    size_t inputs;
    gb_categories class_keys;
    float *offsets, *gains; /* the scalings again, in the form that vectorises */
    bool is_linear;         /* they say all */
} gb_encoding;

void gb_encoding_clear(gb_encoding *encoding);

void gb_encoding_add_feature(gb_encoding *encoding, size_t column, bool categorical, size_t cells);
/* Removes the features that take no input, which changes the layout of samples. */
void gb_encoding_drop_unused(gb_encoding *encoding);
/* Call after any change. */
void gb_encoding_finish(gb_encoding *encoding);

size_t gb_feature_width(const gb_feature *feature);

void gb_encode_inputs(const gb_encoding *encoding, gb_sample_layout layout, const gb_sample *sample,
                      float *inputs);
/* Follows that for an IDX item that came as numbers. If they could be bytes, it rounds the inputs
 * just as it would for those. */
void gb_encode_inputs_as_bytes(const gb_encoding *encoding, const gb_sample *sample, float *inputs);
/* Two classes may share one output, which is then 1 for the second. */
void gb_encode_targets(const gb_encoding *encoding, const gb_sample *sample, const float *inputs,
                       float *targets, size_t outputs);
/* Undoes the scaling of inputs, or of their reconstruction. */
void gb_decode_inputs(const gb_encoding *encoding, const float *inputs, double *values);

void gb_encoding_write(const gb_encoding *encoding, gb_node map);
gb_status gb_encoding_read(gb_node map, gb_encoding *encoding, gb_error *err);
