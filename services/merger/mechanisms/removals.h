/* The last thing that is done for a shard which resharding removes, so that it can be stopped: its
 * blocks of jobs' files go to its heir, and the merger notes how far each of its sessions had got.
 * A client that it never answered can then learn whether its change was applied. */
#pragma once

#include "services/merger/state/state.h"

/* Whether that is done for all that are leaving. If not, it takes the work up or on. */
bool removals_advance(merger_state *merger);

gb_handler op_note_removal, op_removed_session;

void removals_save(const merger_state *merger, gb_node head);
void removals_load(merger_state *merger, gb_node head);
