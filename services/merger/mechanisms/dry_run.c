#include "services/merger/mechanisms/dry_run.h"

#include "protocol/wire.h"

static relay *in_dry_run(const merger_state *merger)
{
    return merger->held.count ? merger->held.items[0] : NULL;
}

static bool names_several(const relay *pending)
{
    return gb_has(gb_root(pending->legs[0].request), "tables");
}

/* Nothing waits for a read, which a replay would not find there. */
static bool must_follow(const relay *later, const relay *earlier)
{
    const bool may_meet = later->changes || names_several(later) || names_several(earlier);
    return earlier->changes &&
           ((later->layout.shape.sparse && may_meet) || later->kind->follows_all ||
            earlier->kind->precedes_all || earlier->layout.object == later->layout.object);
}

/* `ahead` is how many of the held relays came before it. */
static bool must_wait(const merger_state *merger, const relay *pending, size_t ahead)
{
    for (size_t i = 0; i < ahead; i++)
        if (must_follow(pending, merger->held.items[i]))
            return true;
    return pending->needs_dry_run;
}

/* A relay without legs has nothing to wait for, and could be neither reported nor loaded. */
bool dry_run_hold(merger_state *merger, relay *pending)
{
    if (pending->leg_count == 0 || !must_wait(merger, pending, merger->held.count))
        return false;
    gb_list_append(&merger->held, pending);
    if (pending == in_dry_run(merger))
        dry_run_begin(merger);
    return true;
}

/* Journals hold these names, from when a dry run was called a rehearsal. */
static void submit_verdict(merger_state *merger, const char *no_room)
{
    gb_msg *request = gb_request_new("rehearsed");
    gb_put_u64(gb_root(request), "rehearsal", merger->last_dry_run + 1);
    if (no_room)
        gb_put_str(gb_root(request), "no_room", no_room);
    gb_outbox_submit(merger->out, request);
}

static void end_if_cleared(merger_state *merger)
{
    const relay *pending = in_dry_run(merger);
    for (size_t i = 0; pending && i < pending->leg_count; i++)
        if (pending->legs[i].dry_run_tag)
            return;
    if (pending)
        submit_verdict(merger, NULL);
}

static void ask(merger_state *merger, relay_leg *leg)
{
    gb_msg *request = gb_msg_from(gb_root(leg->request));
    const gb_node root = gb_root(request);
    gb_put_copy(root, "change", gb_field(gb_root(leg->request), "op"));
    gb_put_str(root, "op", "rehearse");
    relay_number(merger, leg->shard, false, root);
    leg->dry_run_tag = relay_read_tag(merger);
    gb_outbox_ask(merger->out, leg->shard, leg->dry_run_tag, request);
}

static void stop_asking(merger_state *merger, relay_leg *leg)
{
    if (leg->dry_run_tag)
        gb_outbox_withdraw(merger->out, leg->shard, leg->dry_run_tag);
    leg->dry_run_tag = 0;
}

void dry_run_begin(merger_state *merger)
{
    relay *pending = in_dry_run(merger);
    for (size_t i = 0; pending && i < pending->leg_count; i++)
        if (!pending->legs[i].reply)
            ask(merger, &pending->legs[i]);
    end_if_cleared(merger);
}

bool dry_run_hear(merger_state *merger, uint32_t shard, uint64_t tag, gb_msg *reply)
{
    relay *pending = in_dry_run(merger);
    for (size_t i = 0; pending && i < pending->leg_count; i++) {
        relay_leg *leg = &pending->legs[i];
        if (leg->shard != shard || leg->dry_run_tag != tag)
            continue;
        leg->dry_run_tag = 0;
        gb_error err;
        if (gb_reply_status(reply, &err) == GB_OUT_OF_MEMORY)
            submit_verdict(merger, err.text);
        else
            end_if_cleared(merger);
        return true;
    }
    return false;
}

static void issue_followers(merger_state *merger)
{
    for (size_t i = 0; i < merger->held.count;) {
        if (must_wait(merger, merger->held.items[i], i))
            i++;
        else
            relay_issue(merger, gb_list_remove_at(&merger->held, i));
    }
}

/* Several verdicts may be submitted for one dry run, and the first stands. */
gb_status op_end_dry_run(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t number = gb_need_u64(&in, "rehearsal", 1, UINT64_MAX);
    const char *no_room = gb_opt_str(&in, "no_room", NULL);
    GB_TRY(in.status);
    if (!in_dry_run(merger) || number != merger->last_dry_run + 1)
        return GB_OK;
    merger->last_dry_run++;
    relay *pending = gb_list_remove_at(&merger->held, 0);
    for (size_t i = 0; i < pending->leg_count; i++) {
        stop_asking(merger, &pending->legs[i]);
        gb_put_bool(gb_root(pending->legs[i].request), "rehearsed", true);
    }
    if (no_room) {
        gb_error why;
        gb_error_set(&why, GB_OUT_OF_MEMORY, "%s", no_room);
        relay_refuse(merger, pending, &why);
    } else {
        relay_issue(merger, pending);
    }
    issue_followers(merger);
    dry_run_begin(merger);
    return GB_OK;
}

void dry_run_fail_shard(merger_state *merger, uint32_t shard, const gb_error *why)
{
    for (size_t at = 0; at < merger->held.count; at++) {
        relay *pending = merger->held.items[at];
        for (relay_leg *leg = pending->legs; leg < pending->legs + pending->leg_count; leg++) {
            if (leg->shard == shard && !leg->reply) {
                stop_asking(merger, leg);
                leg->reply = gb_refusal_new(why);
            }
        }
    }
    end_if_cleared(merger);
}

void dry_run_expire_reads(merger_state *merger, int64_t due_ms, const gb_error *why)
{
    for (size_t at = merger->held.count; at-- > 0;) {
        const relay *pending = merger->held.items[at];
        if (!pending->changes && pending->started_ms < due_ms)
            relay_refuse(merger, gb_list_remove_at(&merger->held, at), why);
    }
}
