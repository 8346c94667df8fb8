/* A shard that resharding has removed may be stopped at once, or another may take its place. The
 * merger then says what became of the changes that it did not answer. */
#pragma once

#include "client/channel.h"

/* Asks the merger, unless it is being asked. */
void gb_removal_inquire(gb_channel *shard, gb_channel *merger, int64_t now_ms);

/* Acts on the merger's answer, and asks by itself if the shard doesn't know the session. */
void gb_removal_advance(gb_channel *shard, gb_channel *merger, int64_t now_ms);
