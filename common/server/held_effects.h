/* Effects that wait, each until the journal is copied or synced up to its position. Those for
 * one connection or peer leave in the order in which they came, which the `hello` probe in link.h
 * relies on. */
#pragma once

#include "common/server/outbox.h"

/* All zeros to begin with. */
typedef struct {
    gb_list queue; /* by position */
    uint64_t bytes;
} gb_held_effects;

/* Takes the effect and returns true, unless it may leave now. `position` is 0 for an effect that
 * waits only for its turn, and otherwise never less than that of an earlier one. */
bool gb_held_effects_hold(gb_held_effects *held, gb_effect *effect, uint64_t position);

/* The next effect that may leave, which the caller then owns, or NULL. */
gb_effect *gb_held_effects_next(gb_held_effects *held, uint64_t reached);

/* Whether the service should let some go before it takes another request. */
bool gb_held_effects_are_many(const gb_held_effects *held);

void gb_held_effects_release(gb_held_effects *held);
