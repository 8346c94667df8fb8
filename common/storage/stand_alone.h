/* The operator's way to make a directory that had copies a lone service's again. */
#pragma once

#include "common/storage/store.h"

/* If the marker is in the directory of a store that has just been opened, removes it, and with
 * `obeys` first forgets the epochs and the id by which the other copies knew this one. */
gb_status gb_stand_alone_if_marked(gb_store *store, bool obeys, gb_error *err);
