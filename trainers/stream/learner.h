/* Learns a stream's rounds: pulls a round's rows, takes its steps on them, and writes them back. */
#pragma once

#include "engine/table/sightings.h"
#include "trainers/stream/round.h"
#include "trainers/stream/tables.h"

/* Start with the first five. */
typedef struct {
    uint64_t admit_after; /* 0 for the default */
    float bias;           /* of the model's head */
    uint64_t rows, steps; /* of the model's life */
    uint64_t admitted;    /* the keys that it had at the start, and has gained since */

    gb_click_learner *descent;
    gb_sightings sightings;
    size_t capacity; /* in slots */
    float *pulled[GB_CLICK_PARTS], *values, *states;
    bool *found;
    uint8_t *uses;
    uint64_t *keys; /* that are written back */
} stream_learner;

void learner_clear(stream_learner *learner);

/* Leaves the batch with each row's logit from before it was learnt. When it returns, the shards
 * have the changes on their disks. */
gb_status learner_learn(stream_learner *learner, const stream_tables *tables, stream_round *round,
                        gb_error *err);
