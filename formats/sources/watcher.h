#pragma once

#include "common/base/error.h"

/* Optional. Asked before each read, and several times a second while a pipe or a server is silent.
 * Returning false stops the read with GB_INTERRUPTED, as does any signal handler that runs during a
 * wait for a pipe. */
typedef struct {
    bool (*carry_on)(void *context);
    void *context;
    /* Optional. Comes before each wait for a pipe, so that the rows so far can be answered. The
     * pipe's format is then told from the lines that come at once. */
    gb_status (*before_wait)(void *context, gb_error *err);
} gb_input_watcher;

static inline gb_status gb_input_interrupted(const char *name, gb_error *err)
{
    return gb_fail(err, GB_INTERRUPTED, "interrupted while reading %s", name);
}

static inline gb_status gb_input_watch(gb_input_watcher watcher, const char *name, gb_error *err)
{
    return !watcher.carry_on || watcher.carry_on(watcher.context) ? GB_OK
                                                                  : gb_input_interrupted(name, err);
}
