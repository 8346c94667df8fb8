/* Reads, writes and functions on matrices, relayed to the shards. */
#pragma once

#include "services/merger/relay.h"

gb_handler op_get, op_write, op_entries, op_psf, op_describe;

/* Relays `entries` or `scan` to the part that its cursor is in. */
gb_status access_page(merger_state *merger, const gb_layout *layout, gb_call *call, gb_error *err);

/* Whether a `psf` request names a function that writes. */
bool psf_changes(void *state, gb_node request);

extern const relay_kind relay_psf;
