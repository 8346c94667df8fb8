#include "services/merger/ops/groups.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/ops/rebuild.h"

enum {
    ORPHANED_MS = 3000,
    ORPHANED_ASKS = 8,
    /* For running copies to find a merger that has lost its data, before an empty one does. */
    FIRST_LOOK_MS = 1000,
};

static shard_copies *copies_of(shard_record *record)
{
    if (!record->copies)
        record->copies = gb_alloc(1, sizeof *record->copies);
    return record->copies;
}

static bool is_fit(const shard_record *record, const copy_sighting *copy)
{
    const gb_group *group = &record->copies->record;
    return gb_group_member(group, copy->standing.id) &&
           (copy->standing.leads ||
            copy->standing.records >= GB_MAX(group->floor, record->durable));
}

/* Before there is a record, the run that has registered is the one that has the data. */
static bool is_founder(const shard_record *record, gb_node request)
{
    return !record->copies->record.version && record->registration.request &&
           gb_field_is_u64(gb_field(request, "registration"), "boot", record->registration.boot);
}

/* Whether no copy that has all the data has been seen for a while. */
static bool note_orphaned(shard_record *record, gb_node request, int64_t now_ms)
{
    shard_copies *copies = record->copies;
    bool has_heir = is_founder(record, request) ||
                    (record->seen_ms && now_ms - record->seen_ms <= COPY_AWAY_MS);
    for (size_t i = 0; i < GB_COUNT(copies->seen); i++)
        has_heir |= copies_is_present(&copies->seen[i], now_ms) && is_fit(record, &copies->seen[i]);
    if (has_heir || !copies->orphaned_asks)
        copies->orphaned_ms = now_ms;
    copies->orphaned_asks = has_heir ? 0 : GB_MIN(copies->orphaned_asks + 1, ORPHANED_ASKS);
    return copies->orphaned_asks == ORPHANED_ASKS && now_ms - copies->orphaned_ms >= ORPHANED_MS;
}

static bool is_better(const copy_sighting *one, const copy_sighting *other, uint64_t group)
{
    if (one->blank != other->blank)
        return other->blank;
    if (group && (one->group == group) != (other->group == group))
        return one->group == group;
    return gb_standing_is_ahead(&one->standing, &other->standing) ||
           (!gb_standing_is_ahead(&other->standing, &one->standing) &&
            one->standing.id < other->standing.id);
}

static bool is_best(const shard_copies *copies, const copy_sighting *copy, int64_t now_ms)
{
    for (size_t i = 0; i < GB_COUNT(copies->seen); i++)
        if (copies_is_present(&copies->seen[i], now_ms) &&
            is_better(&copies->seen[i], copy, copies->record.epoch.group))
            return false;
    return true;
}

/* A merger that has lost its data knows how many copies there are only from its flag. */
static bool are_all_present(const merger_state *merger, const shard_copies *copies, int64_t now_ms)
{
    size_t count = 0;
    for (size_t i = 0; i < GB_COUNT(copies->seen); i++)
        count += copies_is_present(&copies->seen[i], now_ms);
    return (merger->replicas_flag || merger->replicas) && count >= shards_replicas(merger);
}

/* Of that group, or with 0 of any. */
static bool has_copy_with_data(const shard_copies *copies, uint64_t group, int64_t now_ms)
{
    for (size_t i = 0; copies && i < GB_COUNT(copies->seen); i++) {
        const copy_sighting *copy = &copies->seen[i];
        if (copies_is_present(copy, now_ms) && !copy->blank && (!group || copy->group == group))
            return true;
    }
    return false;
}

static bool is_taken(const shard_copies *copies, const char *endpoint, int64_t now_ms)
{
    for (size_t i = 0; i < GB_COUNT(copies->seen); i++)
        if (copies_is_present(&copies->seen[i], now_ms) &&
            strcmp(copies->seen[i].endpoint.text, endpoint) == 0)
            return true;
    return false;
}

/* The data is lost if unfit copies are running in the place of all that had it. */
static void refuse_orphan(shard_record *record, uint32_t shard, const copy_sighting *best,
                          bool stranger, shard_registration *sent, int64_t now_ms)
{
    const gb_group *group = &record->copies->record;
    const char *awaited = NULL;
    for (size_t i = 0; i < GB_MAX(group->count, 1); i++) {
        const char *endpoint =
            group->count ? group->members[i].endpoint.text : record->registration.endpoint;
        if (!awaited && !is_taken(record->copies, endpoint, now_ms))
            awaited = endpoint;
    }
    gb_error why;
    gb_error_set(&why, awaited ? GB_UNAVAILABLE : GB_DATA_LOST,
                 "no running copy of shard %u has all its data: %s%s, or run 'gradbus readmit %u' "
                 "to go on with the %s one at %s",
                 shard, awaited ? "start the one at " : "put the data back and restart",
                 awaited ? awaited : "", shard, best->blank ? "empty" : "outdated",
                 best->endpoint.text);
    if (stranger)
        gb_error_set(&why, GB_WRONG_CLUSTER,
                     "shard %u at %s holds data of another cluster: restart it or the merger with "
                     "the right --data-dir, or run 'gradbus readmit %u' to erase the shard",
                     shard, best->endpoint.text, shard);
    if (strcmp(why.text, record->refusal.text) != 0)
        gb_log(GB_LOG_ERROR, "%s", why.text);
    record->refusal = why;
    registration_move(&record->refused, sent);
}

/* Whether the copy has data of another cluster, which this merger won't adopt. */
static bool is_stranger(const merger_state *merger, const copy_sighting *copy, gb_node request)
{
    return !copy->blank && !rebuild_is_blank(merger) &&
           !gb_field_is_u64(request, "member_of", merger->cluster);
}

/* Whether empty copies began the recorded group at a merger that had lost its data, only because
 * this one, which has the shard's data, came later. */
static bool is_record_void(const merger_state *merger, const shard_record *record,
                           const copy_sighting *copy, int64_t now_ms)
{
    const uint64_t group = record->copies->record.epoch.group;
    return group && !copy->blank && copy->group && copy->group != group &&
           (rebuild_is_blank(merger) || !record->registration.request) &&
           !has_copy_with_data(record->copies, group, now_ms);
}

/* Whether the copy was replaced while no object was on the shard, and so holds only such as were
 * dropped or moved away. One that has had more commands than this merger knows of is left alone. */
static bool is_obsolete(const merger_state *merger, const shard_record *record,
                        const copy_sighting *copy, gb_node request)
{
    gb_reader in = gb_read(request, &(gb_error){0});
    return record->fresh_group && record->fresh_group == record->copies->record.epoch.group &&
           copy->group != record->fresh_group &&
           gb_field_is_u64(request, "member_of", merger->cluster) &&
           gb_opt_u64(&in, "last_command", 0, UINT64_MAX, UINT64_MAX) <= record->replaced_command;
}

/* Puts what the registry (common/replication/registry.h) needs besides the record. Without `lead`,
 * the copy is to go by its own rules. */
static gb_status judge(merger_state *merger, uint32_t shard, const copy_sighting *copy,
                       gb_call *call, gb_error *err)
{
    shard_record *record = &merger->shards[shard];
    const shard_registration *known = &record->registration;
    const bool stranger = is_stranger(merger, copy, call->request);
    const bool is_void = !stranger && is_record_void(merger, record, copy, call->now_ms);
    const bool has_record = record->copies->record.version && !is_void;
    const bool best = is_best(record->copies, copy, call->now_ms);
    const bool orphaned = note_orphaned(record, call->request, call->now_ms) && !is_void &&
                          (has_record || known->request || stranger);
    if (stranger && !shards_is_joining(merger, shard)) {
        if (group_changes(merger, call->request))
            return gb_fail(err, GB_WRONG_CLUSTER, "it holds data of another cluster");
        gb_put_bool(call->reply, "stranger", true);
    }
    gb_put_bool(call->reply, "void", is_void);
    if (is_obsolete(merger, record, copy, call->request))
        gb_put_bool(call->reply, "obsolete", true);
    if (!gb_has(call->request, "registration"))
        return GB_OK;
    GB_AUTO(registration_release) shard_registration sent = {0};
    GB_TRY(registration_read(gb_field(call->request, "registration"), &sent, err));
    const bool has_the_data = !known->request || sent.incarnation == known->incarnation || is_void;
    if (!has_record && !copy->standing.epoch)
        gb_put_bool(call->reply, "lead", sent.boot == known->boot);
    else if (!has_record && !(best && has_the_data))
        gb_put_bool(call->reply, "lead", false);
    else if (!has_record)
        gb_put_bool(call->reply, "best", are_all_present(merger, record->copies, call->now_ms));
    if (!orphaned || !best)
        return GB_OK;
    if (shards_is_joining(merger, shard) || (copy->blank && !catalog_uses_shard(merger, shard)))
        gb_put_bool(call->reply, "lead", true);
    else
        refuse_orphan(record, shard, copy, stranger, &sent, call->now_ms);
    return GB_OK;
}

gb_status admit_group(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    const copy_sighting *copy;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    GB_TRY(copies_hear(copies_of(&merger->shards[shard]), call->request, call->now_ms, &copy, err));
    return judge(merger, shard, copy, call, err);
}

bool group_changes(void *state, gb_node request)
{
    (void)state;
    return gb_has(request, "proposed");
}

gb_status op_group(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    gb_group proposed;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    GB_TRY(gb_group_read(gb_field(call->request, "proposed"), &proposed, err));
    shard_record *record = &merger->shards[shard];
    gb_group *group = &copies_of(record)->record;
    if (proposed.version > group->version &&
        gb_field_is_u64(call->request, "expected", group->version))
        *group = proposed;
    if (group->version)
        gb_group_write(group, gb_put_map(call->reply, "record"));
    gb_put_u64(call->reply, "replicas", shards_replicas(merger));
    gb_put_u64(call->reply, "floor", record->durable);
    return GB_OK;
}

void groups_start(merger_state *merger, int64_t now_ms)
{
    merger->started_ms = now_ms;
    if (shards_replicas(merger) == GB_MAX(merger->replicas, 1))
        return;
    gb_msg *request = gb_request_new("set_replicas");
    gb_put_u64(gb_root(request), "replicas", shards_replicas(merger));
    gb_outbox_submit(merger->out, request);
}

gb_status op_set_replicas(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t replicas = gb_need_u64(&in, "replicas", 1, GB_MAX_COPIES);
    if (in.status == GB_OK)
        ((merger_state *)state)->replicas = replicas;
    return in.status;
}

static gb_status check_against_record(const gb_group *group, uint32_t shard, gb_node request,
                                      bool is_foreign, gb_error *err)
{
    if (!gb_field_is_u64(request, "group", group->epoch.group))
        return gb_fail(err, is_foreign ? GB_WRONG_CLUSTER : GB_DATA_LOST,
                       "the copy of shard %u at %s has taken this one's place, with other data",
                       shard, group->members[0].endpoint.text);
    if (!gb_field_is_u64(request, "epoch", group->epoch.number))
        return gb_fail(err, GB_UNAVAILABLE, "the primary of shard %u is at %s", shard,
                       group->members[0].endpoint.text);
    return GB_OK;
}

/* A directory that was copied from a lone shard's can't be told from that one, to which connected
 * clients go on writing. So the group must begin at the known endpoint, if anything is there. */
static bool may_be_clone(const merger_state *merger, const shard_record *record,
                         const shard_registration *sent, int64_t now_ms)
{
    const shard_registration *known = &record->registration;
    return shards_replicas(merger) > 1 && known->request &&
           sent->incarnation == known->incarnation &&
           strcmp(sent->endpoint, known->endpoint) != 0 &&
           now_ms - GB_MAX(record->seen_ms, merger->started_ms) <= COPY_AWAY_MS;
}

gb_status groups_check_registration(const merger_state *merger, uint32_t shard,
                                    const shard_registration *sent, int64_t now_ms, gb_error *err)
{
    const shard_record *record = &merger->shards[shard];
    const gb_node request = gb_root(sent->request);
    const bool has_record = record->copies && record->copies->record.version;
    if (gb_has(request, "epoch") && !gb_field_is_u64(request, "epoch", 0))
        return has_record
                   ? check_against_record(&record->copies->record, shard, request,
                                          registration_is_foreign(sent, merger->cluster), err)
                   : GB_OK;
    const bool is_empty_copy = shards_replicas(merger) > 1 && !sent->member_of;
    const bool has_other = record->registration.request
                               ? record->registration.incarnation != sent->incarnation
                               : has_copy_with_data(record->copies, 0, now_ms);
    if (has_record || (is_empty_copy && has_other))
        return gb_fail(err, GB_UNSUPPORTED, "shard %u has copies, and this is not their primary",
                       shard);
    if (is_empty_copy && now_ms - merger->started_ms < FIRST_LOOK_MS)
        return gb_fail(err, GB_UNAVAILABLE, "the merger is waiting for copies that have data");
    if (may_be_clone(merger, record, sent, now_ms))
        return gb_fail(err, GB_UNAVAILABLE, "shard %u may still be running at %s", shard,
                       record->registration.endpoint);
    return GB_OK;
}
