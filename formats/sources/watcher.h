#pragma once

#include "common/base/error.h"

/* Optional. Asked before each read, and several times a second while a pipe or a server is silent.
 * Returning false stops the read with GB_INTERRUPTED, as does any signal handler that runs during a
 * wait for a pipe. */
typedef struct {
    bool (*carry_on)(void *context);
    void *context;
} gb_input_watcher;
