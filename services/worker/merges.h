/* A worker's part in its job's model: one merge a round, in whichever mode the model has. */
#pragma once

#include "client/client.h"

typedef struct {
    gb_client *client;
    const char *worker;
    uint64_t model;
    gb_msg *latest; /* the merger's last reply */
} merges;

gb_status merges_join(merges *rounds, gb_error *err);
void merges_release(merges *rounds);

/* From a join until a release, or a merge that fails. */
bool merges_is_member(const merges *rounds);

/* A map with the model's `weights` and `momentum`, which lasts until the next merge. */
gb_node merges_latest(const merges *rounds);

/* Begins this round's merge. A model with weights also needs `updates` and `momentum`. */
gb_msg *merges_request(const merges *rounds, double error);

/* Takes the request, and waits until this worker may start its next round. Values that are not
 * finite fail with advice. GB_INTERRUPTED means that the task is over: the model has converged, or
 * the task has gone to another worker. */
gb_status merges_send(merges *rounds, gb_msg *request, gb_error *err);

/* `metrics` is a map of numbers. */
gb_status merges_report_validation(merges *rounds, double error, gb_node metrics, gb_error *err);
