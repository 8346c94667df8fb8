/* Memory whose size a user chooses. It is refused unless the machine can back every page of it,
 * along with the untouched pages of all that was granted before. */
#pragma once

#include "protocol/error.h"

#include <stddef.h>

#define GB_CACHE_LINE 64

/* Zeroed, and aligned to a cache line. NULL, with GB_OUT_OF_MEMORY in `err`, if there is no room.
 */
void *gb_pages_alloc(size_t bytes, gb_error *err);

/* Like realloc, for `bytes` above 0. Large blocks move without a copy, and their new pages take no
 * memory until they are written. If it fails, the old block is as it was. */
void *gb_pages_resize(void *pages, size_t old_bytes, size_t bytes, gb_error *err);

/* `bytes` is the size that it was asked for with. */
void gb_pages_free(void *pages, size_t bytes);
