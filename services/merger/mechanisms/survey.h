/* Works out, from the shards' inventories, which matrices and tables a cluster has. */
#pragma once

#include "services/merger/state/state.h"

/* What the shards have of one object. */
typedef struct {
    uint64_t id;
    gb_msg *slice;    /* the description with the newest map */
    gb_layout layout; /* that map */
    gb_msg *label;    /* all that any label has, and the newest of each field */
    uint64_t revision;
    bool held[GB_MAX_SHARDS];
} found_object;

/* Adds a page of a shard's inventory to a list of found_object, by id. */
gb_status survey_add(gb_list *found, uint32_t shard, gb_node page, gb_error *err);
void survey_release(gb_list *found);

/* Gives each object a name of its own, and returns its entry for the catalog, in the form of
 * catalog_save. One that lacks a part on a shard that is `trusted` to have all its data was being
 * created or dropped, and is `pending`. The caller destroys the messages. */
gb_list survey_conclude(const merger_state *merger, const gb_list *found, const bool *trusted);
