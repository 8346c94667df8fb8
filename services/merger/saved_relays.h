/* Relayed changes in a snapshot, so that a restart drives them to their end. */
#pragma once

#include "services/merger/merger.h"

void relays_save(const merger_state *merger, gb_sink *sink);
item_loader relays_load_one;
