/* The named objects of a cluster: matrices, tables and models. */
#pragma once

#include "services/merger/state/state.h"

catalog_entry *catalog_find(const merger_state *merger, const char *name);
catalog_entry *catalog_find_id(const merger_state *merger, uint64_t id);

/* The object with a request's `object` id, which follows it through a rename, or else its `name`.
 */
gb_status catalog_need(const merger_state *merger, gb_node request, catalog_entry **entry,
                       gb_error *err);
/* The same, if it is of that kind: "matrix", "table" or "model". */
gb_status catalog_need_kind(const merger_state *merger, const char *kind, gb_node request,
                            catalog_entry **entry, gb_error *err);

/* The object of that name, unless it is still being created. */
gb_status catalog_need_complete(const merger_state *merger, const char *name, catalog_entry **entry,
                                gb_error *err);
/* An item of a request's list, which must be a valid name. */
gb_status catalog_read_name(gb_node names, size_t index, const char **name, gb_error *err);

/* Files an entry with a checked request's metadata. The caller gives it its layout or model. */
catalog_entry *catalog_add(merger_state *merger, uint64_t id, const char *name, gb_node request);

const char *catalog_kind_of(const catalog_entry *entry);
void catalog_describe(const catalog_entry *entry, gb_node map);
void catalog_announce(merger_state *merger, const catalog_entry *entry, const char *change);
/* A retryable refusal while the entry is pending. */
gb_status catalog_check_complete(const catalog_entry *entry, gb_error *err);

gb_status catalog_check_unused(const merger_state *merger, const char *name, gb_error *err);
/* Drops what has the name now. */
void catalog_rename(merger_state *merger, catalog_entry *entry, const char *name);

/* With a call, its reply waits until the shards have freed the memory. */
void catalog_drop(merger_state *merger, catalog_entry *entry, gb_call *call);

/* The layout of the next object. All sparse ones have the same slots, since a call to several
 * tables is split by one map. */
void catalog_plan(const merger_state *merger, const gb_shape *shape, uint64_t block,
                  gb_layout *layout);

bool catalog_is_on(const catalog_entry *entry, uint32_t shard);
bool catalog_uses_shard(const merger_state *merger, uint32_t shard);

/* Takes every matrix and table out of the catalog, and tells nobody. */
void catalog_forget_slices(merger_state *merger);

/* Drops each object that the shard should hold and doesn't, unless it is to be restored, and has it
 * drop what the catalog lacks. */
void catalog_reconcile(merger_state *merger, uint32_t shard, const shard_registration *sent);

/* The whole catalog for a snapshot, or some of it for a checkpoint. */
void catalog_save(const gb_list *entries, gb_sink *sink);
item_loader catalog_load_entry;
void catalog_release(merger_state *merger);
