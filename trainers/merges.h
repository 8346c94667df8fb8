/* A worker's part in its job's model: one merge a round, in whichever mode the model has. */
#pragma once

#include "client/client.h"

typedef struct {
    gb_client *client;
    const char *worker;
    uint64_t model;
    gb_msg *latest; /* the merger's last reply */
    uint64_t round; /* from that reply; always 0 in async mode */
    bool converged;
    bool claimed; /* a copy, since its last report */
} merges;

gb_status merges_join(merges *rounds, gb_error *err);
void merges_release(merges *rounds);

/* From a join until a release, or a merge that fails. */
bool merges_is_member(const merges *rounds);

/* Whether a merge may wait for other workers. */
bool merges_keep_step(const merges *rounds);

/* Whether the last join or merge was interrupted because the model has converged. */
bool merges_has_converged(const merges *rounds);

/* A map with the model's `weights` and `momentum`, which lasts until the next merge. */
gb_node merges_latest(const merges *rounds);

/* Begins this round's merge. A model with weights also needs `updates` and `momentum`. */
gb_msg *merges_request(const merges *rounds, double error);

/* Takes the request, and waits until this worker may start its next round. Values that are not
 * finite fail with advice. GB_INTERRUPTED means that the task is over: the model has converged, or
 * the task has gone to another worker. */
gb_status merges_send(merges *rounds, gb_msg *request, gb_error *err);

/* Of our own well-formed requests, a service finds fault only with values that are not finite. This
 * turns such a refusal into advice. */
gb_status merges_advise(gb_status status, gb_error *err);

/* Waits until this worker alone may fill one of the job's copies of its tables, which count from 1.
 * The claim ends with its report. GB_INTERRUPTED means that the task is over. */
gb_status merges_claim_copy(merges *rounds, uint64_t *copy, gb_error *err);

/* `score` has the `error` and a map of `metrics`: those of the latest weights, or of the claimed
 * copy, whose `step` it then has too. A model without weights fails unless a copy was claimed. */
gb_status merges_report_validation(merges *rounds, gb_node score, gb_error *err);
