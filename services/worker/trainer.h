/* What a kind of job looks like to the worker. To add one, write a trainer and list it in worker.c.
 */
#pragma once

#include "client/client.h"

typedef struct {
    uint64_t number, count;
    uint64_t workers; /* how many take part in the job, this one included */
} task;

typedef struct {
    const char *kind;
    /* Prepares for a job's tasks. `settings` outlives the state. */
    gb_status (*open)(gb_client *client, gb_node settings, void **state, gb_error *err);
    /* Trains on one task, and gives its mean error; NaN if it had no examples. It must wait for the
     * client often, since that is when the worker renews its lease and notices that it should stop.
     */
    gb_status (*run)(void *state, task given, double *error, gb_error *err);
    void (*close)(void *state);
} trainer;

extern const trainer word2vec_trainer;
