#include "services/merger/ops/drift.h"

#include "protocol/wire.h"
#include "services/merger/mechanisms/catalog.h"

#include <xxhash.h>

enum { DIGEST_MS = 2000 };

void drift_tick(merger_state *merger, int64_t now_ms)
{
    if (!gb_outbox_is_replicated(merger->out) || now_ms - merger->digested_ms < DIGEST_MS)
        return;
    merger->digested_ms = now_ms;
    const gb_list *catalog = &merger->catalog;
    const catalog_entry *entry =
        catalog->count ? catalog->items[(uint64_t)now_ms / DIGEST_MS % catalog->count] : NULL;
    gb_msg *request = gb_digests_request("take_digest", entry ? entry->id : 0);
    gb_put_u64(gb_root(request), "check", (uint64_t)now_ms | 1);
    gb_outbox_submit(merger->out, request);
}

static uint64_t digest_of(const merger_state *merger, const catalog_entry *entry)
{
    GB_AUTO_MSG *piece = gb_msg_new();
    const uint64_t counters[] = {merger->last_object, merger->last_job,   merger->last_event,
                                 merger->last_seed,   merger->jobs.count, merger->catalog.count};
    const gb_node numbers = gb_put_list(gb_root(piece), "numbers");
    for (size_t i = 0; i < GB_COUNT(counters); i++)
        gb_put_u64(numbers, NULL, counters[i]);
    for (uint32_t shard = 0; shard < merger->shard_count; shard++)
        gb_put_u64(numbers, NULL, merger->shards[shard].last_command);
    if (entry)
        gb_put_str(gb_root(piece), "name", entry->name);
    if (entry && entry->layout)
        gb_layout_write(entry->layout, gb_root(piece));
    if (entry && entry->model)
        weights_put(entry->model->values, gb_root(piece));
    const gb_bytes *frames;
    uint64_t digest = 0;
    for (size_t i = 0, count = gb_msg_encode(piece, &frames); i < count; i++)
        digest = XXH3_64bits_withSeed(frames[i].data, frames[i].size, digest);
    return digest;
}

gb_status op_take_digest(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t object = gb_need_u64(&in, "object", 0, UINT64_MAX);
    const uint64_t id = gb_need_u64(&in, "check", 1, UINT64_MAX);
    if (in.status != GB_OK || !gb_digests_are_wanted(merger->out))
        return in.status;
    const catalog_entry *entry = catalog_find_id(merger, object);
    GB_AUTO(gb_free) char *what = gb_format("its counters or '%s'", entry ? entry->name : "");
    gb_digests_note(&merger->digests, merger->out, id, object, digest_of(merger, entry), what);
    return GB_OK;
}

gb_status op_compare_digest(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    return gb_digests_compare(&merger->digests, merger->out, call->request, err);
}
