#include "common/replication/succession.h"

#include <inttypes.h>
#include <string.h>

#define WAIT(why, ...) (gb_error_set(why, GB_UNAVAILABLE, __VA_ARGS__), GB_CLAIM_NOT_YET)

gb_status gb_succession_check_follow(const gb_candidate *candidate, gb_error *why)
{
    const gb_group *group = gb_registry_latest(candidate->registry);
    const gb_epoch last = candidate->last, next = group->epoch;
    if (!group->version || candidate->blank || gb_group_member(group, candidate->self->id))
        return GB_OK;
    if (last.group != next.group)
        return gb_fail(why, GB_WRONG_CLUSTER,
                       "this data directory holds other data than the primary at %s. If that one "
                       "has the right data, start this one with an empty directory; or else stop "
                       "that one, and make the file 'take-over' in this one's",
                       group->members[0].endpoint.text);
    if (last.number > next.number)
        return gb_fail(why, GB_DATA_LOST,
                       "this copy has newer data than the primary at %s: stop that one and have "
                       "this one take over, or else start it with an empty directory",
                       group->members[0].endpoint.text);
    return GB_OK;
}

/* A primary that is alive writes a lost record again, and a copy with data should go before an
 * empty one, so each waits for those. One that has had copies can't tell whether they went on
 * without it, and if it led they would give up their newer data. */
static gb_claim decide_without_record(const gb_candidate *candidate, gb_error *why)
{
    const int64_t patience_ms = candidate->blank         ? GB_TAKEOVER_MS * 3 / 2
                                : candidate->last.number ? GB_TAKEOVER_MS
                                                         : 0;
    if (candidate->registry->verdict == GB_VERDICT_WAIT || candidate->unrecorded_ms < patience_ms)
        return WAIT(why, "waiting for a copy that has the data");
    if (candidate->last.number && !candidate->blank && !candidate->registry->is_best)
        return WAIT(why,
                    "the record of the copies is lost, and this one may be outdated: it is at "
                    "epoch %" PRIu64 ", record %" PRIu64 ". Start the others, and if none takes "
                    "over, make the file 'take-over' in the directory of the newest",
                    candidate->last.number, candidate->records);
    return GB_CLAIM_AT_ONCE;
}

/* Its directory is locked, so the run that led has ended, and has left this one all its records. */
static bool is_restarted_primary(const gb_candidate *candidate, const gb_group *group)
{
    const gb_copy *primary = &group->members[0], *self = candidate->self;
    return primary->id == self->id && primary->machine == self->machine &&
           strcmp(primary->endpoint.text, self->endpoint.text) == 0 &&
           gb_epoch_equal(candidate->last, group->epoch);
}

static gb_claim decide_in_sync(const gb_candidate *candidate, const gb_copy *member, gb_error *why)
{
    const gb_group *group = &candidate->registry->group;
    const gb_canvass_result others = candidate->others;
    const bool is_best = others.all_answered && !others.has_better && !others.has_primary;
    if (candidate->resigned || (is_best && is_restarted_primary(candidate, group)))
        return GB_CLAIM_AT_ONCE;
    if (!candidate->syncs && member->machine != candidate->self->machine && !is_best)
        return WAIT(why, "this machine was restarted, and with --sync never that may have lost "
                         "changes: waiting for the other copies that were in sync");
    /* One that is ahead may be unable to claim. */
    if (others.has_primary || candidate->silent_ms < (1 + others.has_better) * GB_TAKEOVER_MS)
        return WAIT(why, "waiting for the primary at %s", group->members[0].endpoint.text);
    return GB_CLAIM_AFTER_LEASE;
}

gb_claim gb_succession_decide(const gb_candidate *candidate, gb_error *why)
{
    const gb_registry *registry = candidate->registry;
    const gb_group *group = &registry->group;
    if (registry->verdict == GB_VERDICT_LEAD && !registry->stored.version)
        return GB_CLAIM_AT_ONCE;
    if ((candidate->told_to || registry->verdict == GB_VERDICT_LEAD) &&
        candidate->silent_ms >= GB_TAKEOVER_MS && !candidate->others.has_primary)
        return GB_CLAIM_AFTER_LEASE;
    if (gb_succession_check_follow(candidate, why) != GB_OK)
        return GB_CLAIM_NOT_YET;
    if (registry->is_stranger) {
        gb_error_set(why, GB_WRONG_CLUSTER,
                     "this data directory holds other data than the merger's cluster: check "
                     "--merger, and both their --data-dir");
        return GB_CLAIM_NOT_YET;
    }
    if (!group->version && !registry->stored.version)
        return decide_without_record(candidate, why);
    const char *primary = gb_registry_latest(registry)->members[0].endpoint.text;
    if (candidate->others.has_primary && strcmp(primary, candidate->self->endpoint.text) == 0)
        return WAIT(why, "the primary is at %s too: give each copy its own --advertise", primary);
    const gb_copy *member = gb_group_member(group, candidate->self->id);
    if (!member || candidate->unfit || gb_registry_is_foreign(registry))
        return WAIT(why,
                    "this copy is not in sync, and waits for one that is, such as that at %s. If "
                    "all those are lost, make the file 'take-over' in the directory of the best "
                    "one left",
                    primary);
    if (candidate->records < GB_MAX(group->floor, registry->floor))
        return WAIT(why, "this data directory has gone back to an earlier state, so this copy "
                         "waits for another");
    return decide_in_sync(candidate, member, why);
}
