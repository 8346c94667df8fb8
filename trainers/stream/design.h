/* A stream's model apart from its features: how it reads rows, and how it learns. It is chosen from
 * the first rows, and revised as more of them come. */
#pragma once

#include "trainers/stream/sample.h"

typedef struct {
    training *run;
    gb_click_model model;
    bool exists;
    bool has_changed; /* since design_write */

    uint64_t sampled;      /* the rows that its scaling was chosen from */
    uint64_t unseen_class; /* as in sample_facts */
    double mean_weight;
    double row_features;   /* the mean that its rate was chosen for, or 0 if a job chose that */
    gb_value_tally values; /* of this run's rows, until `sampled` is enough */
    uint64_t shown;        /* a hash of the roles that the user was last told */
} stream_design;

void design_clear(stream_design *design);

/* Takes over the head of an earlier model, and what a stream has stored in its `notes`, which may
 * be absent. `origin` names it in errors. */
gb_status design_inherit(stream_design *design, gb_click_model *model, gb_node notes,
                         const char *origin, gb_error *err);
/* For the first rows that such a model gets: applies the flags, and adds the new columns. */
gb_status design_adopt(stream_design *design, stream_sample sample, gb_error *err);
/* Replaces it, unless it fails. */
gb_status design_choose(stream_design *design, stream_sample sample, gb_error *err);

/* While it has an `unseen_class`: looks for that among the rows of a source, which it takes. */
gb_status design_find_class(stream_design *design, gb_row_source source, gb_error *err);

/* Each example goes through this before it is scaled. */
gb_status design_observe(stream_design *design, gb_example *example, gb_error *err);

/* Puts what is the stream's own among the notes, and with `head` also the model's head. */
void design_write(stream_design *design, bool head, gb_node notes);
