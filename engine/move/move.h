/* One shard's side of giving a matrix or a table a new map, while its part goes on serving.
 *
 * What is to leave goes out in **parcels**: first all of it, in a sweep, and then whatever has
 * changed since it went. What arrives is kept out of sight until the move is finished.
 *
 * What has arrived is saved. What has been sent is not, so a sender that restarts must begin anew.
 */
#pragma once

#include "engine/move/types.h"

/* `order` has the object's description, and its next `object` and `map` in the map `to`. `held`
 * and `functions` must outlive the move. It takes the memory of a dense matrix's next slice. */
gb_status gb_part_move_new(gb_node order, uint32_t shard, gb_part held, gb_psf_table *functions,
                           gb_part_move **move, gb_error *err);
/* Undoes it, unless it was finished. */
void gb_part_move_destroy(gb_part_move **movep);

/* Adds, by shard, about how much memory its parcels will take there, and how many bytes they have.
 */
void gb_part_move_estimate(const gb_part_move *move, uint64_t *memory, uint64_t *bytes);
/* The memory that it was granted for a next slice, and has yet to use. */
uint64_t gb_part_move_promised(const gb_part_move *move);
/* From now on it notes changes, and has parcels to send. */
void gb_part_move_start(gb_part_move *move);
/* The part takes no more changes for now, so what goes last is due. */
void gb_part_move_pause(gb_part_move *move);

/* Adds to `backlog`. It fails if it has lacked the memory to note a change. */
gb_status gb_part_move_backlog(const gb_part_move *move, gb_backlog *backlog, gb_error *err);

/* Adds at most one parcel for each shard, which may be this one. */
void gb_part_move_pack(gb_part_move *move, gb_shipment *shipment);
/* Takes a parcel that anyone may have sent. */
gb_status gb_part_move_take(gb_part_move *move, uint32_t source, gb_node parcel, gb_error *err);
/* Copies up to `*room` bytes of a dense slice into the next, which leaves less for the finish. */
void gb_part_move_keep(gb_part_move *move, size_t *room);

/* Adds to the list what the parts of a table must agree on: its `object`, `step`, `clock` and
 * `round`, and with `max_keys` the `keys` that it has for each next part. */
void gb_part_move_report(const gb_part_move *move, gb_node list);
/* Takes the new map, and returns what the shard now holds. The move takes the old part, if that is
 * another. `terms` has the `step`, `clock`, `round`, `lr` and `key_share` of a table, or is absent.
 */
gb_part gb_part_move_finish(gb_part_move *move, gb_node terms);
/* Frees some of a slice that is no longer needed, after a finish or in place of one. Returns
 * whether the rest is little enough to destroy without a pause. */
bool gb_part_move_discard(gb_part_move *move);
/* Lets go of the part that it has borrowed, in place of a finish. */
void gb_part_move_undo(gb_part_move *move);

/* What has arrived. It is loaded into a new move of the same order. */
void gb_part_move_save(const gb_part_move *move, gb_sink *sink);
gb_status gb_part_move_load(gb_part_move *move, gb_source *source, gb_error *err);
