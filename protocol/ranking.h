/* The order in which aggregates pick numbers, on a shard and in the merger alike: NaN beats every
 * number, so that it is never hidden, and a tie goes to the lowest id. */
#pragma once

#include "protocol/constants.h"
#include "protocol/message.h"

/* Above 0 if `a` beats `b` as the largest or as the smallest, 0 for a tie. */
int gb_rank(gb_number a, gb_number b, bool largest);

/* An id and a value of 8 bytes each must fit in a reply. */
#define GB_MAX_TOP (GB_MAX_VALUE_BYTES / 16)

/* Keeps the largest values that it is offered, with their ids. */
typedef struct gb_top gb_top;

/* The values are of a matrix's dtype. Refuses to keep more than GB_MAX_TOP. */
gb_status gb_top_new(gb_dtype dtype, uint64_t keep, gb_top **top, gb_error *err);
void gb_top_destroy(gb_top **topp);

/* False if it would keep no value up to `value`. */
bool gb_top_wants(const gb_top *top, gb_number value);
/* Of a top of reals: it would keep nothing below this. */
double gb_top_floor(const gb_top *top);
void gb_top_offer(gb_top *top, uint64_t id, gb_number value);

/* Puts two arrays into `map`, best first, and empties the top. */
void gb_top_put(gb_top *top, gb_node map, const char *ids_key, const char *values_key);
