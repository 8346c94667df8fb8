/* What a follower does with the bytes of shipping.h. It journals and replays the primary's records.
 * A base goes into a folder of its own, and takes the place of the old files once it is whole. */
#pragma once

#include "common/storage/store.h"

typedef struct gb_intake gb_intake;

/* The store outlives it. */
gb_intake *gb_intake_new(gb_store *store);
/* Gives up the start of a record, and a base that is not whole. */
void gb_intake_destroy(gb_intake **intakep);

/* Takes the next bytes of the primary's journal. After an error, the journal has the records so
 * far, and the intake is of no more use. The code is GB_MALFORMED for damage, and GB_FAILED for a
 * record that is journaled but can't be replayed, with which the service can't go on. */
gb_status gb_intake_take_journal(gb_intake *intake, gb_array bytes, gb_error *err);
gb_status gb_intake_take_large(gb_intake *intake, gb_node large, gb_error *err);

gb_status gb_intake_open_base(gb_intake *intake, gb_node base, gb_error *err);

/* While a base is open: fills in what to ask for, and takes the answer. Once the base is `*whole`,
 * the store must be reloaded. Damage is GB_MALFORMED. */
bool gb_intake_has_base(const gb_intake *intake);
void gb_intake_ask(const gb_intake *intake, gb_node wanted);
gb_status gb_intake_take_piece(gb_intake *intake, gb_array piece, bool *whole, gb_error *err);

/* Before a directory is loaded: puts a whole base in place, and removes any other. */
gb_status gb_intake_finish_install(const char *directory, gb_error *err);
