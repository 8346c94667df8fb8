/* Memory whose size a user chooses. It is refused unless it fits the limit, and the machine can
 * back every page of it along with the untouched pages of all that was granted before. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>

#define GB_CACHE_LINE 64
/* A block of at least this size is aligned to it. */
#define GB_HUGE_PAGE ((size_t)2 << 20)

/* Zeroed, and aligned to a cache line. NULL, with GB_OUT_OF_MEMORY in `err`, if there is no room.
 */
void *gb_pages_alloc(size_t bytes, gb_error *err);
/* The same, but it may pass the limit: for a request that frees as much before it ends. */
void *gb_pages_borrow(size_t bytes, gb_error *err);

/* Like realloc, for `bytes` above 0. Large blocks move without a copy, and their new pages take no
 * memory until they are written. If it fails, the old block is as it was up to `bytes`. A long call
 * may pause before a block shrinks, and while one is freed. */
void *gb_pages_resize(void *pages, size_t old_bytes, size_t bytes, gb_error *err);

/* `bytes` is the size that it was asked for with. */
void gb_pages_free(void *pages, size_t bytes);

/* Gives the system back some whole pages of a large block, which still counts until it is freed. */
void gb_pages_discard(void *pages, size_t bytes);

/* What a block of this size counts as. */
size_t gb_pages_footprint(size_t bytes);
/* Fails as allocations with this much footprint would. */
gb_status gb_pages_check(size_t footprint, gb_error *err);
/* The footprint of all that is granted, and roughly how much more is neither that nor reserved. */
uint64_t gb_pages_used(void);
uint64_t gb_pages_spare(void);
/* Brings the latter up to date with what other programs have taken. */
void gb_pages_measure(void);
/* For memory that can be done without: whether it is spare, also while the limit is lifted. */
bool gb_pages_can_spare(size_t footprint);

/* What is promised to changes that are yet to come. It doesn't make an allocation fail. */
uint64_t gb_pages_reserved(void);
void gb_pages_set_reserved(uint64_t bytes);

/* The limit is `max_bytes`, unless that is 0, and also keeps some of the machine's memory free for
 * messages. At first it is lifted, so that a start can load whatever was once accepted. */
void gb_pages_set_limit(uint64_t max_bytes);
/* Returns whether it was enforced before. */
bool gb_pages_enforce_limit(bool enforced);

/* What a part of a matrix or a table takes. */
typedef struct {
    uint64_t bytes;
    uint64_t entries; /* the keys of a table or a sparse matrix */
} gb_part_size;
