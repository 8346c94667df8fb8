#include "common/replication/primary.h"

#include "common/storage/shipping.h"
#include "common/system/log.h"

enum {
    /* A follower that gets this close may be waited for. */
    NEAR_MS = 500,
    /* Longer than a live process stays silent. */
    RIVAL_MS = 3 * GB_HEARTBEAT_MS,
    FORGET_MS = 10000,
    /* It says nothing while it loads a base. */
    FORGET_LOADING_MS = 30 * 60 * 1000,
    MOST_FOLLOWERS = 4 * GB_MAX_COPIES,
};

typedef struct {
    gb_pull said; /* its latest request, less the `base` */
    int64_t heard_ms, rival_ms;
    int64_t lacking_ms; /* since when it has been behind and has not moved, or 0 */
    gb_shipment *shipment;

    /* What it is known to have of this journal. */
    uint64_t records, synced, durable;
    uint64_t place;
    int64_t lease_ends_ms;
    bool needs_base, loading;
    const char *fault; /* why it must leave the set, or NULL */

    /* On its way into the set, it has to sync this much, by which time the journal has grown. */
    uint64_t goal;
    int64_t goal_ms;
    bool joining;

    bool waits; /* for a reply */
    gb_route route;
    uint64_t request_id, told_sync_to;
    int64_t asked_ms;
    bool told_resigned;
} follower;

struct gb_primary {
    gb_store *store;
    const gb_group *group;
    gb_copy self;
    gb_epoch epoch;
    gb_sender sender;
    follower followers[MOST_FOLLOWERS];
    size_t count;
    uint64_t sync_to;
    bool resigned, has_told_resigned;
};

static follower *add_follower(gb_primary *primary, const gb_copy *copy, gb_time time)
{
    /* It has taken the place of one that was loading, whose files need no longer be kept. */
    for (follower *each = primary->followers; each < primary->followers + primary->count; each++)
        each->loading &= strcmp(each->said.copy.endpoint.text, copy->endpoint.text) != 0;
    follower *fresh = &primary->followers[primary->count++];
    *fresh = (follower){{*copy}, time.awake_ms, .shipment = gb_shipment_new(primary->store)};
    return fresh;
}

static void remove_follower(gb_primary *primary, size_t index)
{
    gb_shipment_destroy(&primary->followers[index].shipment);
    primary->followers[index] = primary->followers[--primary->count];
}

static follower *find_follower(gb_primary *primary, uint64_t id)
{
    for (follower *each = primary->followers; each < primary->followers + primary->count; each++)
        if (each->said.copy.id == id)
            return each;
    return NULL;
}

gb_primary *gb_primary_new(gb_store *store, const gb_group *group, gb_sender sender, gb_time time)
{
    gb_primary *primary = gb_alloc(1, sizeof *primary);
    *primary = (gb_primary){store, group, group->members[0], group->epoch, sender};
    for (size_t i = 1; i < group->count; i++)
        add_follower(primary, &group->members[i], time);
    return primary;
}

void gb_primary_destroy(gb_primary **primaryp)
{
    if (!*primaryp)
        return;
    gb_store_pin((*primaryp)->store, 0);
    while ((*primaryp)->count)
        remove_follower(*primaryp, 0);
    gb_free(primaryp);
}

static bool is_member(const gb_primary *primary, const follower *one)
{
    return gb_group_member(primary->group, one->said.copy.id) != NULL;
}

/* From before its addition is proposed, until its removal is recorded. */
static bool is_awaited(const gb_primary *primary, const follower *one)
{
    return one->joining || is_member(primary, one);
}

/* Takes the reply. */
static void answer(gb_primary *primary, follower *one, gb_msg *reply, gb_time time)
{
    const gb_node map = gb_root(reply);
    const uint64_t end = gb_store_end(primary->store);
    one->told_sync_to = is_member(primary, one) ? primary->sync_to : end;
    one->told_resigned = primary->resigned && one->records == end;
    gb_put_u64(map, "id", one->request_id);
    gb_put_u64(map, "stamp", (uint64_t)time.now_ms);
    gb_put_u64(map, "end", end);
    gb_put_u64(map, "sync_to", one->told_sync_to);
    gb_put_bool(map, "in_sync", is_member(primary, one));
    primary->has_told_resigned |= one->told_resigned;
    if (one->told_resigned)
        gb_put_bool(map, "resigned", true);
    one->waits = false;
    primary->sender.send(primary->sender.context, &one->route, reply);
}

/* What it was reading has gone, or can't be read. */
static void start_anew(gb_primary *primary, follower *one, const gb_error *why)
{
    gb_log(GB_LOG_WARNING, "the copy at %s must start anew: %s", one->said.copy.endpoint.text,
           why->text);
    if (why->code != GB_NOT_FOUND)
        gb_store_ship_anew(primary->store);
    one->waits = false;
    one->place = 0;
    gb_pull_refuse(primary->sender, &one->route, one->request_id, "anew");
}

static void send_piece(gb_primary *primary, follower *one, gb_node wanted, gb_time time)
{
    GB_AUTO_MSG *reply = gb_msg_new();
    gb_error err;
    if (gb_shipment_read_base(one->shipment, wanted, gb_root(reply), &err) == GB_OK)
        answer(primary, one, GB_MOVE(reply), time);
    else
        start_anew(primary, one, &err);
}

/* Whether another process has this follower's id, because its directory is a copy of this one's.
 * One that was only restarted is told apart by the silence of the earlier run. */
static const char *check_for_twin(follower *one, const gb_pull *pull, gb_time time)
{
    const bool is_rival = one->said.run && one->said.run != pull->run &&
                          strcmp(one->said.copy.endpoint.text, pull->copy.endpoint.text) != 0;
    if (!is_rival || time.awake_ms - one->heard_ms > RIVAL_MS)
        return NULL;
    if (!one->rival_ms)
        one->rival_ms = time.awake_ms;
    return one->heard_ms - one->rival_ms > RIVAL_MS ? "twin" : "refused";
}

static void note_progress(gb_primary *primary, follower *one, const gb_pull *pull)
{
    const bool agrees = !pull->unfit && !pull->base.value &&
                        gb_history_extends(gb_store_history(primary->store),
                                           gb_store_end(primary->store), pull->last, pull->records);
    if (!pull->report && !pull->base.value)
        one->place = !agrees       ? 0
                     : pull->place ? pull->place
                                   : gb_shipment_locate(one->shipment, pull->records);
    one->needs_base = !agrees || !one->place;
    const char *fault = pull->leaving                  ? "it is stopping"
                        : one->needs_base              ? "it can't go on from what it has"
                        : pull->records < one->records ? "it came back with less than it had"
                                                       : NULL;
    if (fault || !is_awaited(primary, one))
        one->fault = fault;
    if (!agrees || pull->records > one->records || pull->synced > one->synced)
        one->lacking_ms = 0;
    one->records = agrees ? pull->records : 0;
    one->synced = agrees ? pull->synced : 0;
    one->durable = agrees ? pull->durable : 0;
    if (!one->needs_base) {
        one->loading = false;
        gb_shipment_close_base(one->shipment);
    }
}

bool gb_primary_hear(gb_primary *primary, const gb_pull *pull, const gb_route *route, uint64_t id,
                     gb_time time)
{
    follower *one = find_follower(primary, pull->copy.id);
    if (!gb_epoch_equal(pull->follows, primary->epoch) ||
        (!one && primary->count >= MOST_FOLLOWERS))
        return false;
    const char *refusal = pull->copy.id == primary->self.id ? "twin"
                          : one                             ? check_for_twin(one, pull, time)
                                                            : NULL;
    if (refusal) {
        gb_pull_refuse(primary->sender, route, id, refusal);
        return true;
    }
    one = one ? one : add_follower(primary, &pull->copy, time);
    if (pull->run != one->said.run)
        one->rival_ms = 0;
    if (pull->run != one->said.run || pull->number > one->said.number) {
        /* From an older snapshot it would replay what made it differ. */
        if (pull->unfit && !one->said.unfit)
            gb_store_ship_anew(primary->store);
        note_progress(primary, one, pull);
        one->said = *pull;
        one->said.base = (gb_node){0};
        one->heard_ms = time.awake_ms;
        if (pull->stamp && pull->stamp <= (uint64_t)time.now_ms)
            one->lease_ends_ms = (int64_t)pull->stamp + GB_LEASE_MS;
        if (pull->damaged)
            gb_store_ship_anew(primary->store);
    } else if (!pull->report) {
        gb_pull_refuse(primary->sender, route, id, "again");
        return true;
    }
    if (pull->report)
        return true;
    one->waits = true;
    one->route = *route;
    one->request_id = id;
    one->asked_ms = time.now_ms;
    if (pull->base.value)
        send_piece(primary, one, pull->base, time);
    return true;
}

/* Returns whether it has put anything. A base is older than the journal, so a copy may take one
 * only once it is out of the set. */
static bool offer_base(gb_primary *primary, follower *one, gb_node reply)
{
    gb_error err;
    if (is_awaited(primary, one))
        return false;
    const gb_status status = gb_shipment_open_base(one->shipment, reply, &one->place, &err);
    if (status == GB_OK)
        gb_log(GB_LOG_INFO, "sending a snapshot to the copy at %s", one->said.copy.endpoint.text);
    else if (status != GB_UNAVAILABLE)
        start_anew(primary, one, &err);
    one->loading = status == GB_OK;
    return one->loading;
}

static void ship_to(gb_primary *primary, follower *one, gb_time time)
{
    const bool has_journal = !one->needs_base && !gb_shipment_is_at_end(one->shipment, one->place);
    const bool is_due =
        time.now_ms - one->asked_ms >= GB_HEARTBEAT_MS || !one->said.stamp ||
        primary->sync_to > GB_MAX(one->told_sync_to, one->synced) ||
        (primary->resigned && !one->told_resigned && one->records == gb_store_end(primary->store));
    if (!has_journal && !is_due && !one->needs_base)
        return;
    GB_AUTO_MSG *reply = gb_msg_new();
    gb_error err;
    uint64_t next = one->place;
    if (has_journal &&
        gb_shipment_read_journal(one->shipment, &next, gb_root(reply), &err) != GB_OK) {
        start_anew(primary, one, &err);
        return;
    }
    if (has_journal && !gb_shipment_is_at_end(one->shipment, next))
        gb_put_bool(gb_root(reply), "more", true);
    const bool has_base = one->needs_base && offer_base(primary, one, gb_root(reply));
    if (one->waits && (has_journal || has_base || is_due))
        answer(primary, one, GB_MOVE(reply), time);
}

void gb_primary_ship(gb_primary *primary, uint64_t sync_to, gb_time time)
{
    primary->sync_to = GB_MAX(primary->sync_to, sync_to);
    uint64_t pinned = 0;
    for (follower *each = primary->followers; each < primary->followers + primary->count; each++) {
        if (each->waits)
            ship_to(primary, each, time);
        if (each->place && (!pinned || each->place < pinned))
            pinned = each->place;
    }
    gb_store_pin(primary->store, pinned);
}

gb_progress gb_progress_of(const gb_store *store)
{
    return (gb_progress){gb_store_end(store), gb_store_synced(store), gb_store_durable(store),
                         INT64_MAX};
}

gb_progress gb_primary_progress(const gb_primary *primary)
{
    gb_progress all = gb_progress_of(primary->store);
    if (primary->has_told_resigned)
        all.lease_ends_ms = 0;
    for (const follower *each = primary->followers; each < primary->followers + primary->count;
         each++) {
        if (!is_awaited(primary, each))
            continue;
        all.records = GB_MIN(all.records, each->records);
        all.synced = GB_MIN(all.synced, each->synced);
        all.durable = GB_MIN(all.durable, each->durable);
        all.lease_ends_ms = GB_MIN(all.lease_ends_ms, each->lease_ends_ms);
    }
    return all;
}

/* A slow disk counts against a follower only if the primary's own has done better. */
static const char *find_fault(const gb_primary *primary, follower *one, gb_time time)
{
    const bool lacks = one->records < gb_store_end(primary->store) ||
                       one->synced < GB_MIN(primary->sync_to, gb_store_synced(primary->store));
    one->lacking_ms = !lacks ? 0 : one->lacking_ms ? one->lacking_ms : time.awake_ms;
    if (time.awake_ms - one->heard_ms > GB_LEASE_MS)
        return "it is silent";
    if (one->lacking_ms && time.awake_ms - one->lacking_ms > GB_TAKEOVER_MS)
        return "it doesn't keep up";
    return one->fault;
}

/* Whether a follower outside the set has all that was acknowledged. Once it is near, the primary
 * waits for it too, so that nothing is acknowledged that it lacks beyond its last goal. */
static bool has_caught_up(gb_primary *primary, follower *one, gb_time time)
{
    if (one->goal_ms && one->synced < one->goal)
        return false;
    if (one->joining)
        return true;
    one->joining =
        one->goal_ms && time.awake_ms - one->goal_ms < NEAR_MS && one->lease_ends_ms > time.now_ms;
    one->goal = gb_store_end(primary->store);
    one->goal_ms = time.awake_ms;
    if (one->joining)
        primary->sync_to = one->goal;
    return false;
}

static void forget_the_silent(gb_primary *primary, gb_time time)
{
    for (size_t i = primary->count; i-- > 0;) {
        const follower *one = &primary->followers[i];
        if (!is_awaited(primary, one) &&
            time.awake_ms - one->heard_ms > (one->loading ? FORGET_LOADING_MS : FORGET_MS))
            remove_follower(primary, i);
    }
}

void gb_primary_choose_members(gb_primary *primary, size_t replicas, gb_group *wanted, gb_time time)
{
    forget_the_silent(primary, time);
    wanted->members[0] = primary->self;
    wanted->count = 1;
    size_t places_taken = 1;
    for (follower *each = primary->followers; each < primary->followers + primary->count; each++) {
        const char *fault = find_fault(primary, each, time);
        each->joining &= !fault && !is_member(primary, each);
        places_taken += is_awaited(primary, each) && !fault;
        if (fault || is_member(primary, each))
            each->goal_ms = 0;
        if (fault && is_member(primary, each))
            gb_log(GB_LOG_WARNING, "going on without the copy at %s: %s",
                   each->said.copy.endpoint.text, fault);
        if (!fault && is_member(primary, each))
            wanted->members[wanted->count++] = each->said.copy;
    }
    for (follower *each = primary->followers; each < primary->followers + primary->count; each++) {
        if (is_member(primary, each) || find_fault(primary, each, time) ||
            (!each->joining && places_taken >= GB_MIN(replicas, GB_MAX_COPIES)))
            continue;
        places_taken -= each->joining;
        /* A member that was to leave may have recovered, and taken the last place again. */
        each->joining &= wanted->count < GB_MAX_COPIES;
        if (wanted->count < GB_MAX_COPIES && has_caught_up(primary, each, time)) {
            gb_log(GB_LOG_INFO, "the copy at %s has caught up", each->said.copy.endpoint.text);
            wanted->members[wanted->count++] = each->said.copy;
        }
        places_taken += each->joining;
    }
}

void gb_primary_resign(gb_primary *primary)
{
    primary->resigned = true;
}

bool gb_primary_awaits_successor(const gb_primary *primary)
{
    for (const follower *each = primary->followers; each < primary->followers + primary->count;
         each++)
        if (is_member(primary, each) && !each->fault && !each->told_resigned)
            return true;
    return false;
}

void gb_primary_report(const gb_primary *primary, gb_node list, gb_time time)
{
    for (const follower *each = primary->followers; each < primary->followers + primary->count;
         each++) {
        const bool is_heard = time.awake_ms - each->heard_ms <= GB_TAKEOVER_MS;
        if (!is_heard && !each->loading && !is_member(primary, each))
            continue;
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "endpoint", each->said.copy.endpoint.text);
        gb_put_str(item, "role", "follower");
        gb_put_bool(item, "in_sync", is_member(primary, each));
        gb_put_u64(item, "lag", gb_store_end(primary->store) - each->records);
    }
}
