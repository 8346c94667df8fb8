/* What a copy answers while it is not the primary. */
#pragma once

#include "common/server/dispatch.h"

/* Its reply to `hello`, or else a retryable refusal. Each has `standby`. */
gb_msg *gb_standby_answer(gb_dispatcher *dispatcher, gb_node request);
