#include "services/merger/state/label.h"

enum { ROOM_BESIDE_ROW_NAMES = 1 << 20 };

/* Every change of a name is an event, so the number of the last one orders them. */
void labels_put_name(const merger_state *merger, const catalog_entry *entry, gb_node map)
{
    gb_put_u64(map, "object", entry->id);
    gb_put_str(map, "name", entry->name);
    gb_put_u64(map, "revision", merger->last_event);
}

void labels_put_brief(const merger_state *merger, const catalog_entry *entry, gb_node map)
{
    labels_put_name(merger, entry, map);
    gb_put_copy(map, "settings", gb_field(gb_root(entry->metadata), "settings"));
    if (entry->block)
        gb_put_u64(map, "block", entry->block);
}

void labels_put(const merger_state *merger, const catalog_entry *entry, gb_node map)
{
    const gb_node metadata = gb_root(entry->metadata);
    labels_put_brief(merger, entry, map);
    gb_put_bool(map, "whole", true);
    /* A command that a shard can't read would hold up all later ones. */
    if (gb_msg_payload_bytes(entry->metadata) >= GB_MAX_MESSAGE_BYTES - ROOM_BESIDE_ROW_NAMES)
        return;
    gb_put_copy(map, "row_names", gb_field(metadata, "row_names"));
    gb_put_copy(map, "notes", gb_field(metadata, "notes"));
}
