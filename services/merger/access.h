/* Reads, writes and functions on matrices, relayed to the shards. */
#pragma once

#include "services/merger/relay.h"

gb_handler op_get, op_write, op_entries, op_psf, op_describe;

/* Whether a `psf` request names a function that writes. */
bool psf_changes(void *state, gb_node request);

extern const relay_kind relay_psf;
