/* What the user chose for `gradbus serve`. */
#pragma once

#include "common/monitor/address.h"

typedef struct {
    const char *model;   /* a path, or a name in the cluster */
    const char *merger;  /* NULL for a file */
    double timeout;      /* for the cluster's services */
    uint64_t max_memory; /* of a local copy */
    const char *positive;
    bool reconstruct;

    gb_address address;
    const char *token_file, *user; /* or NULL */
    uint64_t threads, max_body, max_rows, max_connections;
    double request_timeout;
} serve_settings;

enum { SERVE_MOST_TOP = 10000, SERVE_MOST_ANSWER_BYTES = 64 << 20 };

/* How often a file or the cluster is asked for changes. */
enum { SERVE_POLL_MS = 100 };
