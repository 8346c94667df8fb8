/* The merger's part in checkpoints and restores.
 *
 * A checkpoint opens a view (common/service.h) of the catalog here, and is one command to the
 * shards to open theirs. A restore makes its objects under staged names, and gives all their real
 * names in one step. */
#pragma once

#include "services/merger/relay.h"

gb_handler admit_checkpoint, op_checkpoint;
gb_handler admit_row_names, op_load_row_names, op_commit_restore, op_abort_restore;

extern const relay_kind relay_checkpoint;
