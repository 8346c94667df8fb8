/* The table of a shard's operations, and its account of itself. */
#include "services/shard/shard.h"

#include "common/system/cpu.h"
#include "engine/memory/pages.h"

static void clear(void *state)
{
    shard_state *shard = state;
    gb_pages_enforce_limit(false); /* as in any replay */
    shard_release_move(shard);
    gb_list_clear(&shard->holdings, shard_holding_destroy);
    shard_expire_reservations(shard, INT64_MAX);
    gb_list_clear(&shard->reservations, NULL);
    shard_files_release(&shard->files);
    hold_release(&shard->hold);
    gb_state_views_release(&shard->exports);
}

void shard_release(shard_state *shard)
{
    clear(shard);
    gb_psf_table_destroy(&shard->functions);
}

static void hello(void *state, gb_node reply)
{
    const shard_state *shard = state;
    gb_put_u64(reply, "cluster", shard->cluster);
    gb_put_u64(reply, "shard", shard->id);
}

static gb_status report_status(void *state, gb_call *call, gb_error *err)
{
    (void)err;
    const shard_state *shard = state;
    hello(state, call->reply);
    gb_put_bool(call->reply, "admitted", shard->admitted && shard->rejection.code == GB_OK);
    gb_put_str(call->reply, "kernels", gb_isa_name(gb_cpu_isa()));
    gb_put_u64(call->reply, "memory_bytes", gb_pages_used());
    gb_put_u64(call->reply, "reserved_bytes", gb_pages_reserved());
    if (shard->max_memory)
        gb_put_u64(call->reply, "max_memory_bytes", shard->max_memory);
    gb_outbox_report(shard->out, call->reply);
    gb_put_u64(call->reply, "exports", shard->exports.open.count);
    const gb_node slices = gb_put_list(call->reply, "slices");
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        const gb_node item = gb_put_map(slices, NULL);
        gb_put_u64(item, "object", holding->object);
        if (holding->table)
            gb_table_part_report(holding->table, item);
        else
            gb_slice_report(holding->slice, item);
    }
    return GB_OK;
}

static gb_status put_block(void *state, gb_call *call, gb_error *err)
{
    return shard_files_put(&((shard_state *)state)->files, call, err);
}

static gb_status read_blocks(void *state, gb_call *call, gb_error *err)
{
    return shard_files_read(&((shard_state *)state)->files, call, err);
}

static gb_status remove_blocks(void *state, gb_call *call, gb_error *err)
{
    return shard_files_remove(&((shard_state *)state)->files, call, err);
}

static gb_status sync_blocks(void *state, gb_call *call, gb_error *err)
{
    return shard_files_sync(&((shard_state *)state)->files, call, err);
}

static gb_status erase_files(void *state, gb_call *call, gb_error *err)
{
    return shard_files_erase(&((shard_state *)state)->files, call, err);
}

static bool has_copies(void *state, gb_node request)
{
    (void)request;
    return gb_outbox_is_replicated(((shard_state *)state)->out);
}

static const gb_op ops[] = {
    /* This part's `result` of a function. Only the merger may write, unless it is `direct`. */
    {"psf_read", shard_psf_read, GB_OP_MAY_BE_LONG | GB_OP_READS},
    {"psf_write", shard_psf_write, GB_OP_MAY_BE_LONG | GB_OP_CHANGES | GB_OP_USES_PLUGINS,
     shard_admit_function},
    {"get", shard_get_cells, GB_OP_MAY_BE_LONG | GB_OP_READS},
    {"entries", shard_get_entries, GB_OP_MAY_BE_LONG | GB_OP_READS},
    {"set", shard_write_cells, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"increment", shard_write_cells, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"max_a", shard_write_cells, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"min_a", shard_write_cells, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"pull", shard_pull, GB_OP_MAY_BE_LONG | GB_OP_READS, shard_admit_growth, shard_pull_again,
     gb_pull_creates},
    {"push", shard_change_keys, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"set_keys", shard_change_keys, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"delete_keys", shard_change_keys, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"exchange", shard_exchange, GB_OP_MAY_BE_LONG | GB_OP_READS, shard_admit_exchange,
     shard_exchange_again, gb_exchange_pushes},
    {"close_rounds", shard_close_rounds, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"count_keys", shard_count_keys, GB_OP_READS},
    {"scan", shard_scan, GB_OP_READS},
    {"nearest", shard_nearest, GB_OP_MAY_BE_LONG | GB_OP_READS},
    {"changes", shard_changes, GB_OP_READS},
    {"track_changes", shard_track_changes, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"close_eras", shard_close_eras, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"set_lr", shard_set_lr, GB_OP_CHANGES},
    {"set_step", shard_set_step, GB_OP_CHANGES},
    {"status", report_status, GB_OP_READS},
    /* From the merger, with the object's description. */
    {"create_slice", shard_create_slice, GB_OP_CHANGES, shard_admit_slice},
    /* A dry run of the operation `change`. If all shards have room, it comes as `rehearsed`. */
    {"rehearse", shard_dry_run, GB_OP_MAY_BE_LONG},
    {"reserve", shard_reserve, GB_OP_MAY_BE_LONG},
    {"release", shard_release_claim},
    {"drop_slice", shard_drop_slice, GB_OP_MAY_BE_LONG | GB_OP_CHANGES | GB_OP_URGENT},
    /* From the merger: this shard's file of a checkpoint, and the same for an export. */
    {"open_view", shard_open_view, GB_OP_CHANGES | GB_OP_URGENT},
    {"open_export", shard_open_export},
    {"read_export", shard_read_export, GB_OP_READS},
    {"close_export", shard_close_export, GB_OP_READS},
    /* Keeps direct changes out until a view is opened; see hold.c. */
    {"hold_writes", shard_hold_writes, GB_OP_READS},
    {"release_writes", shard_release_writes, GB_OP_READS},
    /* A batch of sparse rows (row_batch.h), from a restore. */
    {"load_rows", shard_load_rows, GB_OP_MAY_BE_LONG | GB_OP_CHANGES, shard_admit_growth},
    {"get_defaults", shard_get_defaults, GB_OP_READS},
    /* What a merger needs to rebuild its catalog; see labels.c. */
    {"label_slices", shard_label_slices, GB_OP_CHANGES | GB_OP_URGENT},
    {"inventory", shard_inventory},
    /* The files of jobs. They are beside the saved state, and hold users' data. */
    {"put_block", put_block, .changes = has_copies},
    {"read_blocks", read_blocks},
    {"remove_blocks", remove_blocks, .changes = has_copies},
    {"sync_blocks", sync_blocks},
    {"erase_files", erase_files, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    /* See drift.c. */
    {"take_digest", shard_take_digest, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"compare_digest", shard_compare_digest, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    /* A change of the number of shards: the merger's steps and polls, and other shards' parcels. */
    {"move", shard_move_step, GB_OP_CHANGES | GB_OP_URGENT},
    {"move_status", shard_move_status},
    {"move_in", shard_move_in, GB_OP_CHANGES | GB_OP_USES_PLUGINS, shard_admit_move_in},
    {"hand_over", shard_hand_over},
    {"move_work", shard_move_work, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    /* The merger has accepted this shard into its `cluster`. */
    {"join", shard_join, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {0},
};

const gb_service shard_service = {
    .role = "shard",
    .ops = ops,
    .check = shard_check_addressee,
    .admit_change = shard_admit_change,
    .after_change = shard_note_change,
    .hello = hello,
    .start = shard_start,
    .tick = shard_tick,
    .answer = shard_hear_merger,
    .save = shard_save,
    .load = shard_load,
    .note_loss = shard_note_loss,
    .goodbye = shard_goodbye,
    .shown = {shard_check_ready, shard_expose},
    .is_long = shard_is_long,
    .describe_uses = shard_describe_uses,
    .limit_memory = gb_pages_enforce_limit,
    .clear = clear,
    .state_bytes = sizeof(shard_state),
    .is_blank = shard_is_blank,
    .open_authority = shard_open_authority,
};
