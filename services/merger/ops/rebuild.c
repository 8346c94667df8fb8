#include "services/merger/ops/rebuild.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/mechanisms/survey.h"
#include "services/merger/ops/files.h"

#include <inttypes.h>
#include <stdlib.h>

/* Each term numbers objects, jobs and events from a multiple of this. Shards never hear of models,
 * so only a gap keeps their ids from being used again. */
#define TERM_NUMBERS UINT64_C(1000000000)

enum { SILENCE_MS = 10000, RETRY_MS = 1000 };

/* What the shards say of their number. */
typedef struct {
    uint64_t switched; /* the latest move that any of them has finished */
    uint32_t count;    /* since then; 0 if none knows */
    uint32_t span;     /* of a move that any is still in */
} cluster_size;

struct rebuild {
    gb_error obstacle;
    int64_t due_ms; /* when it is given up if it is under way, and else when it may begin */
    size_t awaited;
    uint64_t cluster;
    cluster_size size;
    uint64_t tags[GB_MAX_SHARDS]; /* of the pages that are asked for */
    shard_registration shards[GB_MAX_SHARDS];
    gb_list found;
};

bool rebuild_is_blank(const merger_state *merger)
{
    return !merger->last_object && !merger->last_job && !merger->term;
}

static bool is_waiting(const shard_record *record)
{
    return record->awaits_rebuild && record->refused.request;
}

static bool is_due(const merger_state *merger)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++)
        if (is_waiting(&merger->shards[shard]))
            return true;
    return false;
}

static bool has_missed_commands(const merger_state *merger, const shard_registration *known,
                                const shard_registration *sent)
{
    /* Another merger may have begun to undo the move, so this one must finish it on no shard. */
    if (merger->move.phase != MOVE_NONE && sent->highest_term > merger->term &&
        sent->highest_term > known->highest_term)
        return true;
    if (sent->commander == merger->term && known->request)
        return false;
    if (!known->request) /* the shard was away or empty during the rebuild */
        return sent->object_count && (merger->term || sent->commander);
    const bool is_as_left =
        sent->commander == known->commander && sent->last_command <= known->last_command;
    return !is_as_left && sent->highest_term >= merger->term;
}

gb_status rebuild_check_shard(const merger_state *merger, uint32_t shard,
                              const shard_registration *sent, gb_error *err)
{
    const bool needed =
        merger->rebuilding ||
        (registration_is_foreign(sent, merger->cluster)
             ? rebuild_is_blank(merger)
             : sent->member_of &&
                   has_missed_commands(merger, &merger->shards[shard].registration, sent));
    if (!needed || !sent->has_inventory)
        return GB_OK;
    const bool is_stuck = merger->rebuild && merger->rebuild->obstacle.code != GB_OK;
    return gb_fail(err, GB_UNAVAILABLE,
                   "shard %u has data that the merger doesn't know, so it is rebuilding its "
                   "catalog%s%s",
                   shard, is_stuck ? ", but " : "", is_stuck ? merger->rebuild->obstacle.text : "");
}

gb_status rebuild_check_request(const merger_state *merger, gb_node request, gb_error *err)
{
    if (!rebuild_is_blank(merger) && !merger->rebuilding)
        return GB_OK;
    static const char *const of_catalog[] = {"name", "object", "tables"};
    bool needs_catalog = gb_field_is_str(request, "op", "list");
    for (size_t i = 0; i < GB_COUNT(of_catalog); i++)
        needs_catalog |= gb_has(request, of_catalog[i]);
    const bool names_another =
        gb_has(request, "cluster") && !gb_field_is_u64(request, "cluster", merger->cluster);
    for (uint32_t shard = 0; shard < merger->shard_count; shard++) {
        const shard_record *record = &merger->shards[shard];
        if (is_waiting(record) && (needs_catalog || names_another))
            return gb_fail(err, GB_UNAVAILABLE, "%s", record->refusal.text);
    }
    for (uint32_t shard = 0; names_another && shard < merger->shard_count; shard++)
        if (!merger->shards[shard].registration.request)
            return gb_fail(err, GB_UNAVAILABLE,
                           "the merger has started without data, and waits for shard %u", shard);
    return GB_OK;
}

gb_status rebuild_check_session(const merger_state *merger, uint64_t session, gb_error *err)
{
    if (!merger->term || !gb_outbox_lacks_session(merger->out, session))
        return GB_OK;
    return gb_fail(err, GB_SESSION_EXPIRED,
                   "session %" PRIu64 " ended when the merger rebuilt its catalog", session);
}

static void stop(merger_state *merger)
{
    struct rebuild *rebuild = merger->rebuild;
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        if (rebuild->tags[shard])
            gb_outbox_withdraw(merger->out, shard, rebuild->tags[shard]);
        rebuild->tags[shard] = 0;
        registration_release(&rebuild->shards[shard]);
    }
    survey_release(&rebuild->found);
    rebuild->awaited = 0;
    rebuild->due_ms = merger->ticked_ms + RETRY_MS;
}

void rebuild_release(merger_state *merger)
{
    if (merger->rebuild) {
        memset(merger->rebuild->tags, 0, sizeof merger->rebuild->tags);
        stop(merger);
    }
    gb_free(&merger->rebuild);
}

static void ask(merger_state *merger, uint32_t shard, gb_node from)
{
    gb_msg *request = gb_request_new("inventory");
    gb_put_u64(gb_root(request), "shard", shard);
    gb_put_copy(gb_root(request), "from", from);
    gb_put_u64(gb_root(request), "switched", merger->rebuild->size.switched);
    merger->rebuild->tags[shard] = relay_read_tag(merger);
    merger->rebuild->due_ms = merger->ticked_ms + SILENCE_MS;
    gb_outbox_ask(merger->out, shard, merger->rebuild->tags[shard], request);
}

/* Returns whether the shard has told anything new. */
static bool learn_size(cluster_size *size, const shard_registration *from)
{
    const cluster_size before = *size;
    if (from->switched > size->switched || !size->count)
        size->count = from->cluster_shards;
    size->switched = GB_MAX(size->switched, from->switched);
    size->span = GB_MAX(size->span, from->span);
    return before.switched != size->switched || before.count != size->count ||
           before.span != size->span;
}

static uint32_t count_of(const merger_state *merger)
{
    return merger->rebuild->size.count ? merger->rebuild->size.count : merger->shard_count;
}

/* Those with data must agree on the cluster. */
static gb_status find_cluster(const merger_state *merger, uint64_t *cluster, gb_error *err)
{
    *cluster = rebuild_is_blank(merger) ? 0 : merger->cluster;
    uint64_t any = merger->cluster;
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        const shard_record *record = &merger->shards[shard];
        if (is_waiting(record) && record->refused.member_of)
            any = record->refused.member_of;
        if (!is_waiting(record) || !record->refused.object_count)
            continue;
        if (*cluster && *cluster != record->refused.member_of)
            return gb_fail(err, GB_WRONG_CLUSTER, "shard %u is of another cluster than the rest",
                           shard);
        *cluster = record->refused.member_of;
    }
    *cluster = *cluster ? *cluster : any;
    return GB_OK;
}

/* Every shard must be there, even a new one of a move, which alone may know that it has ended. */
static gb_status prepare(merger_state *merger, int64_t now_ms, gb_error *err)
{
    struct rebuild *rebuild = merger->rebuild;
    GB_TRY(find_cluster(merger, &rebuild->cluster, err));
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        const shard_record *record = &merger->shards[shard];
        if (is_waiting(record) && record->refused.member_of == rebuild->cluster)
            learn_size(&rebuild->size, &record->refused);
    }
    for (uint32_t shard = 0; shard < GB_MAX(count_of(merger), rebuild->size.span); shard++)
        if (merger->shards[shard].refusal.code == GB_OK && !merger->shards[shard].restoring)
            GB_TRY(shards_check_present(merger, shard, now_ms, err));
    return GB_OK;
}

void rebuild_tick(merger_state *merger, int64_t now_ms)
{
    if (!is_due(merger)) {
        if (merger->rebuild)
            stop(merger);
        gb_free(&merger->rebuild);
        return;
    }
    if (!merger->rebuild)
        merger->rebuild = gb_alloc(1, sizeof *merger->rebuild);
    struct rebuild *rebuild = merger->rebuild;
    if (now_ms < rebuild->due_ms)
        return;
    if (rebuild->awaited) {
        gb_error_set(&rebuild->obstacle, GB_UNAVAILABLE, "it can't reach every shard");
        stop(merger);
        return;
    }
    if (prepare(merger, now_ms, &rebuild->obstacle) != GB_OK)
        return;
    const uint32_t needed = GB_MAX(count_of(merger), rebuild->size.span);
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        const shard_record *record = &merger->shards[shard];
        if (is_waiting(record))
            gb_outbox_connect(merger->out, shard, record->refused.endpoint);
        else if (record->refusal.code != GB_OK || shard >= needed)
            continue;
        rebuild->awaited++;
        ask(merger, shard, (gb_node){0});
    }
}

/* Only shards that come straight from release 1.0.0 don't know their number. */
static gb_status check_shard_count(const merger_state *merger, gb_error *err)
{
    uint32_t count = count_of(merger);
    for (size_t i = 0; i < merger->rebuild->found.count; i++) {
        const gb_layout *layout = &((found_object *)merger->rebuild->found.items[i])->layout;
        for (uint32_t part = 0; part < layout->part_count; part++)
            count = GB_MAX(count, layout->shards[part] + 1);
    }
    if (count == count_of(merger))
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "the cluster has %u shards: start the merger empty, with --shards %u", count,
                   count);
}

/* For the shards that have yet to switch to new maps. */
static void put_steps(const struct rebuild *rebuild, gb_node list)
{
    for (size_t i = 0; rebuild->size.span && i < rebuild->found.count; i++) {
        const gb_node slice = gb_root(((found_object *)rebuild->found.items[i])->slice);
        if (gb_field_is_str(slice, "kind", "table"))
            relay_copy_fields(gb_put_map(list, NULL), slice,
                              FIELDS("object", "step", "lr", "max_keys"));
    }
}

static gb_msg *ending(const merger_state *merger, bool *trusted)
{
    const struct rebuild *rebuild = merger->rebuild;
    gb_msg *request = gb_request_new("end_rebuild");
    const gb_node shards = gb_put_list(gb_root(request), "shards");
    uint64_t term = merger->term, revision = 0;
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        const shard_registration *now = &rebuild->shards[shard];
        if (!now->request)
            continue;
        term = GB_MAX(term, now->highest_term);
        const bool was_member = now->member_of == rebuild->cluster;
        trusted[shard] = was_member && !now->restoring && !now->behind;
        const gb_node item = gb_put_map(shards, NULL);
        gb_put_u64(item, "shard", shard);
        if (was_member)
            gb_put_copy(item, "registration", gb_root(now->request));
    }
    for (size_t i = 0; i < rebuild->found.count; i++)
        revision = GB_MAX(revision, ((found_object *)rebuild->found.items[i])->revision);
    gb_put_u64(gb_root(request), "term", term + 1);
    gb_put_u64(gb_root(request), "revision", revision);
    gb_put_u64(gb_root(request), "count", count_of(merger));
    gb_put_u64(gb_root(request), "switched", rebuild->size.switched);
    put_steps(rebuild, gb_put_list(gb_root(request), "steps"));
    return request;
}

static void submit(merger_state *merger)
{
    bool trusted[GB_MAX_SHARDS] = {0};
    gb_msg *end = ending(merger, trusted);
    gb_msg *begin = gb_request_new("begin_rebuild");
    gb_put_u64(gb_root(begin), "member_of", merger->rebuild->cluster);
    gb_outbox_submit(merger->out, begin);
    gb_list entries = survey_conclude(merger, &merger->rebuild->found, trusted);
    for (size_t i = 0; i < entries.count; i++) {
        gb_msg *recall = gb_request_new("recall_object");
        gb_put_copy(gb_root(recall), "entry", gb_root(entries.items[i]));
        gb_outbox_submit(merger->out, recall);
    }
    gb_list_clear(&entries, gb_msg_destroy_item);
    gb_outbox_submit(merger->out, end);
}

static gb_status take_page(merger_state *merger, uint32_t shard, gb_msg *reply, gb_error *err)
{
    struct rebuild *rebuild = merger->rebuild;
    shard_registration *now = &rebuild->shards[shard];
    GB_TRY(gb_reply_status(reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    const gb_node registration = gb_need_map(&in, "registration");
    GB_TRY(in.status);
    registration_release(now);
    GB_TRY(registration_read(registration, now, err));
    GB_TRY(registration_check(now, err));
    if (now->object_count && now->member_of != rebuild->cluster)
        return gb_fail(err, GB_WRONG_CLUSTER, "it is of another cluster than the rest");
    if (now->member_of == rebuild->cluster && learn_size(&rebuild->size, now))
        return gb_fail(err, GB_UNAVAILABLE, "it has news of a move");
    return survey_add(&rebuild->found, shard, in.map, err);
}

bool rebuild_hear(merger_state *merger, uint32_t shard, uint64_t tag, gb_msg *reply)
{
    struct rebuild *rebuild = merger->rebuild;
    if (!rebuild || rebuild->tags[shard] != tag)
        return false;
    rebuild->tags[shard] = 0;
    if (take_page(merger, shard, reply, &rebuild->obstacle) != GB_OK) {
        gb_explain(&rebuild->obstacle, "shard %u", shard);
        stop(merger);
    } else if (gb_has(gb_root(reply), "next")) {
        ask(merger, shard, gb_field(gb_root(reply), "next"));
    } else if (--rebuild->awaited == 0) {
        if (check_shard_count(merger, &rebuild->obstacle) == GB_OK)
            submit(merger);
        stop(merger);
    }
    return true;
}

gb_status op_begin_rebuild(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t cluster = gb_need_u64(&in, "member_of", 1, UINT64_MAX);
    GB_TRY(in.status);
    merger->cluster = cluster;
    merger->rebuilding = true;
    catalog_forget_slices(merger);
    const gb_error why = {GB_DATA_LOST, "another merger has led the cluster since this was begun"};
    move_forget(merger, &why);
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++)
        relays_fail_shard(merger, shard, &why);
    return GB_OK;
}

gb_status op_recall_object(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const gb_node entry = gb_need_map(&in, "entry");
    in.map = entry;
    const uint64_t id = gb_need_u64(&in, "object", 1, UINT64_MAX);
    const char *name = gb_need_name(&in, "name");
    GB_TRY(in.status);
    GB_TRY(catalog_check_unused(merger, name, err));
    merger->last_object = GB_MAX(merger->last_object, id);
    return catalog_load_entry(merger, entry, NULL, err);
}

/* Without a registration, the shard has lost whatever the catalog has on it. */
static gb_status recall_shard(merger_state *merger, gb_node item, gb_error *err)
{
    uint32_t shard;
    GB_AUTO(registration_release) shard_registration now = {0};
    GB_TRY(shards_read_id(merger, item, &shard, err));
    if (gb_has(item, "registration")) {
        GB_TRY(registration_read(gb_field(item, "registration"), &now, err));
        /* They stay for a day, for the merger that has their jobs. */
        GB_TRY(files_load(merger, gb_root(now.request), err));
    }
    shard_record *record = &merger->shards[shard];
    record->last_command = now.last_command;
    record->restoring = now.restoring;
    record->durable = 0;
    record->seen_ms = 0;
    record->awaits_rebuild = false;
    record->refusal = (gb_error){0};
    now.behind = false; /* or it would pass for a registration that was accepted */
    if (now.request)
        gb_put_bool(gb_root(now.request), "behind", false);
    registration_move(&record->registration, &now);
    registration_release(&record->refused);
    return GB_OK;
}

/* A move is finished if any shard has switched in it, and otherwise undone. */
static void settle_move(merger_state *merger, gb_node item, uint64_t switched, gb_node steps)
{
    uint32_t shard;
    if (shards_read_id(merger, item, &shard, &(gb_error){0}) != GB_OK)
        return;
    const uint64_t move = merger->shards[shard].registration.move;
    if (move)
        move_settle(merger, shard, move, move == switched ? steps : (gb_node){0});
}

gb_status op_end_rebuild(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t term = gb_need_u64(&in, "term", 1, MOST_TERMS + 1);
    const uint64_t revision = gb_need_u64(&in, "revision", 0, INT64_MAX);
    const gb_node shards = gb_need_list(&in, "shards");
    const uint32_t count = (uint32_t)gb_need_u64(&in, "count", 1, GB_MAX_SHARDS);
    const uint64_t switched = gb_need_u64(&in, "switched", 0, UINT64_MAX);
    const gb_node steps = gb_need_list(&in, "steps");
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(shards); i++)
        GB_TRY(recall_shard(merger, gb_item(shards, i), err));
    const uint64_t first = term * TERM_NUMBERS;
    merger->term = term;
    merger->rebuilding = false;
    merger->shard_count = count;
    merger->move.attempt = GB_MAX(merger->move.attempt, first);
    merger->move.switches = GB_MAX(merger->move.switches, switched != 0);
    merger->last_object = GB_MAX(merger->last_object, first);
    merger->last_job = GB_MAX(merger->last_job, first);
    merger->last_seed = GB_MAX(merger->last_seed, first);
    merger->last_event = GB_MAX(GB_MAX(merger->last_event, revision), first);
    gb_list_clear(&merger->events, gb_msg_destroy_item); /* their numbers must have no gap */
    for (size_t i = 0; i < gb_length(shards); i++)
        settle_move(merger, gb_item(shards, i), switched, steps);
    if (gb_outbox_is_live(merger->out))
        gb_log(GB_LOG_WARNING,
               "rebuilt the catalog's matrices and tables from the shards, which keep no models or "
               "jobs. If this merger has the wrong --data-dir, restart it with the right one");
    return GB_OK;
}
