/* Keeps a change that makes slices grow from applying on some shards only.
 *
 * Its commands get their numbers at once, but they and all later requests to those shards are held
 * back while each shard says whether it has the memory. The verdict is journaled. The commands then
 * go out either to be applied, past a limit if need be, or to be refused, which uses up the
 * numbers.
 */
#pragma once

#include "services/merger/relay.h"

/* Its shard must have been sent all earlier commands. */
void rehearsal_ask(merger_state *merger, relay_leg *leg);
/* Takes the reply to a read, if that was a rehearsal. */
bool rehearsal_hear(merger_state *merger, uint32_t shard, uint64_t tag, gb_msg *reply);
void rehearsal_end_if_cleared(merger_state *merger, const relay *pending);
gb_handler op_rehearsed;
