#include "common/replication/replica.h"

#include "common/base/clock.h"
#include "common/replication/follower.h"
#include "common/replication/succession.h"
#include "common/storage/copy_id.h"
#include "common/storage/data_dir.h"
#include "common/system/cpu.h"
#include "common/system/log.h"
#include "common/system/process.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    FIRST_AWAKE_MS = 1000000,
    /* How often roles and members are thought over. Records don't wait for that. */
    THINK_MS = 10,
    CANVASS_AFTER_MS = 3 * GB_HEARTBEAT_MS,
};

struct gb_replica {
    gb_replica_options options;
    gb_copy self;
    char *take_over; /* the path of the operator's marker */
    gb_time time;
    int64_t thought_ms;
    gb_registry registry;
    bool serves, retiring;

    gb_primary *primary; /* while it leads */

    gb_epoch followed;     /* the primary that the rest is about */
    gb_follower *follower; /* NULL unless it follows that one */
    gb_following news;
    bool has_followed; /* it has heard from that one */
    gb_canvass *canvass;
    uint64_t canvassed_version;
    uint64_t token;   /* of its own claims, until one has begun an epoch */
    uint64_t at_once; /* the epoch that it has claimed while nobody could be serving, or 0 */
    gb_error waits_for;
};

static const char *directory_of(const gb_replica *replica)
{
    return gb_store_settings(replica->options.store)->directory;
}

gb_status gb_replica_new(const gb_replica_options *options, gb_replica **replicap, gb_error *err)
{
    gb_replica *replica = *replicap = gb_alloc(1, sizeof *replica);
    *replica = (gb_replica){*options,
                            {.machine = gb_machine_id()},
                            .time = {gb_now_ms(), FIRST_AWAKE_MS},
                            .registry = {options->authority},
                            .serves = options->serving,
                            .news = {FIRST_AWAKE_MS},
                            .token = gb_random_id()};
    replica->take_over = gb_format("%s/" GB_TAKE_OVER, directory_of(replica));
    gb_error_set(&replica->waits_for, GB_UNAVAILABLE, "this copy has yet to learn who leads");
    snprintf(replica->self.endpoint.text, sizeof replica->self.endpoint.text, "%s",
             options->endpoint);
    return gb_copy_id_get(directory_of(replica), &replica->self.id, err);
}

static void stop_following(gb_replica *replica)
{
    gb_follower_destroy(&replica->follower);
    gb_canvass_destroy(&replica->canvass);
    replica->news.in_sync = replica->news.resigned = replica->has_followed = false;
    replica->news.failure = (gb_error){0};
}

void gb_replica_destroy(gb_replica **replicap)
{
    gb_replica *replica = *replicap;
    if (!replica)
        return;
    stop_following(replica);
    gb_primary_destroy(&replica->primary);
    replica->options.authority->destroy(replica->options.authority);
    gb_free(&replica->take_over);
    gb_free(replicap);
}

static gb_epoch last_epoch(const gb_replica *replica)
{
    return gb_history_last(gb_store_history(replica->options.store));
}

static bool is_blank(const gb_replica *replica)
{
    return replica->registry.is_obsolete || replica->options.is_blank(replica->options.state);
}

static gb_standing standing_of(const gb_replica *replica)
{
    return (gb_standing){replica->self.id, last_epoch(replica).number,
                         gb_store_end(replica->options.store),
                         replica->primary && !replica->retiring};
}

static int64_t silent_ms(const gb_replica *replica)
{
    return replica->time.awake_ms - replica->news.heard_ms;
}

static bool stands_by_in_sync(const gb_replica *replica)
{
    return replica->news.in_sync && silent_ms(replica) < GB_TAKEOVER_MS;
}

static void keep_members(gb_replica *replica)
{
    gb_registry *registry = &replica->registry;
    if (!gb_registry_is_free(registry, replica->time) || gb_registry_is_foreign(registry) ||
        replica->retiring)
        return;
    gb_group wanted = registry->group;
    gb_primary_choose_members(replica->primary, registry->replicas, &wanted, replica->time);
    wanted.floor = GB_MAX(wanted.floor, gb_primary_progress(replica->primary).durable);
    if (!gb_group_has_same_members(&wanted, &registry->group) ||
        gb_registry_has_gone_back(registry))
        gb_registry_propose(registry, wanted, replica->time);
}

static void note_wait(gb_replica *replica, const gb_error *why)
{
    if (strcmp(why->text, replica->waits_for.text) != 0)
        gb_log(GB_LOG_ERROR, "%s", why->text);
    replica->waits_for = *why;
}

/* Left there, it would one day let this copy lead when it is outdated. */
static void remove_needless_marker(const gb_replica *replica)
{
    if ((replica->primary || stands_by_in_sync(replica)) && access(replica->take_over, F_OK) == 0 &&
        unlink(replica->take_over) == 0)
        gb_log(GB_LOG_WARNING, "removed %s, since this copy is in sync", replica->take_over);
}

static gb_replica_turn begin_to_lead(gb_replica *replica)
{
    const gb_group *group = &replica->registry.group;
    gb_follower_destroy(&replica->follower);
    if (replica->at_once != group->epoch.number && silent_ms(replica) < GB_TAKEOVER_MS)
        return GB_REPLICA_STAYS;
    gb_error why;
    if (gb_store_begin_epoch(replica->options.store, group->epoch, &why) != GB_OK) {
        gb_explain(&why, "this copy can't take over");
        note_wait(replica, &why);
        return GB_REPLICA_STAYS;
    }
    stop_following(replica);
    gb_log(GB_LOG_INFO, "this copy is the primary, in epoch %" PRIu64, group->epoch.number);
    unlink(replica->take_over);
    replica->token = gb_random_id();
    replica->followed = group->epoch;
    replica->news.unfit = false;
    replica->primary =
        gb_primary_new(replica->options.store, group, replica->options.sender, replica->time);
    const bool starts = !replica->serves;
    replica->serves = true;
    return starts ? GB_REPLICA_STARTS : GB_REPLICA_STAYS;
}

static gb_replica_turn stop_serving(gb_replica *replica)
{
    gb_log(replica->primary ? GB_LOG_WARNING : GB_LOG_INFO,
           "the copy at %s leads, so this one stops serving",
           replica->registry.stored.members[0].endpoint.text);
    gb_primary_destroy(&replica->primary);
    replica->serves = false;
    return GB_REPLICA_RELOADS;
}

static void claim(gb_replica *replica, const gb_candidate *candidate, gb_claim how)
{
    const gb_group *old = &replica->registry.group;
    const gb_epoch last = candidate->last;
    const bool in_sync =
        gb_group_member(old, replica->self.id) && !gb_registry_is_foreign(&replica->registry);
    const uint64_t group = in_sync ? old->epoch.group : last.group ? last.group : replica->token;
    gb_group next = {.epoch = {group, GB_MAX(old->epoch.number, last.number) + 1, replica->token},
                     .floor = in_sync ? GB_MIN(old->floor, candidate->records) : 0,
                     .members = {replica->self},
                     .count = 1};
    if (in_sync && replica->canvass)
        gb_canvass_add_members(replica->canvass, &next, replica->time);
    if (candidate->resigned)
        for (size_t i = 1; in_sync && i < old->count; i++)
            if (!gb_group_member(&next, old->members[i].id))
                next.members[next.count++] = old->members[i];
    gb_log(GB_LOG_INFO, "claiming epoch %" PRIu64, next.epoch.number);
    replica->at_once = how == GB_CLAIM_AT_ONCE ? next.epoch.number : 0;
    gb_registry_propose(&replica->registry, next, replica->time);
}

static void tend_canvass(gb_replica *replica)
{
    const gb_group *group = gb_registry_latest(&replica->registry);
    const bool needed = !replica->has_followed || silent_ms(replica) > CANVASS_AFTER_MS;
    if (!needed || replica->canvassed_version != group->version)
        gb_canvass_destroy(&replica->canvass);
    replica->canvassed_version = group->version;
    if (needed && !replica->canvass)
        replica->canvass = gb_canvass_new(replica->options.dialer, group, &replica->self);
    if (replica->canvass)
        gb_canvass_advance(replica->canvass, replica->time);
}

static gb_candidate candidate_of(const gb_replica *replica)
{
    const gb_standing own = standing_of(replica);
    return (gb_candidate){
        &replica->registry,
        &replica->self,
        last_epoch(replica),
        own.records,
        gb_store_settings(replica->options.store)->syncs,
        is_blank(replica),
        replica->news.unfit,
        .told_to = silent_ms(replica) >= GB_TAKEOVER_MS && access(replica->take_over, F_OK) == 0,
        .resigned = replica->news.resigned,
        .silent_ms = silent_ms(replica),
        .unrecorded_ms = replica->time.awake_ms - replica->registry.first_answered_ms,
        .others = replica->canvass ? gb_canvass_count(replica->canvass, &own, replica->time)
                                   : (gb_canvass_result){0}};
}

static void follow_if_allowed(gb_replica *replica, const gb_candidate *candidate)
{
    const gb_group *group = &replica->registry.group;
    gb_error why;
    if (replica->follower || !group->version ||
        strcmp(group->members[0].endpoint.text, replica->self.endpoint.text) == 0 ||
        gb_succession_check_follow(candidate, &why) != GB_OK)
        return;
    replica->follower = gb_follower_new(replica->options.store, replica->options.dialer,
                                        &replica->self, group, &replica->news);
}

static void stand_by(gb_replica *replica)
{
    const gb_group *group = &replica->registry.group;
    if (!gb_epoch_equal(group->epoch, replica->followed)) {
        stop_following(replica);
        replica->followed = group->epoch;
        replica->news.heard_ms = replica->time.awake_ms;
    }
    tend_canvass(replica);
    const gb_candidate candidate = candidate_of(replica);
    if (!replica->serves)
        follow_if_allowed(replica, &candidate);
    gb_error why;
    const gb_claim how = gb_succession_decide(&candidate, &why);
    if (how == GB_CLAIM_NOT_YET) {
        if (why.code != GB_UNAVAILABLE || candidate.silent_ms > 2 * GB_TAKEOVER_MS)
            note_wait(replica, &why);
    } else if (gb_registry_is_free(&replica->registry, replica->time) && !replica->retiring) {
        claim(replica, &candidate, how);
    }
}

static gb_status think(gb_replica *replica, gb_replica_turn *turn, gb_error *err)
{
    gb_registry *registry = &replica->registry;
    const bool blank = is_blank(replica);
    GB_TRY(
        gb_registry_advance(registry, blank ? 0 : last_epoch(replica).group, replica->time, err));
    if (!registry->answered_ms)
        return GB_OK;
    if (registry->answered_ms == replica->time.awake_ms)
        remove_needless_marker(replica);
    if (replica->primary && gb_epoch_equal(registry->group.epoch, replica->followed))
        keep_members(replica);
    else if (!replica->primary && registry->group.epoch.token == replica->token)
        *turn = begin_to_lead(replica);
    else if (replica->primary || (replica->serves && registry->stored.version))
        *turn = stop_serving(replica);
    else
        stand_by(replica);
    return GB_OK;
}

static gb_status follow(gb_replica *replica, gb_replica_turn *turn, gb_error *err)
{
    gb_following *news = &replica->news;
    const int64_t heard_ms = news->heard_ms;
    GB_TRY(gb_follower_advance(replica->follower, replica->time, err));
    if (news->heard_ms != heard_ms && !replica->has_followed) {
        replica->has_followed = true;
        gb_log(GB_LOG_INFO, "following the primary at %s, in epoch %" PRIu64,
               gb_replica_primary(replica), replica->followed.number);
    }
    if (news->has_base) {
        news->has_base = news->unfit = false;
        gb_log(GB_LOG_INFO, "the snapshot has arrived");
        gb_follower_destroy(&replica->follower);
        *turn = GB_REPLICA_RELOADS;
    } else if (news->has_twin) {
        gb_log(GB_LOG_WARNING, "this data directory was copied from that of a copy which is "
                               "running, and becomes a new copy");
        news->has_twin = false;
        stop_following(replica);
        GB_TRY(gb_copy_id_forget(directory_of(replica), err));
        return gb_copy_id_get(directory_of(replica), &replica->self.id, err);
    }
    return GB_OK;
}

gb_status gb_replica_advance(gb_replica *replica, int64_t now_ms, gb_replica_turn *turn,
                             gb_error *err)
{
    gb_time *time = &replica->time;
    time->awake_ms += GB_MIN(GB_MAX(now_ms - time->now_ms, 0), GB_LONGEST_TURN_MS);
    time->now_ms = now_ms;
    *turn = GB_REPLICA_STAYS;
    if (replica->follower)
        GB_TRY(follow(replica, turn, err));
    if (*turn != GB_REPLICA_STAYS ||
        (time->awake_ms - replica->thought_ms < THINK_MS && !replica->registry.asking))
        return GB_OK;
    replica->thought_ms = time->awake_ms;
    return think(replica, turn, err);
}

int gb_replica_poll_items(const gb_replica *replica, zmq_pollitem_t *items)
{
    gb_authority *authority = replica->options.authority;
    int count = replica->follower && gb_follower_poll_item(replica->follower, items);
    return count + (replica->registry.asking && authority->poll_item(authority, &items[count]));
}

bool gb_replica_serves(const gb_replica *replica)
{
    return replica->serves && !replica->retiring;
}

bool gb_replica_is_following(const gb_replica *replica)
{
    return replica->follower != NULL;
}

gb_status gb_replica_check_standby(const gb_replica *replica, gb_error *err)
{
    if (stands_by_in_sync(replica))
        return GB_OK;
    if (replica->has_followed && silent_ms(replica) >= GB_TAKEOVER_MS)
        return gb_fail(err, GB_UNAVAILABLE, "the primary at %s is not answering",
                       gb_replica_primary(replica));
    const gb_error *obstacle = replica->news.failure.code != GB_OK
                                   ? &replica->news.failure
                                   : gb_replica_authority_obstacle(replica);
    if (!obstacle && replica->has_followed)
        return gb_fail(err, GB_UNAVAILABLE, "this copy %s",
                       replica->news.lag ? "is catching up"
                                         : "keeps up, and waits for a place among those in sync");
    return gb_fail(err, GB_UNAVAILABLE, "%s", (obstacle ? obstacle : &replica->waits_for)->text);
}

const char *gb_replica_primary(const gb_replica *replica)
{
    const gb_group *group = &replica->registry.group;
    return group->version ? group->members[0].endpoint.text : NULL;
}

gb_status gb_replica_hear_pull(gb_replica *replica, gb_sender sender, gb_node request,
                               const gb_route *route, gb_error *err)
{
    gb_pull pull;
    GB_TRY(gb_pull_read(request, &pull, err));
    gb_reader in = gb_read(request, err);
    const uint64_t id = gb_need_u64(&in, "id", 0, UINT64_MAX);
    GB_TRY(in.status);
    if (replica && replica->primary) {
        const gb_time time = {gb_now_ms(), replica->time.awake_ms};
        if (gb_primary_hear(replica->primary, &pull, route, id, time))
            return GB_OK;
    }
    gb_pull_refuse(sender, route, id, "refused");
    return GB_OK;
}

void gb_replica_ship(gb_replica *replica, uint64_t sync_to, int64_t now_ms)
{
    if (replica->primary)
        gb_primary_ship(replica->primary, sync_to, (gb_time){now_ms, replica->time.awake_ms});
}

gb_progress gb_replica_progress(const gb_replica *replica)
{
    return replica->primary ? gb_primary_progress(replica->primary)
                            : gb_progress_of(replica->options.store);
}

void gb_replica_note_drift(gb_replica *replica, const gb_error *why)
{
    if (!replica->news.unfit)
        gb_log(GB_LOG_ERROR, "this copy differs from the primary, and will take a snapshot: %s",
               why->text);
    replica->news.unfit = true;
}

bool gb_replica_retire(gb_replica *replica)
{
    replica->retiring = true;
    if (replica->primary) {
        gb_primary_resign(replica->primary);
        return gb_primary_awaits_successor(replica->primary);
    }
    return replica->follower && gb_follower_leave(replica->follower, replica->time);
}

void gb_replica_describe(const gb_replica *replica, gb_node map)
{
    const gb_standing standing = standing_of(replica);
    gb_put_u64(map, "group", last_epoch(replica).group);
    gb_put_u64(map, "epoch", standing.epoch);
    gb_standing_write(&standing, gb_put_map(map, "copy"));
    gb_error why;
    const bool in_sync = replica->primary || gb_replica_check_standby(replica, &why) == GB_OK;
    gb_put_bool(map, "in_sync", in_sync);
    gb_put_u64(map, "lag", gb_replica_measure(replica).lag);
    gb_put_opt_str(map, "problem", in_sync ? NULL : why.text);
}

gb_copy_figures gb_replica_measure(const gb_replica *replica)
{
    return (gb_copy_figures){replica->serves, replica->serves || stands_by_in_sync(replica),
                             replica->serves ? 0 : replica->news.lag, last_epoch(replica).number,
                             replica->registry.group.count};
}

void gb_replica_report(const gb_replica *replica, gb_node list)
{
    const gb_copy_figures now = gb_replica_measure(replica);
    const gb_node own = gb_put_map(list, NULL);
    gb_put_str(own, "endpoint", replica->self.endpoint.text);
    gb_put_str(own, "role", now.primary ? "primary" : "follower");
    gb_put_bool(own, "in_sync", now.in_sync);
    gb_put_u64(own, "lag", now.lag);
    if (replica->primary)
        gb_primary_report(replica->primary, list, replica->time);
}

const gb_error *gb_replica_authority_obstacle(const gb_replica *replica)
{
    return replica->registry.silence.code == GB_OK ? NULL : &replica->registry.silence;
}
