#include "services/merger/mechanisms/shards.h"

#include <inttypes.h>

enum { AWAY_MS = 3000 };

gb_status shards_check_present(const merger_state *merger, uint32_t shard, int64_t now_ms,
                               gb_error *err)
{
    const shard_record *record = &merger->shards[shard];
    if (record->refusal.code == GB_DATA_LOST)
        return gb_fail(err, GB_DATA_LOST, "%s", record->refusal.text);
    if (record->refusal.code != GB_OK)
        return gb_fail(err, GB_UNAVAILABLE, "%s", record->refusal.text);
    if (!record->registration.request)
        return gb_fail(err, GB_UNAVAILABLE, "shard %u has not registered yet", shard);
    if (!record->seen_ms || now_ms - record->seen_ms > AWAY_MS)
        return gb_fail(err, GB_UNAVAILABLE, "shard %u at %s is not answering", shard,
                       record->registration.endpoint);
    if (record->restoring)
        return gb_fail(
            err, GB_UNAVAILABLE,
            "shard %u is being restored; if that was cut short, run 'gradbus restore DIR "
            "--shard %u' again",
            shard, shard);
    return GB_OK;
}

void shards_discount_stall(merger_state *merger, int64_t stall_ms, int64_t now_ms)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        shard_record *record = &merger->shards[shard];
        if (record->seen_ms)
            record->seen_ms = GB_MIN(record->seen_ms + stall_ms, now_ms);
    }
}

gb_status shards_read_id(const merger_state *merger, gb_node request, uint32_t *shard,
                         gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t id = gb_need_u64(&in, "shard", 0, UINT64_MAX);
    GB_TRY(in.status);
    *shard = (uint32_t)id;
    if (id >= GB_COUNT(merger->shards))
        return gb_fail(err, GB_OUT_OF_RANGE, "there is no shard %" PRIu64 ": the ids are 0..%u", id,
                       GB_MAX_SHARDS - 1);
    return GB_OK;
}

uint32_t shards_known(const merger_state *merger)
{
    uint32_t known = GB_MAX_SHARDS;
    while (known > merger->shard_count && !merger->shards[known - 1].registration.request &&
           !merger->shards[known - 1].readmitting && !merger->shards[known - 1].copies)
        known--;
    return known;
}

bool shards_is_spare(const merger_state *merger, uint32_t shard, int64_t now_ms)
{
    const cluster_move *move = &merger->move;
    const bool takes_part = move->phase != MOVE_NONE && shard < GB_MAX(move->from, move->to);
    return shard >= merger->shard_count &&
           (takes_part || merger->shards[shard].refusal.code != GB_OK ||
            shards_is_joining(merger, shard) ||
            shards_check_present(merger, shard, now_ms, &(gb_error){0}) == GB_OK);
}

bool shards_is_joining(const merger_state *merger, uint32_t shard)
{
    const shard_record *record = &merger->shards[shard];
    return record->readmitting || record->restore_wanted || record->joining;
}

uint64_t shards_replicas(const merger_state *merger)
{
    return merger->replicas_flag ? merger->replicas_flag : GB_MAX(merger->replicas, 1);
}

static const char *state_name(const shard_record *record, gb_status presence)
{
    if (record->refusal.code != GB_OK && record->refusal.code != GB_UNAVAILABLE)
        return record->refusal.code == GB_DATA_LOST ? "lost" : "foreign";
    if (record->restoring)
        return "restoring";
    return presence == GB_OK ? "up" : "away";
}

bool shards_report_one(const merger_state *merger, uint32_t shard, gb_node map, int64_t now_ms)
{
    const shard_record *record = &merger->shards[shard];
    gb_error problem;
    const gb_status presence = shards_check_present(merger, shard, now_ms, &problem);
    gb_put_u64(map, "shard", shard);
    gb_put_str(map, "state", state_name(record, presence));
    if (record->registration.request)
        gb_put_str(map, "endpoint", record->registration.endpoint);
    if (presence != GB_OK)
        gb_put_str(map, "problem", problem.text);
    if ((record->copies && record->copies->record.version) || shards_replicas(merger) > 1) {
        gb_put_u64(map, "replicas", shards_replicas(merger));
        copies_report(record->copies, map, now_ms);
    }
    return presence == GB_OK;
}

void shards_connect(merger_state *merger)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++)
        if (merger->shards[shard].registration.request)
            gb_outbox_connect(merger->out, shard, merger->shards[shard].registration.endpoint);
}

static const gb_member shard_schema[] = {
    GB_REQUIRED(shard_record, last_command),
    GB_MEMBER(shard_record, readmitting, "forgiven", false),
    /* 1.0.0 wrote none of the rest. */
    GB_MEMBER(shard_record, readmitter.session, "readmit_session", true),
    GB_MEMBER(shard_record, readmitter.number, "readmit_number", true),
    GB_OPTIONAL(shard_record, durable),
    GB_OPTIONAL(shard_record, restore_wanted),
    GB_OPTIONAL(shard_record, restoring),
    GB_OPTIONAL(shard_record, fresh_group),
    GB_OPTIONAL(shard_record, replaced_command),
    {0}};

void shards_save(const merger_state *merger, gb_sink *sink)
{
    for (uint32_t shard = 0, known = shards_known(merger); shard < known; shard++) {
        const shard_record *record = &merger->shards[shard];
        gb_msg *saved = gb_msg_new();
        gb_encode(gb_root(saved), shard_schema, record);
        gb_put_copy(gb_root(saved), "readmitted", gb_root(record->readmission));
        if (record->copies && record->copies->record.version)
            gb_group_write(&record->copies->record, gb_put_map(gb_root(saved), "group"));
        gb_put_bool(gb_root(saved), "registered", record->registration.request != NULL);
        save_and_destroy(sink, saved);
        if (record->registration.request)
            sink->message(sink, record->registration.request);
    }
}

gb_status shards_load_one(shard_record *record, gb_source *source, gb_error *err)
{
    GB_AUTO_MSG *saved = NULL;
    GB_AUTO_MSG *request = NULL;
    GB_TRY(source->message(source, &saved, err));
    GB_TRY(gb_decode(gb_root(saved), shard_schema, record, err));
    if (gb_has(gb_root(saved), "group")) {
        record->copies = gb_alloc(1, sizeof *record->copies);
        GB_TRY(gb_group_read(gb_field(gb_root(saved), "group"), &record->copies->record, err));
    }
    gb_reader in = gb_read(gb_root(saved), err);
    const gb_node readmission = gb_opt_map(&in, "readmitted");
    record->readmission = readmission.value ? gb_msg_from(readmission) : NULL;
    if (!gb_need_bool(&in, "registered") || in.status != GB_OK)
        return in.status;
    GB_TRY(source->message(source, &request, err));
    return registration_read(gb_root(request), &record->registration, err);
}

void shards_release(merger_state *merger)
{
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++) {
        shard_record *record = &merger->shards[shard];
        registration_release(&record->registration);
        registration_release(&record->refused);
        gb_msg_destroy(&record->readmission);
        gb_free(&record->slices);
        gb_free(&record->copies);
    }
}
