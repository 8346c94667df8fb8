/* Allocation for bookkeeping, whose size a limit bounds. Most of these end the process when memory
 * runs out. Memory whose size a user chooses (matrices, vocabularies) must be allocated with a
 * check. */
#pragma once

#include "common/base/error.h"

#include <stdbool.h>
#include <stddef.h>

#define GB_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define GB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GB_MAX(a, b) ((a) > (b) ? (a) : (b))

/* Wide enough for every int64_t and uint64_t, and for sums of them. */
__extension__ typedef __int128 gb_wide;

/* Calls `destroy(&variable)` when the variable leaves its scope. */
#define GB_AUTO(destroy) __attribute__((cleanup(destroy)))

/* Hands a pointer on, and clears the variable that held it. */
#define GB_MOVE(variable) ((__typeof__(variable))gb_move(&(variable)))
void *gb_move(void *pointer_to_pointer);

/* Returns `pointer`, which an allocator has just returned, unless it is NULL. */
__attribute__((returns_nonnull)) void *gb_allocated(void *pointer);

/* Zeroed, or NULL: for memory whose size a user chooses. */
void *gb_try_alloc(size_t count, size_t size);

/* Both take the address of an array's pointer, and return false with nothing changed if there is no
 * memory. The second leaves room for `needed` items, and more to spare when it has to grow. */
bool gb_try_resize(void *pointer_to_array, size_t count, size_t size);
bool gb_try_grow(void *pointer_to_array, size_t *room, size_t needed, size_t size);

/* Zeroed. */
__attribute__((returns_nonnull)) void *gb_alloc(size_t count, size_t size);
__attribute__((returns_nonnull)) void *gb_resize(void *pointer, size_t count, size_t size);
__attribute__((returns_nonnull)) char *gb_strdup(const char *text);
__attribute__((returns_nonnull)) char *gb_format(const char *format, ...) GB_PRINTF(1);

/* Frees and clears any pointer variable: `GB_AUTO(gb_free) char *path = ...`. */
void gb_free(void *pointer_to_pointer);
