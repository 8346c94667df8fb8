/* A copy's dealings with its authority: it keeps the latest record, and proposes the next. */
#pragma once

#include "common/replication/authority.h"
#include "common/replication/group.h"
#include "common/replication/timing.h"

typedef enum { GB_VERDICT_NONE, GB_VERDICT_LEAD, GB_VERDICT_WAIT } gb_verdict;

/* All zeros but the authority to begin with. */
typedef struct {
    gb_authority *authority;
    gb_group group; /* the latest that was seen, even if the authority has since gone back */
    /* Of the last answer. */
    gb_group stored;   /* none if it is void, and may be replaced */
    uint64_t expected; /* its version even then */
    uint64_t replicas, floor;
    gb_verdict verdict;
    bool is_best;     /* there is no record, but no other copy can have more */
    bool is_stranger; /* the authority is another cluster's */
    bool is_obsolete; /* nothing that this copy holds is needed, so it counts as empty */

    bool asking, proposing;
    int64_t asked_ms, answered_ms, first_answered_ms;
    gb_error silence; /* as it was logged */
} gb_registry;

/* Reads the record now and then. `own_group` is 0 if the caller may join any group; or else the
 * records of others are only `stored`. An error ends the service. */
gb_status gb_registry_advance(gb_registry *registry, uint64_t own_group, gb_time time,
                              gb_error *err);

/* Its own group's record, or failing that another's. */
const gb_group *gb_registry_latest(const gb_registry *registry);

/* Whether the authority has answered lately, and no proposal is open. */
bool gb_registry_is_free(const gb_registry *registry, gb_time time);

/* Whether the authority has lost the latest record, or gone back to an earlier one. */
bool gb_registry_has_gone_back(const gb_registry *registry);

/* Whether it is another cluster's, or has the record of another group in place of that one. */
bool gb_registry_is_foreign(const gb_registry *registry);

/* Gives it the next version. The outcome shows in `group` once `proposing` is over. */
void gb_registry_propose(gb_registry *registry, gb_group proposed, gb_time time);
