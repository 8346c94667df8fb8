/* The rows that a stream learns between one pull and the next, and what is stored once they are. */
#pragma once

#include "trainers/click/model.h"
#include "trainers/rounds/round_keys.h"

typedef struct {
    gb_click_batch batch;
    round_keys *set;
    const uint64_t *keys; /* of the set, by slot; the first is the bias */
    size_t key_count;
    gb_click_recipe recipe;
    double row_features; /* as in the design */
    gb_scaling scaling;  /* only its `target`, for the batch */
    bool starts_over;    /* the model forgets all earlier rows, which come again */
    gb_msg *notes;
    uint64_t bad_rows, bad_files; /* so far */
} stream_round;

static inline void round_clear(stream_round *round)
{
    gb_click_batch_clear(&round->batch);
    round_keys_destroy(&round->set);
    gb_msg_destroy(&round->notes);
}
