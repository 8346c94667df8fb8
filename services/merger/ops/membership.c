#include "services/merger/ops/membership.h"

#include "common/system/log.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/ops/files.h"
#include "services/merger/ops/groups.h"
#include "services/merger/ops/readmit.h"
#include "services/merger/ops/rebuild.h"
#include "services/merger/ops/shard_restore.h"

enum {
    /* Longer than a heartbeat's period, so that a shard that is alive gets to say so. */
    DUPLICATE_WAIT_MS = 1200,
    /* One may be the last of a process that has ended, however late it is read. */
    HEARTBEATS_OF_LIVING = 2,
};

/* The registration that was accepted last, sent again because its reply was lost. */
static bool is_repeat(const shard_registration *known, const shard_registration *sent)
{
    return sent->boot == known->boot && sent->last_command == known->last_command &&
           sent->behind == known->behind && sent->member_of == known->member_of;
}

/* Writes that go straight to a shard are no commands, so only its journal's length shows them. */
static bool has_gone_back(const shard_record *record, const shard_registration *sent)
{
    return sent->boot != record->registration.boot && sent->resumed_at < record->durable;
}

/* Whether the shard and the merger disagree on what has happened, and so need a new start. */
static gb_status check_history(const merger_state *merger, uint32_t shard,
                               const shard_registration *sent, gb_error *err)
{
    const shard_record *record = &merger->shards[shard];
    if (is_repeat(&record->registration, sent))
        return GB_OK;
    /* A rebuilt catalog has objects on it, and it had none of them. */
    const bool was_empty =
        !record->registration.request && !sent->object_count && catalog_uses_shard(merger, shard);
    if (registration_is_foreign(sent, merger->cluster) && !was_empty)
        return gb_fail(err, GB_WRONG_CLUSTER,
                       "shard %u holds data of another cluster, or the merger has lost its own: "
                       "restart either with the right --data-dir, or run 'gradbus readmit %u' to "
                       "erase the shard",
                       shard, shard);
    const char *fault = NULL;
    if (was_empty ||
        (record->registration.request && sent->incarnation != record->registration.incarnation))
        fault = "came back without its data";
    else if (sent->behind || has_gone_back(record, sent))
        fault = "has lost changes that it had acknowledged";
    else if (sent->last_command > record->last_command)
        fault = "has changes that the merger has lost";
    if (!fault)
        return GB_OK;
    return gb_fail(
        err, GB_DATA_LOST,
        "shard %u %s: put the data back and restart, or run 'gradbus restore DIR --shard "
        "%u', or 'gradbus readmit %u' to go on with what is left",
        shard, fault, shard, shard);
}

/* A process at another address may be a second shard with the same id, even if it has the same
 * data, since its directory may have been copied. */
static gb_status check_no_duplicate(merger_state *merger, uint32_t shard,
                                    const shard_registration *sent, int64_t now_ms, gb_error *err)
{
    shard_record *record = &merger->shards[shard];
    const shard_registration *known = &record->registration;
    if (!record->seen_ms || sent->boot == known->boot ||
        strcmp(sent->endpoint, known->endpoint) == 0)
        return GB_OK;
    if (record->duplicate_boot != sent->boot) {
        record->duplicate_boot = sent->boot;
        record->heartbeats = 0;
    }
    if (now_ms - record->seen_ms > DUPLICATE_WAIT_MS)
        return GB_OK;
    if (record->heartbeats >= HEARTBEATS_OF_LIVING && shards_replicas(merger) == 1)
        return gb_fail(err, GB_ALREADY_EXISTS,
                       "shard %u is already running at %s, and the merger has no --replicas", shard,
                       known->endpoint);
    return gb_fail(err, GB_UNAVAILABLE, "shard %u may still be running at %s", shard,
                   known->endpoint);
}

gb_status admit_register_shard(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_AUTO(registration_release) shard_registration sent = {0};
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    GB_TRY(registration_read(call->request, &sent, err));
    GB_TRY(registration_check(&sent, err));
    shard_record *record = &merger->shards[shard];
    GB_TRY(groups_check_registration(merger, shard, &sent, call->now_ms, err));
    if (!record->copies || !record->copies->record.version) /* which says who the shard is */
        GB_TRY(check_no_duplicate(merger, shard, &sent, call->now_ms, err));
    const bool nothing_to_lose =
        sent.object_count == 0 && !catalog_uses_shard(merger, shard) &&
        !(sent.has_files && registration_is_foreign(&sent, merger->cluster));
    record->awaits_rebuild = false;
    if (record->readmitting || shard_restore_awaits(merger, shard, &sent))
        return GB_OK;
    record->awaits_rebuild = rebuild_check_shard(merger, shard, &sent, err) != GB_OK;
    if (!record->awaits_rebuild &&
        (nothing_to_lose || check_history(merger, shard, &sent, err) == GB_OK))
        return GB_OK;
    if (strcmp(err->text, record->refusal.text) != 0)
        gb_log(err->code == GB_UNAVAILABLE ? GB_LOG_WARNING : GB_LOG_ERROR, "%s", err->text);
    record->refusal = *err;
    registration_move(&record->refused, &sent);
    return err->code;
}

/* Takes the shard as it is now, and drops whatever only one side still knows. */
static void start_anew(merger_state *merger, uint32_t shard, const shard_registration *sent)
{
    gb_error why;
    gb_error_set(&why, GB_DATA_LOST, "shard %u lost its data before it answered", shard);
    readmit_record(merger, shard, sent);
    relays_fail_shard(merger, shard, &why);
    merger->shards[shard].last_command = sent->last_command;
    merger->shards[shard].durable = 0;
    if (shard < move_span(merger))
        move_undo(merger, NULL);
    catalog_reconcile(merger, shard, sent);
}

static void instruct(const merger_state *merger, uint32_t shard, gb_node reply)
{
    gb_put_u64(reply, "acked_command", relays_acked(merger, shard));
    gb_put_bool(reply, "spare", shard >= merger->shard_count);
    if (shards_replicas(merger) > 1)
        gb_put_u64(reply, "replicas", shards_replicas(merger));
}

gb_status op_register_shard(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_AUTO(registration_release) shard_registration sent = {0};
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    GB_TRY(registration_read(call->request, &sent, err));
    shard_record *record = &merger->shards[shard];
    const bool has_lost_data = check_history(merger, shard, &sent, err) != GB_OK;
    if (has_lost_data)
        start_anew(merger, shard, &sent);
    else if (record->readmitting)
        readmit_record(merger, shard, NULL);
    registration_move(&record->registration, &sent);
    registration_release(&record->refused);
    record->joining = record->readmitting;
    record->readmitting = false;
    shard_restore_take(record, has_lost_data);
    record->longest_silence_ms = 0;
    record->refusal = (gb_error){0};
    record->seen_ms = gb_outbox_is_live(merger->out) ? call->now_ms : 0;
    const char *endpoint = record->registration.endpoint;
    gb_outbox_connect(merger->out, shard, endpoint);
    if (gb_outbox_is_live(merger->out))
        gb_log(GB_LOG_INFO, "shard %u is at %s", shard, endpoint);

    gb_msg *event = event_new("shard");
    gb_put_u64(gb_root(event), "shard", shard);
    gb_put_str(gb_root(event), "endpoint", endpoint);
    events_publish(merger, event);
    gb_put_u64(call->reply, "cluster", merger->cluster);
    gb_put_u64(call->reply, "term", merger->term);
    gb_put_u64(call->reply, "shards", merger->shard_count);
    gb_put_u64(call->reply, "restoring", record->restoring);
    instruct(merger, shard, call->reply);
    return GB_OK;
}

/* The record waits for the disk only if the heartbeat does, as a shard's last one does. */
static void note_durable(merger_state *merger, shard_record *record, gb_node heartbeat)
{
    gb_msg *request = gb_request_new("shard_synced");
    relay_copy_fields(gb_root(request), heartbeat, FIELDS("shard", "boot", "durable", "sync"));
    gb_outbox_submit(merger->out, request);
    record->noting_durable = true;
}

gb_status op_shard_synced(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t boot = gb_need_u64(&in, "boot", 1, UINT64_MAX);
    const uint64_t durable = gb_need_u64(&in, "durable", 0, UINT64_MAX);
    GB_TRY(in.status);
    shard_record *record = &merger->shards[shard];
    record->noting_durable = false;
    if (boot == record->registration.boot)
        record->durable = durable;
    return GB_OK;
}

gb_status op_shard_heartbeat(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    uint32_t shard;
    GB_TRY(shards_read_id(merger, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t boot = gb_need_u64(&in, "boot", 1, UINT64_MAX);
    const uint64_t last_command = gb_need_u64(&in, "last_command", 0, UINT64_MAX);
    const uint64_t durable = gb_opt_u64(&in, "durable", 0, UINT64_MAX, 0);
    const uint64_t term = gb_opt_u64(&in, "term", 0, UINT64_MAX, 0);
    const uint64_t restoring = gb_opt_u64(&in, "restoring", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    shard_record *record = &merger->shards[shard];
    const bool known = boot == record->registration.boot && record->refusal.code == GB_OK &&
                       last_command <= record->last_command && term == merger->term &&
                       restoring == record->restoring && !record->restore_wanted &&
                       !merger->rebuilding;
    gb_put_bool(call->reply, "known", known);
    if (!known)
        return GB_OK;
    GB_TRY(files_answer(merger, call->request, call->reply, err));
    labels_hear(merger, shard, call->request);
    record->joining = false;
    record->heartbeats++;
    if (durable > record->durable && !record->noting_durable)
        note_durable(merger, record, call->request);
    if (record->seen_ms)
        record->longest_silence_ms =
            GB_MAX(record->longest_silence_ms, call->now_ms - record->seen_ms);
    record->seen_ms = call->now_ms;
    if (merger->watched) {
        load_hear(&record->load, call);
        load_hear_slices(&record->slices, &record->slice_count, call);
    }
    instruct(merger, shard, call->reply);
    return GB_OK;
}

gb_status op_shard_answered(void *state, gb_call *call, gb_error *err)
{
    uint32_t shard;
    GB_TRY(shards_read_id(state, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t tag = gb_need_u64(&in, "tag", 0, UINT64_MAX);
    const gb_node reply = gb_need_map(&in, "reply");
    GB_TRY(in.status);
    relay_take_reply(state, shard, tag, reply);
    return GB_OK;
}
