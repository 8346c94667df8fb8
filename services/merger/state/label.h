/* What a shard keeps of an entry of the catalog. mechanisms/labels.h sends it. */
#pragma once

#include "services/merger/state/state.h"

/* The whole label. Of two labels of an object or with one name, the higher `revision` is newer. */
void labels_put(const merger_state *merger, const catalog_entry *entry, gb_node map);

/* The same without the row names, which a shard that gets it will ask for. */
void labels_put_brief(const merger_state *merger, const catalog_entry *entry, gb_node map);

/* Only what a rename changes. */
void labels_put_name(const merger_state *merger, const catalog_entry *entry, gb_node map);
