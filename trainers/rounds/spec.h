/* What a trainer tells rounds.h about its tables and its work. */
#pragma once

#include "trainers/rounds/round_keys.h"
#include "trainers/trainer.h"

#include "client/table.h"
#include "protocol/exchange.h"

enum { ROUNDS_MOST_TABLES = 4 };

typedef struct {
    gb_table *table;
    size_t key_set; /* whose keys it is read at; tables that share a set share its slots */
    gb_dtype wire;  /* both ways; see gb_wire_row_bytes */
    /* The leading columns of a stored row, which is its values and then its optimizer's state. */
    gb_row_runs runs;
    bool padded; /* with zeros, to a whole number of cache lines; they are never sent */
} rounds_table;

/* Some examples of the task that rounds_train was given. */
typedef struct {
    uint64_t first, count;
    uint64_t round_first, round_count; /* the same of the whole round */
    task given;
    round_keys *keys[ROUNDS_MOST_TABLES];
} rounds_piece;

/* A round's copy of one table. The row of slot s begins at values + s * width. */
typedef struct {
    float *values; /* aligned to 64 bytes, and with that many to spare at the end */
    size_t width, count;
    const uint64_t *keys; /* of each slot */
} rounds_rows;

/* The bounds of a full round, in examples. The first rounds of a job are shorter, unless it has
 * only one worker. A task that is no longer than a round may be is one round. */
typedef struct {
    uint64_t first;   /* the length of the very first */
    uint64_t least;   /* below this, messages would cost more than training */
    uint64_t most;    /* bounds the worker's memory */
    uint64_t per_job; /* how many each worker should have, within those bounds; 0 for 100 */
    uint64_t growth;  /* a round is at most 1/growth of what its worker has read; 0 for 10 */
} rounds_pace;

typedef struct {
    rounds_table tables[ROUNDS_MOST_TABLES];
    size_t table_count;
    /* For each key set: its keys are below this, which makes listing faster; or 0 for any keys. */
    uint64_t key_limits[ROUNDS_MOST_TABLES];
    rounds_pace pace;
    uint64_t examples;       /* in all the job's tasks */
    uint64_t piece_examples; /* the most in a piece: some milliseconds of work */

    /* The functions run in several threads at once, each on a batch of its own, and must not use
     * the client. A batch starts as `batch_size` zeros, and is used for one piece after another. */
    void *context;
    size_t batch_size;
    /* Adds the piece's keys to the sets. It puts all that `train` needs into the batch, such as
     * slots and the learning rate, since the task's own data may be gone by then. */
    gb_status (*list)(void *context, const rounds_piece *piece, void *batch, gb_error *err);
    /* Changes the rows, of which there is one entry for each table, without locks. It adds to the
     * sum of losses and to the number of terms in that sum. */
    void (*train)(void *context, void *batch, const rounds_rows *rows, double *loss, double *terms);
    void (*release)(void *batch);
} rounds_spec;

/* What a shard last said of its journal: where it ends, and how far it is on the disk. */
typedef struct {
    bool known;
    uint64_t position, synced;
} rounds_journal;
