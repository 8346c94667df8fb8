/* Training in rounds, for models whose rows are in tables. In a round a worker lists the keys that
 * some examples touch, pulls those rows once, trains on its own copy, and pushes each row's change.
 * The shards combine the changes of workers that trained side by side (engine/table/round.h).
 *
 * A trainer supplies `list` and `train`. This module chooses the rounds, cuts each into pieces for
 * the worker's threads, and talks to the shards. It lists one round while another's rows travel, so
 * a piece may be trained after later ones were listed, even during the worker's next task. */
#pragma once

#include "trainers/rounds/spec.h"

typedef struct row_rounds row_rounds;

/* For `prepare`: the examples in a full round, which is also the best size for a task. */
uint64_t rounds_length(rounds_pace pace, uint64_t examples, uint64_t workers);

/* For `open`. It copies the spec, whose tables must outlive it. */
gb_status rounds_new(gb_client *client, const rounds_spec *spec, row_rounds **rounds,
                     gb_error *err);
void rounds_destroy(row_rounds **roundsp);

/* For `run`, once: trains on a task of `count` examples, all of which are listed when it returns.
 * `error` is the mean loss of the task that it has trained to its end meanwhile, or NaN. Changes
 * that are not finite fail with advice. The worker sees to it that all is pushed before `validate`
 * and `carry` count, and before the task is done. */
gb_status rounds_train(row_rounds *self, task given, uint64_t count, double *error, gb_error *err);

/* The rest is for the worker. */

/* Trains and pushes all that has been listed. */
gb_status rounds_finish(row_rounds *self, double *error, gb_error *err);
/* Drops it instead, which must follow any failure. */
void rounds_forget(row_rounds *self);

/* How many of the latest tasks have changes that some shard has yet to acknowledge. */
uint64_t rounds_unfinished_tasks(const row_rounds *self);

const rounds_journal *rounds_journal_of(const row_rounds *self, uint32_t shard);
