/* Loads a shared library when it is first needed. libcurl and libarchive bring some forty others
 * with them, which every command would otherwise wait for as it starts. */
#pragma once

#include "common/base/error.h"

#include <stddef.h>

typedef struct {
    const char *name;
    void *pointer; /* to the pointer that is to hold the function */
} gb_symbol;

typedef struct {
    const char *file, *package;
    const gb_symbol *symbols;
    size_t count;
    void (*set_up)(void); /* optional; runs once */
    bool loaded;
} gb_library;

/* Any thread may call it. `input` is the name of what needs the library. */
gb_status gb_library_load(gb_library *library, const char *input, gb_error *err);
