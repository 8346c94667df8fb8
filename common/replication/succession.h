/* Whether a copy that is not the primary may claim the next epoch. */
#pragma once

#include "common/replication/canvass.h"
#include "common/replication/registry.h"

typedef struct {
    const gb_registry *registry;
    const gb_copy *self;
    gb_epoch last; /* of its journal */
    uint64_t records;
    bool syncs, blank, unfit;
    bool told_to;                     /* by the operator */
    bool resigned;                    /* the primary has */
    int64_t silent_ms, unrecorded_ms; /* for how long the primary, and the record, have been gone */
    gb_canvass_result others;
} gb_candidate;

typedef enum {
    GB_CLAIM_NOT_YET,
    GB_CLAIM_AFTER_LEASE, /* it may serve only once the old primary's lease has run out */
    GB_CLAIM_AT_ONCE,     /* no other copy can be serving */
} gb_claim;

/* Unless it may claim, `why` says what it waits for. */
gb_claim gb_succession_decide(const gb_candidate *candidate, gb_error *why);

/* Refuses to let a primary replace data that is not an earlier state of its own. */
gb_status gb_succession_check_follow(const gb_candidate *candidate, gb_error *why);
