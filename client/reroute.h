/* Finishes the messages that shards have refused because their data has moved. They go to the
 * merger as they are, which splits them by the present map. docs/reference/protocol.md has the
 * rules. */
#pragma once

#include "client/channel.h"
#include "protocol/layout.h"

/* All zeros to begin with. */
typedef struct {
    gb_refused refused; /* which the client's channels fill */
    size_t examined;    /* how many of those are known to be for the merger */
    gb_list maps;       /* by object, of those whose map has changed */
} gb_rerouter;

void gb_rerouter_release(gb_rerouter *self);

/* Whether the object is known, or suspected, to have a newer map. */
bool gb_rerouter_is_stale(const gb_rerouter *self, const gb_layout *layout);
/* Whether a request to a shard names such a map. */
bool gb_rerouter_names_stale(const gb_rerouter *self, gb_node request);

/* Takes note of a map that the merger has just given. One that is older than was suspected counts
 * only if the client has `settled`, and has no request with a stale map under way. */
void gb_rerouter_learn(gb_rerouter *self, const gb_layout *layout, bool settled);
/* Whether a change to the object has gone to the merger since this was last asked. */
bool gb_rerouter_take_relayed(gb_rerouter *self, uint64_t object);

/* `channels` has the merger's, and then the shards' or NULL. Fails the refused calls that the
 * merger can't take, and gives it the others once no shard can refuse an earlier one. */
void gb_rerouter_advance(gb_rerouter *self, gb_channel *const *channels, size_t count,
                         int64_t now_ms);
/* Whether any request with a stale map is under way. */
bool gb_rerouter_is_busy(const gb_rerouter *self, gb_channel *const *channels, size_t count);
