/* Keeps a change that makes slices grow from applying on some shards only.
 *
 * It is held, without numbers, while each shard says whether it has the memory. The verdict is
 * journaled. The change is then refused, or issued to be applied, past a limit if need be. Later
 * relays are held behind it, except those about a dense matrix and reads of another object, which
 * can neither see nor alter what it does. So a shard that dies meanwhile holds up only what needs
 * that shard.
 *
 * The first relay that is held is the one in its dry run. */
#pragma once

#include "services/merger/mechanisms/relay.h"

/* Takes the relay if it needs a dry run, or must follow one that is held. */
bool dry_run_hold(merger_state *merger, relay *pending);
/* Asks the shards about the first relay that is held, if there is one. */
void dry_run_begin(merger_state *merger);
/* Takes the reply to a read, if that was a dry run. */
bool dry_run_hear(merger_state *merger, uint32_t shard, uint64_t tag, gb_msg *reply);
/* Submitted by the merger, so that the journal has the verdict. */
gb_handler op_end_dry_run;

/* Gives each held leg to the shard `why` for its answer. */
void dry_run_fail_shard(merger_state *merger, uint32_t shard, const gb_error *why);
/* Refuses the held reads that started before that time. */
void dry_run_expire_reads(merger_state *merger, int64_t due_ms, const gb_error *why);
