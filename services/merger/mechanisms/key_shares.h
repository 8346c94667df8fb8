/* A table's `max_keys`, shared out among its parts. */
#pragma once

#include <stdint.h>

/* As evenly as the `keys` that each part must hold allow, so that it evicts no more than it must.
 */
void key_shares_fit(const uint64_t *keys, uint32_t parts, uint64_t max_keys, uint64_t *shares);
