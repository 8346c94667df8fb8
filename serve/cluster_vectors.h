/* Vectors in the cluster, which the shards search for each request. */
#pragma once

#include "serve/model.h"

/* For a table, or a matrix that has words. `description` is the reply to a `lookup` with contents.
 * Anything else gets an error that says why it can't be served. */
gb_status cluster_vectors_open(const serve_settings *settings, gb_node description,
                               served_model **model, gb_error *err);

/* The request for that. */
gb_msg *cluster_vectors_lookup(const char *name);
