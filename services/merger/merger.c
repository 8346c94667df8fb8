#include "services/merger/merger.h"

#include "common/system/log.h"
#include "protocol/exchange.h"
#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/dry_run.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/memory.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/move_watch.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/mechanisms/removals.h"
#include "services/merger/mechanisms/rounds.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/ops/checkpoint.h"
#include "services/merger/ops/create.h"
#include "services/merger/ops/drift.h"
#include "services/merger/ops/exchange.h"
#include "services/merger/ops/files.h"
#include "services/merger/ops/functions.h"
#include "services/merger/ops/groups.h"
#include "services/merger/ops/jobs.h"
#include "services/merger/ops/matrices.h"
#include "services/merger/ops/membership.h"
#include "services/merger/ops/merge.h"
#include "services/merger/ops/notes.h"
#include "services/merger/ops/objects.h"
#include "services/merger/ops/readmit.h"
#include "services/merger/ops/rebuild.h"
#include "services/merger/ops/reshard.h"
#include "services/merger/ops/restore.h"
#include "services/merger/ops/shard_restore.h"
#include "services/merger/ops/stages.h"
#include "services/merger/ops/status.h"
#include "services/merger/ops/tables.h"
#include "services/merger/ops/workers.h"
#include "services/merger/page/metrics.h"
#include "services/merger/page/overview.h"
#include "services/merger/snapshot.h"
#include "services/merger/state/curves.h"

#include <stdlib.h>

/* A longer gap between ticks means that the merger itself was held up. */
enum { STALL_MS = 1000 };

static gb_status check_addressee(void *state, gb_call *call, gb_error *err)
{
    const merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t cluster = gb_opt_u64(&in, "cluster", 1, UINT64_MAX, merger->cluster);
    const uint64_t session = gb_opt_u64(&in, "session", 1, UINT64_MAX, 0);
    GB_TRY(in.status);
    GB_TRY(rebuild_check_request(merger, call->request, err));
    if (cluster != merger->cluster)
        return gb_fail(err, GB_WRONG_CLUSTER,
                       "the merger is of another cluster now: it was replaced, or restarted "
                       "without its data");
    if (session == GB_MERGER_SESSION)
        return gb_fail(err, GB_INVALID_ARGUMENT, "that session is reserved; use open_session");
    return rebuild_check_session(merger, session, err);
}

static gb_status start(void *state, const gb_start *facts, gb_error *err)
{
    (void)err;
    merger_state *merger = state;
    merger->publish =
        gb_strdup(merger->advertise_publish ? merger->advertise_publish : facts->publish);
    merger->ticked_ms = facts->now_ms;
    if (merger->shards_flag && merger->shards_flag != merger->shard_count)
        gb_log(merger->move.switches ? GB_LOG_INFO : GB_LOG_WARNING,
               "this cluster has %u shards, not %u; only 'gradbus reshard' changes the number",
               merger->shard_count, merger->shards_flag);
    memory_warn_if_exceeded(merger);
    groups_start(merger, facts->now_ms);
    shards_connect(merger);
    relays_resend(merger);
    workers_renew_leases(merger, facts->now_ms);
    return GB_OK;
}

static void tick(void *state, int64_t now_ms)
{
    merger_state *merger = state;
    const bool stalled = now_ms - merger->ticked_ms > STALL_MS;
    if (stalled) {
        workers_renew_leases(merger, now_ms);
        shards_discount_stall(merger, now_ms - merger->ticked_ms, now_ms);
    }
    merger->ticked_ms = now_ms;
    workers_expire(merger, now_ms);
    stages_tick(merger, now_ms);
    workers_wake(merger, now_ms);
    files_tick(merger, now_ms);
    rounds_expire(merger, stalled, now_ms);
    relays_expire_reads(merger, now_ms);
    readmit_tick(merger, now_ms);
    move_tick(merger, now_ms);
    rebuild_tick(merger, now_ms);
    drift_tick(merger, now_ms);
}

static void hear_shard(void *state, uint32_t shard, uint64_t tag, gb_msg *reply, int64_t now_ms)
{
    if (!rebuild_hear(state, shard, tag, reply))
        relays_hear_shard(state, shard, tag, reply, now_ms);
}

void merger_release(merger_state *merger)
{
    rebuild_release(merger);
    shards_release(merger);
    catalog_release(merger);
    gb_list_clear(&merger->lineage, free);
    relays_release(merger);
    jobs_release(merger);
    gb_list_clear(&merger->events, gb_msg_destroy_item);
    curves_release(&merger->curves);
    workers_release(merger);
    stages_release(merger);
    gb_list_clear(&merger->file_sets, free);
    gb_msg_destroy(&merger->move.failure);
    gb_list_clear(&merger->removals, gb_msg_destroy_item);
    gb_free(&merger->publish);
}

static void clear(void *state)
{
    merger_release(state);
}

/* Its shards would be strangers to any other merger, even with no objects. */
static bool is_blank(void *state)
{
    const merger_state *merger = state;
    for (uint32_t shard = 0; shard < merger->shard_count; shard++)
        if (merger->shards[shard].registration.request)
            return false;
    return merger->last_object == 0;
}

/* These bring work, of which idle workers should hear at once. */
static gb_status submit_job(void *state, gb_call *call, gb_error *err)
{
    GB_TRY(op_submit_job(state, call, err));
    workers_wake(state, call->now_ms);
    return GB_OK;
}

static gb_status post_stage(void *state, gb_call *call, gb_error *err)
{
    GB_TRY(op_post_stage(state, call, err));
    workers_wake(state, call->now_ms);
    return GB_OK;
}

static const gb_op ops[] = {
    {"merge", op_merge, GB_OP_CHANGES, .repeat = repeat_merge},
    {"psf", op_psf, GB_OP_READS, .admit = admit_named, .changes = psf_changes},
    {"get", op_access_cells, GB_OP_READS, .admit = admit_named},
    {"entries", op_page, GB_OP_READS, .admit = admit_named},
    {"set", op_access_cells, GB_OP_CHANGES, admit_named},
    {"increment", op_access_cells, GB_OP_CHANGES, admit_named},
    {"max_a", op_access_cells, GB_OP_CHANGES, admit_named},
    {"min_a", op_access_cells, GB_OP_CHANGES, admit_named},
    {"await_changes", op_await_changes, GB_OP_READS, .admit = admit_named},
    {"rehearsed", op_end_dry_run, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"shard_answered", op_shard_answered, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"describe", op_describe, GB_OP_READS},

    {"pull", op_access_keys, GB_OP_READS, .admit = admit_tables, .changes = gb_pull_creates},
    {"push", op_access_keys, GB_OP_CHANGES, admit_tables},
    {"set_keys", op_access_keys, GB_OP_CHANGES, admit_tables},
    {"delete_keys", op_access_keys, GB_OP_CHANGES, admit_tables},
    {"exchange", op_exchange, .admit = admit_tables, .changes = gb_exchange_pushes},
    {"count_keys", op_count_keys, GB_OP_READS, .admit = admit_tables},
    {"set_lr", op_set_lr, GB_OP_CHANGES, admit_tables},
    {"set_step", op_set_step, GB_OP_CHANGES, admit_tables},
    {"scan", op_page, GB_OP_READS, .admit = admit_tables},
    {"nearest", op_nearest, GB_OP_READS, .admit = admit_tables},

    {"create_table", op_create_table, GB_OP_CHANGES, admit_create_table},
    {"create_matrix", op_create_matrix, GB_OP_CHANGES, admit_create_matrix},
    {"create_model", op_create_model, GB_OP_CHANGES, admit_model},
    {"drop", op_drop, GB_OP_CHANGES, admit_named},
    {"rename", op_rename, GB_OP_CHANGES},
    {"lookup", op_lookup, GB_OP_READS},
    {"list", op_list, GB_OP_READS},
    {"notes", op_notes, GB_OP_READS},
    {"write_notes", op_write_notes, GB_OP_CHANGES, admit_write_notes},

    {"checkpoint", op_checkpoint, GB_OP_CHANGES, admit_checkpoint},
    {"export", op_export, GB_OP_READS, .admit = admit_named},
    {"load_row_names", op_load_row_names, GB_OP_CHANGES, admit_row_names},
    {"load_model", op_create_model, GB_OP_CHANGES, admit_model},
    {"commit_restore", op_commit_restore, GB_OP_CHANGES},
    {"abort_restore", op_abort_restore, GB_OP_CHANGES | GB_OP_URGENT},

    {"plan_shard_restore", op_plan_shard_restore, .admit = admit_shard_restore},
    {"begin_shard_restore", op_begin_shard_restore, GB_OP_CHANGES, admit_shard_restore},
    {"end_shard_restore", op_end_shard_restore, GB_OP_CHANGES},
    {"label_objects", op_label_objects, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"begin_rebuild", op_begin_rebuild, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"recall_object", op_recall_object, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"end_rebuild", op_end_rebuild, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},

    {"join_model", op_join_model, GB_OP_CHANGES, .repeat = repeat_merge},
    {"leave_model", op_leave_model, GB_OP_CHANGES},
    {"expire_member", op_expire_member, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"claim_copy", op_claim_copy, GB_OP_CHANGES},
    {"report_validation", op_report_validation, GB_OP_CHANGES},

    {"open_files", op_open_files, GB_OP_CHANGES},
    {"close_files", op_close_files, GB_OP_CHANGES | GB_OP_URGENT},
    {"post_stage", post_stage},
    {"lease_stage", op_lease_stage},
    {"end_stage", op_end_stage},

    {"submit_job", submit_job, GB_OP_CHANGES},
    {"pause_job", op_pause_job, GB_OP_CHANGES},
    {"cancel_job", op_cancel_job, GB_OP_CHANGES},
    {"fail_job", op_fail_job, GB_OP_CHANGES},
    {"job", op_job, GB_OP_READS},
    {"lease", op_lease, GB_OP_CHANGES, admit_worker},
    {"leave", op_leave, GB_OP_CHANGES | GB_OP_URGENT},
    {"worker_heartbeat", op_worker_heartbeat, .admit = admit_worker},

    {"status", op_status, GB_OP_READS},
    {"events", op_events, GB_OP_READS},
    {"curves", op_curves, GB_OP_READS},
    {"shards", op_shards, GB_OP_READS},
    {"shard_heartbeat", op_shard_heartbeat},
    {"shard_synced", op_shard_synced, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"register_shard", op_register_shard, GB_OP_CHANGES | GB_OP_URGENT, admit_register_shard},
    {"group", op_group, GB_OP_URGENT, admit_group, .changes = group_changes},
    {"set_replicas", op_set_replicas, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"take_digest", op_take_digest, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"compare_digest", op_compare_digest, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"reshard", op_reshard, GB_OP_CHANGES, admit_reshard},
    {"note_removal", op_note_removal, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"removed_session", op_removed_session, GB_OP_READS},
    {"advance_move", op_advance_move, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {"readmit", op_readmit, .admit = admit_readmit, .changes = readmit_changes},
    {"readmitted", op_readmitted, GB_OP_CHANGES | GB_OP_INTERNAL | GB_OP_URGENT},
    {0},
};

const gb_service merger_service = {
    .role = "merger",
    .ops = ops,
    .check = check_addressee,
    .hello = status_hello,
    .start = start,
    .tick = tick,
    .answer = hear_shard,
    .save = snapshot_save,
    .load = snapshot_load,
    .shown = {overview_check_ready, metrics_expose, &overview_page, overview_write},
    .clear = clear,
    .state_bytes = sizeof(merger_state),
    .is_blank = is_blank,
};
