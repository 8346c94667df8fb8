/* Keeps the shards told of what only the catalog would know of a matrix or table: its name, the
 * user's settings, its row names and its notes. ops/rebuild.h has the use for them. */
#pragma once

#include "services/merger/mechanisms/relay.h"
#include "services/merger/state/label.h"

extern const relay_kind relay_label;

/* Sends the whole label to each shard of the entry. */
void labels_send(merger_state *merger, const catalog_entry *entry);

/* Sends the names of these catalog entries. The call's reply waits until one shard has them, so
 * that neither a lost merger undoes it, nor a shard that is away holds it up. */
void labels_rename(merger_state *merger, const gb_list *entries, gb_call *call);

/* Answers a heartbeat's list of `unlabeled` objects, by submitting op_label_objects. */
void labels_hear(merger_state *merger, uint32_t shard, gb_node heartbeat);
gb_handler op_label_objects;

/* The name of an object whose label no shard has. The caller frees it. */
char *labels_fallback_name(uint64_t object);
