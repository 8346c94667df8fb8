#include "services/merger/mechanisms/move_watch.h"

#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/mechanisms/removals.h"
#include "services/merger/mechanisms/shards.h"

#include <inttypes.h>

enum {
    /* Clients try again at doubling intervals, so they wait up to 635 ms for a pause this long. */
    LONGEST_PAUSE_MS = 450,
    /* It pauses once the shards expect to need less than this. */
    DRAIN_MS = 150,
    /* If they come no nearer to that for so long, it tries whenever a pause might be enough. */
    STUCK_MS = 3000,
    BETWEEN_PAUSES_MS = 1000,
    /* If this many pauses in a row were too short, the disks or the network can't keep to it. */
    PATIENT_FROM = 5,
    MOST_PATIENCE = 16,
    SETTLING_MS = 1000,
};

/* New shards that an undone move leaves behind may never come back. */
static uint32_t shards_needed(const merger_state *merger)
{
    return merger->move.failure ? merger->move.from : move_span(merger);
}

static gb_status check_all_present(const merger_state *merger, int64_t now_ms, gb_error *err)
{
    for (uint32_t shard = 0; shard < shards_needed(merger); shard++)
        GB_TRY(shards_check_present(merger, shard, now_ms, err));
    return GB_OK;
}

void move_report_with_problem(const merger_state *merger, gb_node map, int64_t now_ms)
{
    move_report(merger, map);
    gb_error problem = merger->move.watch.handover.problem;
    if (merger->move.phase != MOVE_NONE &&
        (problem.code != GB_OK || check_all_present(merger, now_ms, &problem) != GB_OK))
        gb_put_str(gb_field(map, "move"), "problem", problem.text);
    else if (merger->move.phase == MOVE_COPYING && merger->move.watch.gained_ms &&
             now_ms - merger->move.watch.gained_ms > 2 * (int64_t)STUCK_MS)
        gb_put_str(gb_field(map, "move"), "problem", "the data changes faster than it can be sent");
}

gb_status move_admit_view(const merger_state *merger, int64_t now_ms, gb_error *err)
{
    const int64_t switched_ms = merger->move.watch.switched_ms;
    if (switched_ms && now_ms - switched_ms < SETTLING_MS)
        return gb_fail(err, GB_UNAVAILABLE, "the cluster has just switched to new maps");
    return GB_OK;
}

/* Takes the request. */
static void decide(merger_state *merger, gb_msg *request)
{
    merger->move.watch.deciding = true;
    gb_outbox_submit(merger->out, request);
}

static void give_up(merger_state *merger, const gb_error *why)
{
    gb_msg *request = move_request(merger, "fail");
    gb_put_str(gb_root(request), "code", gb_status_name(why->code));
    gb_put_str(gb_root(request), "reason", why->text);
    decide(merger, request);
}

static gb_node answer_of(const relay *poll, size_t shard)
{
    return gb_root(poll->legs[shard].reply);
}

static uint64_t total_of(const relay *poll, const char *field)
{
    uint64_t total = 0;
    for (size_t shard = 0; shard < poll->leg_count; shard++)
        total += gb_field_u64(answer_of(poll, shard), field);
    return total;
}

static bool all_say(const relay *poll, const char *field, uint64_t value)
{
    for (size_t shard = 0; shard < poll->leg_count; shard++)
        if (gb_field_u64(answer_of(poll, shard), field) != value)
            return false;
    return true;
}

static bool are_tidy(const relay *poll)
{
    for (size_t shard = 0; shard < poll->leg_count; shard++)
        if (!gb_field_is_true(answer_of(poll, shard), "tidy"))
            return false;
    return true;
}

/* A shard that is removed can be stopped afterwards, so nobody must be reading from it. */
static bool may_end(merger_state *merger, const relay *poll)
{
    for (size_t shard = merger->shard_count; shard < poll->leg_count; shard++)
        if (gb_field_is_true(answer_of(poll, shard), "has_views"))
            return false;
    return removals_advance(merger) && are_tidy(poll);
}

/* Shards on one machine would all count on the same memory. */
static gb_status check_machine(const relay *poll, size_t shard, const uint64_t *needed,
                               gb_error *err)
{
    const shard_record *records = poll->merger->shards;
    const uint64_t machine = records[shard].registration.machine;
    const uint64_t room = gb_field_u64(answer_of(poll, shard), "machine_room");
    uint64_t total = 0;
    for (size_t other = 0; other < poll->leg_count; other++)
        if (records[other].registration.machine == machine)
            total += needed[other] + gb_field_u64(answer_of(poll, other), "promised");
    if (machine && room && total > room)
        return gb_fail(err, GB_OUT_OF_MEMORY,
                       "the machine of shard %zu: %" PRIu64 " more bytes are needed, and it has "
                       "room for %" PRIu64,
                       shard, total, room);
    return GB_OK;
}

static gb_status check_room(const relay *poll, gb_error *err)
{
    uint64_t needed[GB_MAX_SHARDS] = {0};
    for (size_t from = 0; from < poll->leg_count; from++) {
        gb_reader in = gb_read(answer_of(poll, from), err);
        const gb_array memory = gb_need_array(&in, "memory", GB_UINT64);
        GB_TRY(in.status);
        for (size_t to = 0; to < GB_MIN(memory.count, GB_MAX_SHARDS); to++)
            needed[to] += ((const uint64_t *)memory.data)[to];
    }
    for (size_t shard = 0; shard < poll->leg_count; shard++) {
        const uint64_t room = gb_field_u64(answer_of(poll, shard), "room");
        if (needed[shard] > room)
            return gb_fail(err, GB_OUT_OF_MEMORY,
                           "shard %zu: %" PRIu64 " more bytes are needed, and it has room for "
                           "%" PRIu64,
                           shard, needed[shard], room);
        GB_TRY(check_machine(poll, shard, needed, err));
    }
    return GB_OK;
}

/* How long the slowest shard expects to need for the rest, or UINT64_MAX during a first sweep. */
static uint64_t longest_drain_ms(const relay *poll)
{
    uint64_t longest = 0;
    for (size_t shard = 0; shard < poll->leg_count; shard++) {
        if (gb_field_is_true(answer_of(poll, shard), "sweeping"))
            return UINT64_MAX;
        longest = GB_MAX(longest, gb_field_u64(answer_of(poll, shard), "drain_ms"));
    }
    return longest;
}

static void decide_to_switch(merger_state *merger, const relay *poll)
{
    gb_msg *request = move_request(merger, "switch");
    gb_put_u64(gb_root(request), "moved_bytes", merger->move.watch.sent);
    const gb_node tables = gb_put_list(gb_root(request), "tables");
    for (uint32_t shard = 0; shard < merger->move.from; shard++)
        gb_put_copy(tables, NULL, gb_field(answer_of(poll, shard), "tables"));
    merger->move.watch.switched_ms = merger->ticked_ms;
    decide(merger, request);
}

static int64_t patience(const move_watch *watch)
{
    return watch->failed_pauses < PATIENT_FROM
               ? 1
               : GB_MIN(watch->failed_pauses - PATIENT_FROM + 2, MOST_PATIENCE);
}

static void consider_pausing(merger_state *merger, uint64_t drain_ms, int64_t now_ms)
{
    move_watch *watch = &merger->move.watch;
    if (drain_ms == UINT64_MAX || drain_ms < watch->least_drain_ms || !watch->gained_ms) {
        watch->least_drain_ms = drain_ms;
        watch->gained_ms = now_ms;
    }
    const bool is_stuck = now_ms - watch->gained_ms > STUCK_MS;
    if (drain_ms > (is_stuck ? LONGEST_PAUSE_MS : DRAIN_MS) ||
        (watch->resumed_ms && now_ms - watch->resumed_ms < BETWEEN_PAUSES_MS * patience(watch)))
        return;
    /* A pause that was a long shot tells nothing about the disks. */
    if (drain_ms > DRAIN_MS)
        watch->failed_pauses = 0;
    watch->paused_ms = now_ms;
    decide(merger, move_request(merger, "pause"));
}

static void hear_of_copying(merger_state *merger, const relay *poll)
{
    move_watch *watch = &merger->move.watch;
    gb_error why;
    watch->sent = total_of(poll, "sent");
    watch->backlog = total_of(poll, "backlog");
    if (!all_say(poll, "move", merger->move.attempt)) {
        decide(merger, move_request(merger, "retry"));
    } else if (!watch->has_room) {
        watch->planned = total_of(poll, "planned");
        /* After a restart of the merger, some of that memory may have been taken already. */
        watch->has_room = watch->sent || check_room(poll, &why) == GB_OK;
        if (!watch->has_room)
            give_up(merger, &why);
    } else if (merger->move.phase == MOVE_PAUSED) {
        if (all_say(poll, "drained", merger->move.pause))
            decide_to_switch(merger, poll);
    } else {
        consider_pausing(merger, longest_drain_ms(poll), merger->ticked_ms);
    }
}

/* The relay's context is a request from when it began, so a poll that is out of date differs. */
static gb_status finish_poll(const relay *poll, gb_node reply, gb_error *err)
{
    (void)reply;
    merger_state *merger = poll->merger;
    merger->move.watch.polling = false;
    GB_AUTO_MSG *now = move_request(merger, "poll");
    if (merger->move.watch.deciding || !gb_node_equal(gb_root(now), gb_root(poll->context)))
        return GB_OK;
    const gb_status status = relay_status(poll, err);
    const move_phase phase = merger->move.phase;
    if (phase == MOVE_PREPARING || phase == MOVE_CLEARING) {
        if (status == GB_OK && (phase == MOVE_PREPARING ? are_tidy(poll) : may_end(merger, poll)))
            decide(merger, move_request(merger, phase == MOVE_PREPARING ? "begin" : "end"));
    } else if (status == GB_OK) {
        hear_of_copying(merger, poll);
    } else if (status == GB_DATA_LOST) {
        decide(merger, move_request(merger, "retry"));
    } else if (!gb_status_is_retryable(status)) {
        give_up(merger, err);
    }
    return GB_OK;
}

static void poll_shards(merger_state *merger, int64_t now_ms)
{
    static const relay_kind kind = {"move_status", finish_poll};
    const gb_layout spread = move_spread(merger, shards_needed(merger));
    relay *poll = relay_to_all(merger, &kind, &spread, NULL, false, "move_status");
    poll->started_ms = now_ms;
    gb_msg_destroy(&poll->context);
    poll->context = move_request(merger, "poll");
    for (size_t i = 0; i < poll->leg_count; i++) {
        const gb_node request = gb_root(poll->legs[i].request);
        gb_put_u64(request, "move", merger->move.attempt);
        gb_put_bool(request, "send", merger->move.watch.has_room);
        const gb_node endpoints = gb_put_list(request, "endpoints");
        for (uint32_t shard = 0; shard < spread.part_count; shard++)
            gb_put_str(endpoints, NULL, merger->shards[shard].registration.endpoint);
    }
    merger->move.watch.polling = true;
    relays_start(poll);
}

/* Calls must not wait for a shard that is away, nor after a restart of the merger. */
static void end_long_pause(merger_state *merger, int64_t now_ms)
{
    move_watch *watch = &merger->move.watch;
    if (watch->paused_ms && now_ms - watch->paused_ms < LONGEST_PAUSE_MS * patience(watch))
        return;
    watch->failed_pauses++;
    watch->resumed_ms = now_ms;
    decide(merger, move_request(merger, "resume"));
}

void move_tick(merger_state *merger, int64_t now_ms)
{
    move_watch *watch = &merger->move.watch;
    if (merger->move.phase == MOVE_PAUSED && !watch->deciding)
        end_long_pause(merger, now_ms);
    if (merger->move.phase == MOVE_NONE || watch->deciding)
        return;
    gb_error away;
    if (check_all_present(merger, now_ms, &away) != GB_OK)
        watch->failed_pauses = 0;
    else if (!watch->polling)
        poll_shards(merger, now_ms);
}
