/* Starts a change of the number of shards, or cancels one, and says how far it has come. */
#pragma once

#include "services/merger/state/state.h"

gb_handler admit_reshard, op_reshard;
