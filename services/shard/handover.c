/* What a shard that resharding removes has left to give: the blocks of jobs' files, and how far its
 * sessions had got. services/merger/mechanisms/removals.h has the other side. */
#include "services/shard/shard.h"

#include "common/system/log.h"
#include "protocol/reader.h"
#include "services/shard/block_log.h"

static bool is_removed(const shard_state *shard)
{
    return shard->move.shards && shard->id >= shard->move.shards;
}

gb_status shard_check_keeps_files(const shard_state *shard, gb_node request, gb_error *err)
{
    if ((!is_removed(shard) && !shard->move.spare) || !gb_has(request, "files"))
        return GB_OK;
    /* Its heir may have a later generation of a block, so readers must look there first. */
    if (!gb_field_is_true(request, "relayed") && !gb_field_is_true(request, "search") &&
        !(is_removed(shard) && gb_field_is_str(request, "op", "sync_blocks")))
        return gb_fail(err, GB_MOVED, "shard %u is not one of the cluster's now", shard->id);
    return GB_OK;
}

/* As the fields of a `put_block`. */
static void put_block(block_log *log, size_t index, gb_node to)
{
    uint64_t generation;
    const block_key key = block_log_key_at(log, index, &generation);
    const size_t size = (size_t)block_log_size(log, key);
    gb_put_u64(to, "files", *(const uint64_t *)log);
    gb_put_u64(to, "next", index + 1);
    gb_put_bool(to, "ends_set", index + 1 == block_log_count(log));
    gb_put_str(to, "file", key.name);
    gb_put_u64(to, "block", key.block);
    gb_put_u64(to, "generation", generation);
    gb_put_bool(to, "inherited", true);
    gb_put_bool(to, "sync", false);
    gb_error err;
    if (block_log_read(log, key, 0, gb_put_new_array(to, "data", GB_UINT8, size), size, &err) ==
        GB_OK)
        return;
    /* It fails its own job, and must not keep the shard in the cluster. */
    gb_log(GB_LOG_WARNING, "a block is not handed over: %s", err.text);
    gb_put_nil(to, "data");
}

gb_status shard_hand_over(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t files = gb_opt_u64(&in, "files", 0, UINT64_MAX, 0);
    const uint64_t next = gb_opt_u64(&in, "next", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (!gb_field_is_u64(call->request, "session", GB_MERGER_SESSION))
        return gb_fail(err, GB_UNSUPPORTED, "send 'reshard' to the merger, not to a shard");
    const gb_list *logs = &shard->files.logs;
    for (size_t i = gb_list_position(logs, &files, gb_compare_id); i < logs->count; i++) {
        const size_t index = *(const uint64_t *)logs->items[i] == files ? next : 0;
        if (index < block_log_count(logs->items[i])) {
            put_block(logs->items[i], index, gb_put_map(call->reply, "block"));
            return GB_OK;
        }
    }
    gb_outbox_report_sessions(shard->out, gb_put_map(call->reply, "sessions"));
    return GB_OK;
}
