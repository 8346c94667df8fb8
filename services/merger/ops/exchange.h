/* A worker's `exchange` that a shard has refused because its rows have moved. */
#pragma once

#include "services/merger/mechanisms/relay.h"

extern const relay_kind relay_exchange;

gb_status op_exchange(void *state, gb_call *call, gb_error *err);
