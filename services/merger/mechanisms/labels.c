#include "services/merger/mechanisms/labels.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/mechanisms/shards.h"

#include <inttypes.h>

enum { LABELED_AT_ONCE = 256 };

char *labels_fallback_name(uint64_t object)
{
    return gb_format("unnamed-%" PRIu64, object);
}

static gb_status finish_label(const relay *done, gb_node reply, gb_error *err)
{
    (void)reply, (void)err;
    for (size_t i = 0; i < relays_count(done->merger); i++) {
        relay *other = (relay *)relays_at(done->merger, i);
        if (other->kind == done->kind && other->ticket.session == done->ticket.session &&
            other->ticket.number == done->ticket.number)
            other->ticket = (gb_ticket){0};
    }
    return GB_OK;
}

const relay_kind relay_label = {"label", finish_label};

/* `*labels` is the list to fill before the relay is started. */
static relay *new_command(merger_state *merger, uint32_t shard, uint64_t object, gb_call *call,
                          gb_node *labels)
{
    const gb_layout layout = {{.rows = 1, .cols = 1}, object, 1, 1, {shard}, .bounds = {0, 1}};
    relay *pending = relay_new(merger, &relay_label, &layout, call, true);
    *labels = gb_put_list(relay_add_leg(pending, 0, "label_slices"), "labels");
    return pending;
}

static void send_whole(merger_state *merger, const catalog_entry *entry, uint32_t shard)
{
    gb_node labels;
    relay *pending = new_command(merger, shard, entry->id, NULL, &labels);
    labels_put(merger, entry, gb_put_map(labels, NULL));
    relays_start(pending);
}

void labels_send(merger_state *merger, const catalog_entry *entry)
{
    for (uint32_t part = 0; entry->layout && part < entry->layout->part_count; part++)
        send_whole(merger, entry, entry->layout->shards[part]);
}

void labels_rename(merger_state *merger, const gb_list *entries, gb_call *call)
{
    for (uint32_t shard = 0; !call->legacy && shard < GB_MAX_SHARDS; shard++) {
        relay *pending = NULL;
        gb_node labels = {0};
        for (size_t i = 0; i < entries->count; i++) {
            const catalog_entry *entry = entries->items[i];
            if (!catalog_is_on(entry, shard))
                continue;
            if (!pending)
                pending = new_command(merger, shard, entry->id, call, &labels);
            labels_put_name(merger, entry, gb_put_map(labels, NULL));
        }
        if (pending)
            relays_start(pending);
    }
}

/* A name that a rebuild made up must not stand in for the real one, which may yet come back. */
static bool is_worth_keeping(const catalog_entry *entry)
{
    GB_AUTO(gb_free) char *fallback = labels_fallback_name(entry->id);
    return !entry->pending && strcmp(entry->name, fallback) != 0;
}

void labels_hear(merger_state *merger, uint32_t shard, gb_node heartbeat)
{
    if (!gb_has(heartbeat, "unlabeled") || merger->shards[shard].commands.count)
        return;
    gb_error ignored; /* the array is then empty */
    gb_reader in = gb_read(heartbeat, &ignored);
    const gb_array asked = gb_need_array(&in, "unlabeled", GB_UINT64);
    GB_AUTO_MSG *request = gb_request_new("label_objects");
    gb_put_u64(gb_root(request), "shard", shard);
    const gb_node ids = gb_put_list(gb_root(request), "objects");
    for (size_t i = 0; i < asked.count && gb_length(ids) < LABELED_AT_ONCE; i++) {
        const catalog_entry *entry = catalog_find_id(merger, ((const uint64_t *)asked.data)[i]);
        if (entry && catalog_is_on(entry, shard) && is_worth_keeping(entry))
            gb_put_u64(ids, NULL, entry->id);
    }
    if (gb_length(ids))
        gb_outbox_submit(merger->out, GB_MOVE(request));
}

gb_status op_label_objects(void *state, gb_call *call, gb_error *err)
{
    uint32_t shard;
    GB_TRY(shards_read_id(state, call->request, &shard, err));
    gb_reader in = gb_read(call->request, err);
    const gb_array ids = gb_need_array(&in, "objects", GB_UINT64);
    for (size_t i = 0; i < ids.count; i++) {
        const catalog_entry *entry = catalog_find_id(state, ((const uint64_t *)ids.data)[i]);
        if (entry && catalog_is_on(entry, shard))
            send_whole(state, entry, shard);
    }
    return in.status;
}
