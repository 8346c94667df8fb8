/* Changing the number of shards while they serve. All objects move together, in these phases:
 *
 * PREPARING  Every shard, old and new, must be there, and have cleared up after earlier moves.
 * COPYING    They are told each object's next map. If all have room, they send each other what
 *            changes hands, and then the changes to it, until little is left.
 * PAUSED     They refuse calls for the time being, and send the rest. If that takes too long, they
 *            go back to copying. Otherwise one journal record here switches all the maps.
 * CLEARING   They drop what they no longer hold, or what had arrived if the move was undone.
 *
 * The steps go to the shards as commands, so each relay is before the pause on all shards or after
 * the switch on all. A shard that restarts forgets what it has sent, so the move then goes back to
 * PREPARING for another attempt. move_watch.h decides when to take each step. */
#pragma once

#include "services/merger/mechanisms/relay.h"

/* Of the commands that carry the steps. */
extern const relay_kind relay_move;

/* The shards that take part are those below this. */
uint32_t move_span(const merger_state *merger);
/* Of no matrix. It has a part on each of the first `count` shards. */
gb_layout move_spread(const merger_state *merger, uint32_t count);

void move_start(merger_state *merger, uint32_t to);
/* Undoes a move that has not switched. With `why` it ends, and without it is tried again. */
void move_undo(merger_state *merger, const gb_error *why);

/* For a rebuild of the catalog. The first gives up this merger's own move, and tells no shard. The
 * second ends another merger's on one shard. It switches to the catalog's maps if there is a list
 * of `steps`, with each table's `object`, `step`, `lr` and `max_keys` by id, and otherwise undoes
 * the move. */
void move_forget(merger_state *merger, const gb_error *why);
void move_settle(merger_state *merger, uint32_t shard, uint64_t attempt, gb_node steps);

/* Each of these comes right after the commands that make or drop the object's slices. */
void move_note_created(merger_state *merger, const catalog_entry *entry);
void move_note_dropped(merger_state *merger, const gb_layout *layout);

/* A new request that takes the `step` "begin", "pause", "resume", "switch", "retry", "fail" or
 * "end", unless the move has gone on by then. The merger submits it to itself. */
gb_msg *move_request(const merger_state *merger, const char *step);
gb_handler op_advance_move;

/* Puts the `move` that is under way, or else the `last_move` if there was one, and `reshards`. */
void move_report(const merger_state *merger, gb_node map);
/* In bytes: what it has sent, and about what it will have sent in all. */
void move_measure(const merger_state *merger, uint64_t *moved, uint64_t *total);

void move_save(const merger_state *merger, gb_node head);
gb_status move_load(merger_state *merger, gb_node head, gb_error *err);
