#include "services/merger/mechanisms/removals.h"

#include "protocol/job_files.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relays.h"

enum {
    MOST_RECORDS = 2 * GB_MAX_SHARDS,
    MOST_RECORD_BYTES = 64 << 20,
    /* A shard that is left running goes on opening sessions, though it applies nothing in them. */
    LATER_SESSIONS = 1 << 20,
};

static bool awaits_record(const merger_state *merger, uint32_t shard)
{
    const cluster_move *move = &merger->move;
    if (move->phase != MOVE_CLEARING || shard < merger->shard_count || shard >= move->from)
        return false;
    for (size_t i = 0; i < merger->removals.count; i++) {
        const gb_node record = gb_root(merger->removals.items[i]);
        if (gb_field_is_u64(record, "removed", shard) &&
            gb_field_is_u64(record, "move", move->number))
            return false;
    }
    return true;
}

/* A read, which the work waits for. Nothing of it is saved, and all of it can be done again. */
static relay *new_step(merger_state *merger, const relay_kind *kind, uint32_t shard)
{
    const gb_layout spread = move_spread(merger, shard + 1);
    relay *step = relay_new(merger, kind, &spread, NULL, false);
    step->started_ms = merger->ticked_ms;
    relay_add_leg(step, shard, kind->name);
    merger->move.watch.handover.busy = true;
    return step;
}

/* After a failure, the next call of removals_advance takes the work up again. */
static bool end_step(const relay *done)
{
    handover *work = &done->merger->move.watch.handover;
    work->busy = false;
    work->problem.code = GB_OK;
    return relay_status(done, &work->problem) == GB_OK && awaits_record(done->merger, work->shard);
}

static gb_status finish_sync(const relay *done, gb_node reply, gb_error *err)
{
    (void)reply, (void)err;
    if (end_step(done) && gb_field_is_true(gb_root(done->legs[0].reply), "synced"))
        done->merger->move.watch.handover.unsynced = false;
    return GB_OK;
}

static void go_past(merger_state *merger, gb_node block)
{
    handover *work = &merger->move.watch.handover;
    work->files = gb_field_u64(block, "files");
    work->next = gb_field_u64(block, "next");
    work->unsynced = gb_field_is_true(block, "ends_set");
    removals_advance(merger);
}

static gb_status finish_put(const relay *done, gb_node reply, gb_error *err)
{
    (void)reply, (void)err;
    if (end_step(done))
        go_past(done->merger, gb_root(done->legs[0].request));
    return GB_OK;
}

static gb_status finish_hand_over(const relay *done, gb_node reply, gb_error *err)
{
    (void)reply, (void)err;
    static const relay_kind put = {"put_block", finish_put};
    merger_state *merger = done->merger;
    handover *work = &merger->move.watch.handover;
    const gb_node answer = gb_root(done->legs[0].reply);
    if (!end_step(done))
        return GB_OK;
    const gb_node block = gb_field(answer, "block");
    if (!block.value) {
        gb_msg *request = gb_request_new("note_removal");
        gb_put_u64(gb_root(request), "removed", work->shard);
        gb_put_u64(gb_root(request), "move", merger->move.number);
        gb_put_copy(gb_root(request), "sessions", gb_field(answer, "sessions"));
        gb_outbox_submit(merger->out, request);
    } else if (gb_has(block, "data")) {
        relay *step = new_step(merger, &put, gb_heir_of(work->shard, merger->shard_count));
        gb_put_fields(gb_root(step->legs[0].request), block);
        relays_start(step);
    } else {
        go_past(merger, block);
    }
    return GB_OK;
}

bool removals_advance(merger_state *merger)
{
    static const relay_kind sync = {"sync_blocks", finish_sync};
    static const relay_kind hand_over = {"hand_over", finish_hand_over};
    handover *work = &merger->move.watch.handover;
    uint32_t shard = merger->shard_count;
    while (shard < merger->move.from && !awaits_record(merger, shard))
        shard++;
    if (work->busy || shard >= merger->move.from)
        return !work->busy;
    if (work->shard != shard)
        *work = (handover){shard};
    relay *step = work->unsynced ? new_step(merger, &sync, gb_heir_of(shard, merger->shard_count))
                                 : new_step(merger, &hand_over, shard);
    gb_put_u64(gb_root(step->legs[0].request), "files", work->files);
    gb_put_u64(gb_root(step->legs[0].request), "next", work->next);
    relays_start(step);
    return false;
}

static void keep_record(merger_state *merger, gb_node record)
{
    gb_list_append(&merger->removals, gb_msg_from(record));
    size_t bytes = 0;
    for (size_t i = merger->removals.count, newer = 0; i-- > 0; newer++) {
        bytes += gb_msg_payload_bytes(merger->removals.items[i]);
        /* Those of this move must stay, since they tell that it is done. */
        if (newer >= MOST_RECORDS ||
            (bytes > MOST_RECORD_BYTES && gb_field_u64(gb_root(merger->removals.items[i]), "move") <
                                              gb_field_u64(record, "move")))
            gb_msg_destroy_item(gb_list_remove_at(&merger->removals, i));
    }
}

gb_status op_note_removal(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint32_t shard = (uint32_t)gb_need_u64(&in, "removed", 0, GB_MAX_SHARDS - 1);
    if (in.status == GB_OK && gb_field_is_u64(in.map, "move", merger->move.number) &&
        awaits_record(merger, shard))
        keep_record(merger, in.map);
    return in.status;
}

/* `pairs` has a session and a number in turn. It adds the numbers to a list, or puts the last. */
static void put_numbers(gb_node sessions, const char *pairs, uint64_t session, gb_node to,
                        const char *key)
{
    gb_reader in = gb_read(sessions, &(gb_error){0});
    const gb_array array = gb_need_array(&in, pairs, GB_UINT64);
    const uint64_t *words = array.data;
    for (size_t i = 0; i + 1 < array.count; i += 2)
        if (words[i] == session)
            gb_put_u64(to, key, words[i + 1]);
}

gb_status op_removed_session(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint32_t shard = (uint32_t)gb_need_u64(&in, "removed", 0, GB_MAX_SHARDS - 1);
    const uint64_t session = gb_opt_u64(&in, "of", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    const bool settled = !awaits_record(merger, shard);
    gb_put_bool(call->reply, "removed", settled && shard >= merger->shard_count);
    for (size_t i = merger->removals.count; settled && session && i-- > 0;) {
        const gb_node record = gb_root(merger->removals.items[i]);
        const gb_node sessions = gb_field(record, "sessions");
        if (!gb_field_is_u64(record, "removed", shard) ||
            session < gb_field_u64(sessions, "first") ||
            session >= gb_field_u64(sessions, "next") + LATER_SESSIONS)
            continue;
        gb_put_bool(call->reply, "removed", true);
        gb_put_bool(call->reply, "replaced", shard < merger->shard_count);
        put_numbers(sessions, "last", session, call->reply, "last");
        put_numbers(sessions, "refused", session, gb_put_list(call->reply, "refused"), NULL);
        break;
    }
    return GB_OK;
}

void removals_save(const merger_state *merger, gb_node head)
{
    const gb_node records = merger->removals.count ? gb_put_list(head, "removals") : (gb_node){0};
    for (size_t i = 0; i < merger->removals.count; i++)
        gb_put_copy(records, NULL, gb_root(merger->removals.items[i]));
}

void removals_load(merger_state *merger, gb_node head)
{
    const gb_node records = gb_field(head, "removals");
    for (size_t i = 0; gb_is_list(records) && i < gb_length(records); i++)
        if (gb_is_map(gb_item(records, i)))
            gb_list_append(&merger->removals, gb_msg_from(gb_item(records, i)));
}
