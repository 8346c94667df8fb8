#include "services/merger/mechanisms/relays.h"

#include "common/system/capacity.h"
#include "protocol/wire.h"
#include "services/merger/mechanisms/dry_run.h"
#include "services/merger/mechanisms/shards.h"

/* A shard that has only just gone may be back in this time. */
enum { READ_TIMEOUT_MS = 3000 };

enum { MOST_RELAYS = 4096, MOST_WAITING_COMMANDS = 1000, LARGE_READ_BYTES = 256 << 10 };

/* Room for the fields that a leg gains on its way: its numbers, its id, those of a dry run. */
enum { ENVELOPE_VALUES = 16, ENVELOPE_BYTES = 256 };

void relays_start(relay *pending)
{
    pending->merger->relayed_bytes += pending->bytes;
    if (!dry_run_hold(pending->merger, pending))
        relay_issue(pending->merger, pending);
}

static gb_status check_backlog(const merger_state *merger, size_t most_bytes, gb_error *err)
{
    if (relays_count(merger) >= MOST_RELAYS || merger->relayed_bytes >= most_bytes)
        return gb_fail(
            err, GB_UNAVAILABLE,
            "the shards have yet to answer %zu requests for %zu MiB; the limit is %d or %zu MiB",
            relays_count(merger), merger->relayed_bytes >> 20, MOST_RELAYS, most_bytes >> 20);
    return GB_OK;
}

/* A shard can't number a command that it can't read, so all later ones would wait for ever. */
gb_status relays_start_checked(relay *pending, gb_error *err)
{
    for (size_t i = 0; i < pending->leg_count; i++) {
        gb_extent extent = gb_msg_extent(pending->legs[i].request);
        extent.values += ENVELOPE_VALUES;
        extent.bytes += ENVELOPE_BYTES;
        pending->bytes += extent.bytes + extent.values * sizeof(msgpack_object);
        if (gb_extent_check(extent, err) != GB_OK) {
            gb_explain(err, "the request is too large to pass to shard %u", pending->legs[i].shard);
            relay_destroy(&pending);
            return GB_LIMIT_EXCEEDED;
        }
    }
    if (!pending->changes && pending->bytes >= LARGE_READ_BYTES &&
        check_backlog(pending->merger, gb_service_capacity()->relayed_bytes, err) != GB_OK) {
        relay_destroy(&pending);
        return GB_UNAVAILABLE;
    }
    pending->needs_dry_run =
        pending->changes && pending->layout.shape.sparse && pending->leg_count > 1;
    relays_start(pending);
    return GB_OK;
}

gb_status relays_admit(const merger_state *merger, const gb_layout *layout, int64_t now_ms,
                       gb_error *err)
{
    if (merger->move.phase == MOVE_PAUSED)
        return gb_fail(err, GB_UNAVAILABLE, "the shards are switching to new maps");
    for (uint32_t i = 0; i < (layout ? layout->part_count : merger->shard_count); i++) {
        const uint32_t shard = layout ? layout->shards[i] : i;
        GB_TRY(shards_check_present(merger, shard, now_ms, err));
        if (merger->shards[shard].last_command - relays_acked(merger, shard) >=
            MOST_WAITING_COMMANDS)
            return gb_fail(err, GB_UNAVAILABLE, "shard %u has %d commands to catch up on", shard,
                           MOST_WAITING_COMMANDS);
    }
    /* Large reads stop at half of this, so that a flood of them leaves room for all else. */
    return check_backlog(merger, 2 * gb_service_capacity()->relayed_bytes, err);
}

/* A slice that is lost is as good as dropped, and one that is left is erased as a stray. */
static void give_up_command(merger_state *merger, const relay_leg *leg, const gb_error *why)
{
    if (!gb_field_is_str(gb_root(leg->request), "op", "drop_slice")) {
        relay_fail_leg(merger, leg, why);
        return;
    }
    GB_AUTO_MSG *success = gb_msg_new();
    gb_outbox_withdraw(merger->out, leg->shard, leg->tag);
    relay_take_reply(merger, leg->shard, leg->tag, gb_root(success));
}

void relays_fail_shard(merger_state *merger, uint32_t shard, const gb_error *why)
{
    const shard_record *record = &merger->shards[shard];
    while (record->commands.count)
        give_up_command(merger, record->commands.items[0], why);
    while (record->reads.count)
        relay_fail_leg(merger, record->reads.items[0], why);
    dry_run_fail_shard(merger, shard, why);
}

void relays_hear_shard(void *state, uint32_t shard, uint64_t tag, gb_msg *reply, int64_t now_ms)
{
    (void)now_ms;
    merger_state *merger = state;
    if (!relay_is_command(tag)) {
        /* A read that was sent again may come after a switch of maps, which a change never does. */
        gb_error why;
        const bool overtaken = gb_reply_status(reply, &why) == GB_MOVED;
        why.code = GB_UNAVAILABLE;
        GB_AUTO_MSG *retryable = overtaken ? gb_refusal_new(&why) : NULL;
        if (!dry_run_hear(merger, shard, tag, reply))
            relay_take_reply(merger, shard, tag, gb_root(overtaken ? retryable : reply));
        return;
    }
    gb_msg *request = gb_request_new("shard_answered");
    gb_put_u64(gb_root(request), "shard", shard);
    gb_put_u64(gb_root(request), "tag", tag);
    gb_put_copy(gb_root(request), "reply", gb_root(reply));
    gb_outbox_submit(merger->out, request);
}

void relays_resend(merger_state *merger)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++)
        for (size_t i = 0; i < merger->shards[shard].commands.count; i++)
            relay_send_leg(merger, merger->shards[shard].commands.items[i]);
    dry_run_begin(merger);
}

void relays_expire_reads(merger_state *merger, int64_t now_ms)
{
    for (uint32_t shard = 0, known = relays_count(merger) ? shards_known(merger) : 0; shard < known;
         shard++) {
        gb_error why;
        if (shards_check_present(merger, shard, now_ms, &why) == GB_OK)
            continue;
        const shard_record *record = &merger->shards[shard];
        /* A shard is also silent during a long read, which must get through on a later try. */
        const int64_t due_ms = now_ms - GB_MAX(READ_TIMEOUT_MS, 2 * record->longest_silence_ms);
        for (size_t i = record->reads.count; i-- > 0;) {
            const relay_leg *leg = record->reads.items[i];
            if (leg->owner->started_ms < due_ms)
                relay_fail_leg(merger, leg, &why);
        }
        dry_run_expire_reads(merger, due_ms, &why);
    }
}
