#include "common/base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *gb_move(void *pointer_to_pointer)
{
    void *pointer;
    void *const none = NULL;
    memcpy(&pointer, pointer_to_pointer, sizeof pointer);
    memcpy(pointer_to_pointer, &none, sizeof none);
    return pointer;
}

void *gb_allocated(void *pointer)
{
    if (!pointer) {
        fputs("gradbus: out of memory\n", stderr);
        _Exit(EXIT_FAILURE);
    }
    return pointer;
}

void *gb_try_alloc(size_t count, size_t size)
{
    /* glibc's calloc passes over the thread's cache of small blocks, and takes a lock. A compiler
     * would turn malloc and memset back into it. */
    enum { SMALL = 1024 };
    count = GB_MAX(count, 1);
    if (count > SMALL || size > SMALL || count * size > SMALL)
        return calloc(count, size);
    void *block = malloc(count * size);
    if (block)
        explicit_bzero(block, count * size);
    return block;
}

bool gb_try_resize(void *pointer_to_array, size_t count, size_t size)
{
    void *array;
    memcpy(&array, pointer_to_array, sizeof array);
    array = reallocarray(array, GB_MAX(count, 1), GB_MAX(size, 1));
    if (array)
        memcpy(pointer_to_array, &array, sizeof array);
    return array != NULL;
}

bool gb_try_grow(void *pointer_to_array, size_t *room, size_t needed, size_t size)
{
    if (*room && needed <= *room)
        return true;
    const size_t grown = GB_MAX(needed, *room + *room / 2 + 1);
    if (!gb_try_resize(pointer_to_array, grown, size))
        return false;
    *room = grown;
    return true;
}

void *gb_alloc(size_t count, size_t size)
{
    return gb_allocated(gb_try_alloc(count, size));
}

void *gb_resize(void *pointer, size_t count, size_t size)
{
    return gb_allocated(reallocarray(pointer, GB_MAX(count, 1), size));
}

char *gb_strdup(const char *text)
{
    return gb_allocated(strdup(text));
}

char *gb_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    const int size = vasprintf(&text, format, args);
    va_end(args);
    return gb_allocated(size < 0 ? NULL : text);
}

void gb_free(void *pointer_to_pointer)
{
    free(gb_move(pointer_to_pointer));
}
