/* A shard's side of joining a cluster. It sends heartbeats, registers whenever the merger doesn't
 * know this run of it, and serves only requests that are meant for it. */
#include "services/shard/shard.h"

#include "common/system/cpu.h"
#include "common/system/log.h"

#include <inttypes.h>

enum { MERGER = 0, HEARTBEAT_MS = 500, SILENCE_MS = 2000 };

/* Keeps out a merger that it has not joined, and everyone else during a restore. */
static gb_status check_sender(const shard_state *shard, gb_node request, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t term = gb_opt_u64(&in, "term", 0, UINT64_MAX, 0);
    const uint64_t restore = gb_opt_u64(&in, "restore", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (restore && restore != shard->restoring)
        return gb_fail(err, GB_UNAVAILABLE, "this restore of shard %u is not under way", shard->id);
    if (gb_field_is_u64(request, "session", GB_MERGER_SESSION))
        return term == shard->terms.current
                   ? GB_OK
                   : gb_fail(err, GB_UNAVAILABLE, "shard %u has not joined this merger", shard->id);
    if (restore != shard->restoring && (gb_has(request, "object") || gb_has(request, "tables")))
        return gb_fail(err, GB_UNAVAILABLE, "shard %u is being restored", shard->id);
    return GB_OK;
}

/* The merger replaces a silent shard that holds nothing, and gives new objects to its successor.
 * So such a shard can say that it lacks an object only while it is in touch with the merger. */
static gb_status check_not_replaced(const shard_state *shard, const gb_call *call, gb_error *err)
{
    const gb_node request = call->request;
    if (shard->holdings.count || call->now_ms - shard->confirmed_ms < SILENCE_MS ||
        gb_field_is_true(request, "relayed") ||
        !(gb_has(request, "map_version") || gb_has(request, "tables")))
        return GB_OK;
    return gb_fail(err, GB_UNAVAILABLE, "shard %u holds nothing, and has lost touch with %s",
                   shard->id, shard->merger);
}

gb_status shard_check_addressee(void *state, gb_call *call, gb_error *err)
{
    const shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t cluster = gb_opt_u64(&in, "cluster", 1, UINT64_MAX, 0);
    const uint64_t id = gb_opt_u64(&in, "shard", 0, GB_MAX_SHARDS - 1, shard->id);
    GB_TRY(in.status);
    if (id != shard->id)
        return gb_fail(err, GB_STALE_MAP, "shard %u is at this address now", shard->id);
    if (gb_field_is_u64(call->request, "session", GB_MERGER_SESSION) &&
        !gb_field_is_true(call->request, "relayed"))
        return gb_fail(err, GB_INVALID_ARGUMENT, "that session is the merger's; use open_session");
    GB_TRY(check_sender(shard, call->request, err));
    if (!cluster && !gb_has(call->request, "object") && !gb_has(call->request, "tables"))
        return GB_OK;
    /* One that was replaced while it held nothing has lost nothing, and its clients will move on.
     */
    const bool replaced = shard->admitted && !shard->holdings.count;
    if (shard->rejection.code == GB_DATA_LOST)
        return gb_fail(err, replaced ? GB_UNAVAILABLE : GB_DATA_LOST, "%s", shard->rejection.text);
    if (!shard->cluster)
        return gb_fail(err, GB_UNAVAILABLE, "shard %u has no data, and has not yet reached %s",
                       shard->id, shard->merger);
    if (shard->gave_up_records)
        return gb_fail(err, GB_UNAVAILABLE, "shard %u has lost changes, and has not yet reached %s",
                       shard->id, shard->merger);
    if (cluster && cluster != shard->cluster)
        return gb_fail(err, GB_WRONG_CLUSTER, "shard %u at %s belongs to another cluster",
                       shard->id, gb_outbox_endpoint(shard->out));
    GB_TRY(check_not_replaced(shard, call, err));
    GB_TRY(shard_check_keeps_files(shard, call->request, err));
    return shard_check_unpaused(shard, call->request, err);
}

/* The term of the last command that it has applied. */
static uint64_t commander(const shard_state *shard)
{
    const shard_terms *terms = &shard->terms;
    return gb_outbox_last_command(shard->out) > terms->start ? terms->current : terms->commander;
}

gb_status shard_join(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t cluster = gb_need_u64(&in, "cluster", 1, UINT64_MAX);
    const uint64_t term = gb_opt_u64(&in, "term", 0, UINT64_MAX, 0);
    const uint64_t restoring = gb_opt_u64(&in, "restoring", 0, UINT64_MAX, 0);
    const uint64_t shards = gb_opt_u64(&in, "shards", 0, GB_MAX_SHARDS, 0);
    GB_TRY(in.status);
    if (cluster != shard->cluster)
        shard->move.switched = 0;
    shard->first_shards = shards;
    shard->cluster = cluster;
    shard->terms = (shard_terms){term, GB_MAX(term, shard->terms.highest),
                                 gb_outbox_last_command(shard->out), commander(shard)};
    shard->restoring = restoring;
    shard->gave_up_records = false;
    return GB_OK;
}

void shard_note_loss(void *state)
{
    ((shard_state *)state)->gave_up_records = true;
}

static void identify(shard_state *shard, gb_node map)
{
    gb_put_u64(map, "shard", shard->id);
    gb_put_u64(map, "boot", shard->boot);
    gb_put_u64(map, "last_command", gb_outbox_last_command(shard->out));
    gb_put_u64(map, "term", shard->terms.current);
    gb_put_u64(map, "restoring", shard->restoring);
}

/* The merger remembers the position, and so can tell if the shard ever starts with less. */
static gb_msg *heartbeat(shard_state *shard)
{
    gb_msg *request = gb_request_new("shard_heartbeat");
    identify(shard, gb_root(request));
    gb_put_u64(gb_root(request), "durable", gb_outbox_durable_position(shard->out));
    return request;
}

gb_msg *shard_goodbye(void *state)
{
    shard_state *shard = state;
    const bool in_contact = shard->admitted && !shard->warned_of_silence;
    return in_contact && gb_outbox_durable_position(shard->out) ? heartbeat(shard) : NULL;
}

static void ask(shard_state *shard, gb_msg *request, int64_t now_ms)
{
    shard->asked = ++shard->requests;
    shard->asked_ms = now_ms;
    gb_outbox_ask(shard->out, MERGER, shard->asked, request);
}

static void send_heartbeat(shard_state *shard, int64_t now_ms)
{
    gb_msg *request = heartbeat(shard);
    gb_put_bool(gb_root(request), "sync", false); /* a slow disk must not make a shard look away */
    shard_files_ask(&shard->files, gb_root(request));
    shard_ask_for_labels(shard, gb_root(request));
    if (shard->watched)
        shard_report_load(shard, gb_root(request), now_ms);
    ask(shard, request, now_ms);
}

void shard_introduce(shard_state *shard, gb_node root)
{
    identify(shard, root);
    gb_put_u64(root, "commander", commander(shard));
    gb_put_u64(root, "highest_term", shard->terms.highest);
    gb_put_u64(root, "switched", shard->move.switched);
    gb_put_u64(root, "cluster_shards",
               shard->move.switched ? shard->move.shards : shard->first_shards);
    gb_put_u64(root, "move", shard->move.id);
    gb_put_u64(root, "span", shard->move.id ? shard->move.span : 0);
    shard_files_ask(&shard->files, root);
    gb_put_str(root, "endpoint", gb_outbox_endpoint(shard->out));
    if (shard->advertise_loopback)
        gb_put_str(root, "loopback_endpoint", shard->advertise_loopback);
    gb_put_u64(root, "member_of", shard->cluster);
    gb_put_u64(root, "incarnation", shard->incarnation);
    gb_put_u64(root, "machine", gb_machine_id());
    gb_put_u64(root, "machine_bytes", gb_memory_total());
    gb_put_bool(root, "behind", shard->behind || shard->gave_up_records);
    gb_put_u64(root, "resumed_at", shard->resumed_at);
    gb_put_copy(root, "functions", gb_psf_table_signatures(shard->functions));
    const gb_node objects = gb_put_list(root, "objects");
    for (size_t i = 0; i < shard->holdings.count; i++)
        gb_put_u64(objects, NULL, ((shard_holding *)shard->holdings.items[i])->object);
}

static void ask_to_register(shard_state *shard, int64_t now_ms)
{
    gb_msg *request = gb_request_new("register_shard");
    shard_introduce(shard, gb_root(request));
    gb_outbox_describe_copy(shard->out, gb_root(request));
    ask(shard, request, now_ms);
}

gb_status shard_start(void *state, const gb_start *start, gb_error *err)
{
    shard_state *shard = state;
    GB_TRY(shard_files_open(&shard->files, err));
    shard->resumed_at = start->position;
    shard->move.out.interrupted = shard->move.id && shard->holdings.count;
    shard->move.inherited = gb_outbox_last_command(shard->out);
    shard_end_eras(shard);
    gb_pages_enforce_limit(true);
    if (shard->max_memory && gb_pages_used() > shard->max_memory)
        gb_log(GB_LOG_WARNING,
               "the data takes %" PRIu64 " bytes, over --max-memory, and can't grow",
               gb_pages_used());
    gb_outbox_connect(shard->out, MERGER, shard->merger);
    ask_to_register(shard, start->now_ms);
    return GB_OK;
}

void shard_tick(void *state, int64_t now_ms)
{
    shard_state *shard = state;
    shard_expire_reservations(shard, now_ms);
    shard_expire_rounds(shard, now_ms);
    shard_expire_tracking(shard, now_ms);
    shard_check_drift(shard, now_ms);
    shard_tick_move(shard, now_ms);
    hold_tick(&shard->hold, now_ms);
    gb_state_views_tick(&shard->exports, now_ms);
    if (!shard->asked && now_ms - shard->asked_ms >= HEARTBEAT_MS)
        send_heartbeat(shard, now_ms);
    if (shard->asked && now_ms - shard->asked_ms >= SILENCE_MS && !shard->warned_of_silence) {
        gb_log(GB_LOG_WARNING, "waiting for the merger at %s", shard->merger);
        shard->warned_of_silence = true;
    }
}

static void take_rejection(shard_state *shard, gb_error *why)
{
    /* A shard that has served keeps doing so: it may be the merger that has the wrong data. */
    const bool misconfigured = why->code != GB_DATA_LOST && !shard->admitted;
    if (misconfigured || why->code == GB_ALREADY_EXISTS) {
        gb_explain(why, "%s refuses this shard", shard->merger);
        gb_outbox_abandon(shard->out, why);
    } else if (strcmp(why->text, shard->rejection.text) != 0) {
        gb_log(GB_LOG_ERROR, "%s", why->text);
    }
    shard->rejection = *why;
}

/* To a heartbeat or a registration. */
typedef struct {
    uint64_t cluster; /* if it has accepted a registration */
    uint64_t acked_command, term, restoring, shards;
    bool known, watched, spare;
} merger_reply;

static void take_admission(shard_state *shard, const merger_reply *heard)
{
    gb_log(GB_LOG_INFO, "joined the merger at %s as %s", shard->merger,
           gb_outbox_endpoint(shard->out));
    shard->admitted = true;
    shard->behind = false;
    shard->rejection = (gb_error){0};
    if (heard->cluster != shard->cluster || shard->gave_up_records ||
        heard->term != shard->terms.current || heard->restoring != shard->restoring ||
        (heard->shards && !shard->first_shards)) {
        gb_msg *join = gb_request_new("join");
        gb_put_u64(gb_root(join), "cluster", heard->cluster);
        gb_put_u64(gb_root(join), "term", heard->term);
        gb_put_u64(gb_root(join), "restoring", heard->restoring);
        gb_put_u64(gb_root(join), "shards", heard->shards);
        gb_outbox_submit(shard->out, join);
    }
}

static const gb_member reply_schema[] = {GB_OPTIONAL(merger_reply, cluster),
                                         GB_OPTIONAL(merger_reply, acked_command),
                                         GB_OPTIONAL(merger_reply, term),
                                         GB_OPTIONAL(merger_reply, restoring),
                                         GB_OPTIONAL(merger_reply, known),
                                         GB_OPTIONAL(merger_reply, watched),
                                         GB_OPTIONAL(merger_reply, spare),
                                         GB_OPTIONAL(merger_reply, shards),
                                         {0}};

void shard_hear_merger(void *state, uint32_t peer, uint64_t tag, gb_msg *reply, int64_t now_ms)
{
    shard_state *shard = state;
    if (peer != MERGER) {
        shard_hear_shard(shard, peer, tag, reply, now_ms);
        return;
    }
    shard->asked = 0;
    shard->warned_of_silence = false;
    merger_reply heard = {0};
    gb_error why;
    const bool refused = gb_reply_status(reply, &why) != GB_OK ||
                         gb_decode(gb_root(reply), reply_schema, &heard, &why) != GB_OK;
    shard->watched = heard.watched;
    if (heard.known || heard.cluster)
        shard->confirmed_ms = shard->asked_ms;
    if (heard.spare && heard.cluster)
        gb_log(GB_LOG_INFO, "waiting as a spare for 'gradbus reshard %u' or more", shard->id + 1);
    shard->move.spare = heard.spare;
    shard_files_hear(&shard->files, gb_root(reply));
    if (gb_has(gb_root(reply), "replicas") || (refused && why.code == GB_UNSUPPORTED))
        gb_outbox_replicate(shard->out);
    if (refused && why.code == GB_UNSUPPORTED)
        return;
    if (refused) {
        take_rejection(shard, &why);
    } else if (heard.acked_command > gb_outbox_last_command(shard->out)) {
        /* Only the shard can tell: what it has told the merger of itself may be out of date. */
        shard->behind = true;
        ask_to_register(shard, now_ms);
    } else if (heard.cluster) {
        take_admission(shard, &heard);
    } else if (!heard.known) {
        ask_to_register(shard, now_ms);
    }
}
