/* Refusing a change for lack of memory before it is journaled, or applied on any shard. */
#include "services/shard/shard.h"

gb_status shard_check_room(shard_state *shard, size_t needed, int64_t now_ms, gb_error *err)
{
    if (gb_pages_check(needed, err) != GB_OK ||
        shard_check_unreserved(shard, needed, now_ms, err) != GB_OK)
        return gb_explain(err, "shard %u", shard->id);
    return GB_OK;
}

/* Any other fault is left for the change itself to find. */
static gb_status check_growth(shard_state *shard, const char *op, gb_call *call, gb_error *err)
{
    size_t needed = 0;
    const gb_status status = shard_measure_change(shard, op, call->request, &needed, err);
    if (status == GB_OUT_OF_MEMORY)
        return gb_explain(err, "shard %u", shard->id);
    return status == GB_OK ? shard_check_room(shard, needed, call->now_ms, err) : GB_OK;
}

gb_status shard_dry_run(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const char *op = gb_need_str(&in, "change");
    GB_TRY(in.status);
    return check_growth(state, op, call, err);
}

/* How a change comes to have its memory already. */
typedef struct {
    uint64_t reservation; /* of a client's change, or 0 */
    bool certain;         /* by that, or by the merger's dry run */
} promise;

static gb_status read_promise(const gb_call *call, promise *made, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const bool relayed = call->ticket.session == GB_MERGER_SESSION;
    made->reservation = relayed ? 0 : gb_opt_u64(&in, "reserved", 0, UINT64_MAX, 0);
    made->certain = relayed ? gb_opt_bool(&in, "rehearsed") : made->reservation != 0;
    return in.status;
}

gb_status shard_admit_growth(void *state, gb_call *call, gb_error *err)
{
    promise made;
    GB_TRY(read_promise(call, &made, err));
    if (!made.certain)
        return check_growth(state, call->op, call, err);
    shard_extend_reservation(state, made.reservation, call->now_ms);
    return GB_OK;
}

gb_status shard_run_change(shard_state *shard, gb_handler *run, gb_call *call, gb_error *err)
{
    promise made = {0};
    if (gb_outbox_is_live(shard->out)) /* a replay has no limit to lift */
        GB_TRY(read_promise(call, &made, err));
    gb_reader in = gb_read(call->request, err);
    const bool relayed = call->ticket.session == GB_MERGER_SESSION;
    const uint64_t abandoned = relayed ? gb_opt_u64(&in, "closes", 0, UINT64_MAX, 0) : 0;
    GB_TRY(in.status);
    const bool enforced = gb_pages_enforce_limit(false);
    gb_pages_enforce_limit(enforced && !made.certain);
    const gb_status status = run(shard, call, err);
    gb_pages_enforce_limit(enforced);
    if (status == GB_OK && abandoned)
        gb_outbox_close_session(shard->out, abandoned);
    /* Other programs have taken all of the machine's memory. It is too late to refuse. */
    if (status == GB_OUT_OF_MEMORY && made.reservation)
        return err->code = GB_UNAVAILABLE;
    return status;
}

gb_status shard_admit_slice(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_layout layout;
    if (gb_layout_read(call->request, &layout, err) != GB_OK)
        return GB_OK;
    const int part = gb_layout_part_on(&layout, shard->id);
    if (part < 0)
        return GB_OK;
    return shard_check_room(shard, gb_slice_footprint(&layout, (uint32_t)part), call->now_ms, err);
}
