#include "services/merger/ops/reshard.h"

#include "protocol/signature.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/shards.h"

static gb_status read_count(const gb_call *call, uint32_t *count, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    *count = (uint32_t)gb_need_u64(&in, "shards", 1, GB_MAX_SHARDS);
    return in.status;
}

static bool has_function(const merger_state *merger, uint32_t shard, gb_node signature,
                         const char *name)
{
    const gb_node own = gb_signature_find(merger->shards[shard].registration.functions, name);
    return own.value && gb_node_equal(gb_field(own, "version"), gb_field(signature, "version"));
}

/* A function that works now must work afterwards. */
static gb_status check_functions(const merger_state *merger, uint32_t to, gb_error *err)
{
    const gb_node functions = merger->shards[0].registration.functions;
    for (size_t i = 0; i < gb_length(functions); i++) {
        gb_reader in = gb_read(gb_item(functions, i), err);
        const char *name = gb_need_str(&in, "name");
        uint32_t shard = 1;
        while (shard < to && has_function(merger, shard, in.map, name))
            shard++;
        if (shard >= merger->shard_count && shard < to)
            return gb_fail(err, GB_UNKNOWN_FUNCTION,
                           "shard %u lacks the function '%s' as the others have it: start it with "
                           "the same plugins",
                           shard, name);
    }
    return GB_OK;
}

gb_status admit_reshard(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    uint32_t to;
    GB_TRY(read_count(call, &to, err));
    if (merger->move.phase != MOVE_NONE || to == merger->shard_count)
        return GB_OK;
    for (uint32_t shard = 0; shard < GB_MAX(to, merger->shard_count); shard++) {
        if (shards_check_present(merger, shard, call->now_ms, err) == GB_OK)
            continue;
        if (shard >= merger->shard_count)
            gb_explain(err, "start 'gradbus-shard --id %u' first", shard);
        return err->code;
    }
    return check_functions(merger, to, err);
}

gb_status op_reshard(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    const cluster_move *move = &merger->move;
    uint32_t to;
    GB_TRY(read_count(call, &to, err));
    if (move->phase == MOVE_NONE) {
        if (to == merger->shard_count)
            return GB_OK;
        move_start(merger, to);
    } else if (move->phase == MOVE_CLEARING) {
        if (to != merger->shard_count)
            return gb_fail(err, GB_UNAVAILABLE, "the shards are clearing up after the last move");
    } else if (to == move->from) {
        move_undo(merger, &(gb_error){GB_INTERRUPTED, "the move was cancelled"});
    } else if (to != move->to) {
        return gb_fail(err, GB_ALREADY_EXISTS,
                       "the cluster is moving from %u to %u shards: wait for that with 'gradbus "
                       "reshard %u', or cancel it with 'gradbus reshard %u'",
                       move->from, move->to, move->to, move->from);
    }
    move_report(merger, call->reply);
    return GB_OK;
}
