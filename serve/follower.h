/* Keeps a slot filled with the latest model. Each kind is a struct that starts with a follower. */
#pragma once

#include "serve/slot.h"

typedef struct follower {
    const serve_settings *settings;
    model_slot *slot;
    /* Looks for a new model once. An error says what keeps the slot from having the latest. */
    gb_status (*look)(struct follower *self, gb_error *err);
    void (*release)(struct follower *self); /* optional; the struct is then freed */
} follower;

follower *file_follower_new(const serve_settings *settings, model_slot *slot);
follower *cluster_follower_new(const serve_settings *settings, model_slot *slot);
