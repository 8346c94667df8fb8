/* What a primary reads from its data directory for a follower: the bytes of its journal as they
 * are, and for one that can't go on from there, first a base of whole files. intake.h is the other
 * end. A place is a position in bytes of this directory's journal. */
#pragma once

#include "common/storage/store.h"

typedef struct gb_shipment gb_shipment;

/* For one follower. The store outlives it, and is not reloaded meanwhile. */
gb_shipment *gb_shipment_new(gb_store *store);
void gb_shipment_destroy(gb_shipment **shipmentp);

/* The place after that many records, or 0 if the journal no longer goes back so far. */
uint64_t gb_shipment_locate(const gb_shipment *shipment, uint64_t records);

/* Whether there are no bytes after the place. */
bool gb_shipment_is_at_end(const gb_shipment *shipment, uint64_t place);

/* Puts some `journal` bytes from a place on, which may end inside a record, or else one `large`
 * record. It also puts the `place` after them, to which it also moves. */
gb_status gb_shipment_read_journal(gb_shipment *shipment, uint64_t *place, gb_node map,
                                   gb_error *err);

/* Puts the description of a new `base`: the newest snapshot, and the files of jobs. Returns the
 * place at which the journal goes on from it. GB_UNAVAILABLE while a snapshot must be awaited. */
gb_status gb_shipment_open_base(gb_shipment *shipment, gb_node map, uint64_t *place, gb_error *err);

/* Puts the `piece` of that base that gb_intake_ask has asked for. */
gb_status gb_shipment_read_base(gb_shipment *shipment, gb_node wanted, gb_node map, gb_error *err);
void gb_shipment_close_base(gb_shipment *shipment);

/* Keeps the journal from this place on, within limits. With 0, none is kept for followers. */
void gb_store_pin(gb_store *store, uint64_t place);

/* The files so far are damaged, so only those that begin with a new snapshot will be shipped. */
void gb_store_ship_anew(gb_store *store);
