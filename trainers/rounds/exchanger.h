/* A worker's exchanges with the shards, one at a time. Each pushes the changes of the round that
 * was just trained and pulls the rows of the next, as a rule in one message to each shard. */
#pragma once

#include "trainers/rounds/spec.h"

typedef struct exchanger exchanger;

/* The spec must outlive it. */
exchanger *exchanger_new(gb_client *client, const rounds_spec *spec);
void exchanger_destroy(exchanger **selfp);

/* Pushes the changes to the rows that were last taken, if any, and asks for the rows at the keys of
 * `next`, unless that is NULL. Those sets must stay as they are until their rows have been pushed.
 * The changes of a worker that is `alone` need no combining. */
gb_status exchanger_start(exchanger *self, round_keys *const *next, bool alone, gb_threads *threads,
                          gb_error *err);
gb_status exchanger_wait(exchanger *self, gb_error *err);
/* After a wait: the rows that were asked for, with one entry for each table. */
gb_status exchanger_take(exchanger *self, gb_threads *threads, const rounds_rows **rows,
                         gb_error *err);

/* Gives up on the rows that it has or awaits. A push that was started still goes ahead. */
void exchanger_reset(exchanger *self);

const rounds_journal *exchanger_journal(const exchanger *self, uint32_t shard);
