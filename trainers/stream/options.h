/* What `train --stream` has beside a job's `training`. */
#pragma once

#include "client/client.h"

enum { STREAM_MAX_KEYS = 1 << 22, STREAM_ADMIT_AFTER = 2 };

typedef struct stream_options {
    /* What the user chose, or 0. */
    uint64_t max_keys, admit_after;
    double save_every, timeout; /* in seconds */

    /* Whoever runs the stream provides these. */
    bool saves_after_failure; /* since the cluster ends with the command */
    void *host;
    gb_wait_check *check;             /* optional: runs during every wait for the cluster */
    void (*keep_objects)(void *host); /* those that training_create has made so far */
    /* Returns false if it is too soon to show them, and is then asked again. */
    bool (*show)(void *listener, gb_node figures, bool is_last);
} stream_options;
