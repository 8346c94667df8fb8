/* The rows that a stream learns between one pull and the next, and what is stored once they are. */
#pragma once

#include "trainers/click/model.h"

typedef struct {
    gb_click_batch batch;
    gb_key_set keys; /* by slot; the first is the bias */
    gb_click_recipe recipe;
    gb_scaling scaling; /* only its `target`, for the batch */
    bool starts_over;   /* the model forgets all earlier rows, which come again */
    gb_msg *notes;
    uint64_t bad_rows, bad_files; /* so far */
} stream_round;

static inline void round_clear(stream_round *round)
{
    gb_click_batch_clear(&round->batch);
    gb_key_set_clear(&round->keys);
    gb_msg_destroy(&round->notes);
}
