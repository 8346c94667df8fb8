/* The operations on tables that the merger relays to the shards. Every table has a part on every
 * shard, and all have the same map, so one relay can carry several. */
#pragma once

#include "services/merger/mechanisms/relay.h"

gb_handler admit_tables;
/* pull, push, set_keys and delete_keys */
gb_handler op_access_keys;
gb_handler op_count_keys, op_set_lr, op_set_step, op_nearest;

extern const relay_kind relay_pull;
