#include "trainers/rounds/rounds.h"

#include "trainers/rounds/exchanger.h"

#include <math.h>
#include <stdlib.h>

enum { USUAL_PER_JOB = 100, USUAL_GROWTH = 10 };

typedef struct {
    void *batch;
    double loss, terms;
} piece_state;

/* A round that has been listed. */
typedef struct {
    round_keys *keys[ROUNDS_MOST_TABLES];
    piece_state *pieces;
    size_t piece_count, piece_capacity;
    uint64_t task; /* counted from 1, as they were given */
    bool ends_task, alone;
} listing;

struct row_rounds {
    gb_client *client;
    rounds_spec spec;
    exchanger *shards;
    gb_threads *threads;
    listing listings[2];
    listing *waiting; /* for its rows; or NULL */
    uint64_t tasks;   /* given so far */
    uint64_t pushing; /* the task whose changes are on their way, or 0 */
    double loss, terms;
};

uint64_t rounds_length(rounds_pace pace, uint64_t examples, uint64_t workers)
{
    const uint64_t rounds = GB_MAX(workers, 1) * (pace.per_job ? pace.per_job : USUAL_PER_JOB);
    return GB_MAX(GB_MIN(GB_MAX(examples / rounds, pace.least), pace.most), 1);
}

/* It depends on nothing that the worker has done before, so a resumed job has the same rounds. */
static uint64_t next_length(const rounds_spec *spec, task given, uint64_t done, uint64_t left)
{
    const rounds_pace *pace = &spec->pace;
    const uint64_t read = given.number / given.workers * (spec->examples / given.count) + done;
    const uint64_t most = GB_MAX(pace->most, 1);
    const uint64_t grown = GB_MAX(read / (pace->growth ? pace->growth : USUAL_GROWTH), pace->first);
    const uint64_t wanted = given.workers == 1 ? most : GB_MAX(grown, 1);
    const uint64_t rounds = GB_MAX((left + wanted / 2) / wanted, (left + most - 1) / most);
    return (left + rounds - 1) / rounds;
}

gb_status rounds_new(gb_client *client, const rounds_spec *spec, row_rounds **rounds, gb_error *err)
{
    if (spec->table_count == 0 || spec->table_count > ROUNDS_MOST_TABLES)
        return gb_fail(err, GB_INVALID_ARGUMENT, "rounds take 1 to %d tables", ROUNDS_MOST_TABLES);
    row_rounds *self = *rounds = gb_alloc(1, sizeof *self);
    self->client = client;
    self->spec = *spec;
    self->shards = exchanger_new(client, &self->spec);
    for (listing *each = self->listings; each < self->listings + GB_COUNT(self->listings); each++) {
        for (size_t t = 0; t < spec->table_count; t++) {
            const size_t set = spec->tables[t].key_set;
            if (!each->keys[set])
                each->keys[set] = round_keys_new(spec->key_limits[set]);
        }
    }
    return GB_OK;
}

void rounds_destroy(row_rounds **roundsp)
{
    row_rounds *self = *roundsp;
    if (!self)
        return;
    exchanger_destroy(&self->shards);
    for (listing *each = self->listings; each < self->listings + GB_COUNT(self->listings); each++) {
        for (size_t set = 0; set < ROUNDS_MOST_TABLES; set++)
            round_keys_destroy(&each->keys[set]);
        for (size_t i = 0; i < each->piece_capacity; i++) {
            if (self->spec.release)
                self->spec.release(each->pieces[i].batch);
            free(each->pieces[i].batch);
        }
        free(each->pieces);
    }
    gb_free(roundsp);
}

/* What the threads share while they list or train a round. */
typedef struct {
    const row_rounds *self;
    const listing *round;
    rounds_piece whole;
    const rounds_rows *rows;
} shared_work;

static gb_status list_piece(void *context, size_t index, unsigned thread, gb_error *err)
{
    const shared_work *work = context;
    const rounds_spec *spec = &work->self->spec;
    rounds_piece piece = work->whole;
    const size_t pieces = work->round->piece_count;
    piece.first = piece.round_first + piece.round_count * index / pieces;
    piece.count = piece.round_first + piece.round_count * (index + 1) / pieces - piece.first;
    GB_TRY(spec->list(spec->context, &piece, work->round->pieces[index].batch, err));
    return thread == 0 ? gb_client_check(work->self->client, err) : GB_OK;
}

static gb_status train_piece(void *context, size_t index, unsigned thread, gb_error *err)
{
    const shared_work *work = context;
    const rounds_spec *spec = &work->self->spec;
    piece_state *piece = &work->round->pieces[index];
    double loss = 0, terms = 0;
    spec->train(spec->context, piece->batch, work->rows, &loss, &terms);
    *piece = (piece_state){piece->batch, loss, terms};
    return thread == 0 ? gb_client_check(work->self->client, err) : GB_OK;
}

/* A short round leaves some threads idle. No window of words crosses a cut, and no piece sees what
 * the others beside it learn, so tiny pieces would train less and worse. */
static void cut_into_pieces(const row_rounds *self, listing *round, uint64_t count)
{
    enum { LEAST_PIECE_SHARE = 16 };
    const uint64_t most = GB_MAX(self->spec.piece_examples, 1);
    const uint64_t least = GB_MAX(most / LEAST_PIECE_SHARE, 1);
    const uint64_t threads = GB_MIN(gb_threads_count(self->threads), GB_MAX(count / least, 1));
    const uint64_t each_thread = ((count + most - 1) / most + threads - 1) / threads;
    round->piece_count = GB_MIN(each_thread * threads, count);
    if (round->piece_count <= round->piece_capacity)
        return;
    /* Batches have cache lines of their own, since threads write to them. */
    const size_t bytes = (self->spec.batch_size / 64 + 1) * 64;
    round->pieces = gb_resize(round->pieces, round->piece_count, sizeof *round->pieces);
    while (round->piece_capacity < round->piece_count)
        round->pieces[round->piece_capacity++].batch =
            memset(gb_allocated(aligned_alloc(64, bytes)), 0, bytes);
}

static gb_status list_round(row_rounds *self, listing *round, task given, uint64_t first,
                            uint64_t count, gb_error *err)
{
    shared_work work = {self, round, {.round_first = first, .round_count = count, .given = given}};
    for (size_t set = 0; set < ROUNDS_MOST_TABLES; set++)
        if ((work.whole.keys[set] = round->keys[set]))
            round_keys_clear(round->keys[set]);
    cut_into_pieces(self, round, count);
    return gb_threads_run(self->threads, round->piece_count, list_piece, &work, err);
}

static gb_status train_round(row_rounds *self, const listing *round, double *error, gb_error *err)
{
    shared_work work = {self, round};
    GB_TRY(exchanger_take(self->shards, self->threads, &work.rows, err));
    GB_TRY(gb_threads_run(self->threads, round->piece_count, train_piece, &work, err));
    for (size_t i = 0; i < round->piece_count; i++) {
        self->loss += round->pieces[i].loss;
        self->terms += round->pieces[i].terms;
    }
    if (!round->ends_task)
        return GB_OK;
    if (!isfinite(self->loss))
        return merges_advise(gb_fail(err, GB_INVALID_ARGUMENT, "the loss is not finite"), err);
    *error = self->terms > 0 ? self->loss / self->terms : NAN;
    self->loss = self->terms = 0;
    return GB_OK;
}

/* Trains the round that waits, and starts to push it and to pull `next`, which may be NULL. */
static gb_status advance(row_rounds *self, listing *next, double *error, gb_error *err)
{
    const listing *due = self->waiting;
    GB_TRY(exchanger_wait(self->shards, err));
    if (due)
        GB_TRY(train_round(self, due, error, err));
    self->pushing = due ? due->task : 0;
    self->waiting = next;
    if (!due && !next)
        return GB_OK;
    return exchanger_start(self->shards, next ? next->keys : NULL, due && due->alone, self->threads,
                           err);
}

gb_status rounds_train(row_rounds *self, task given, uint64_t count, double *error, gb_error *err)
{
    *error = NAN;
    *given.unfinished = self;
    self->threads = given.threads;
    self->tasks++;
    for (uint64_t done = 0, length; done < count; done += length) {
        length = next_length(&self->spec, given, done, count - done);
        listing *next = &self->listings[self->waiting == self->listings];
        next->task = self->tasks;
        next->ends_task = done + length == count;
        next->alone = given.workers == 1;
        GB_TRY(list_round(self, next, given, done, length, err));
        GB_TRY(advance(self, next, error, err));
    }
    return GB_OK;
}

gb_status rounds_finish(row_rounds *self, double *error, gb_error *err)
{
    *error = NAN;
    while (self->waiting || self->pushing)
        GB_TRY(advance(self, NULL, error, err));
    return GB_OK;
}

void rounds_forget(row_rounds *self)
{
    exchanger_reset(self->shards);
    self->waiting = NULL;
    self->pushing = 0;
    self->loss = self->terms = 0;
}

uint64_t rounds_unfinished_tasks(const row_rounds *self)
{
    const uint64_t oldest = self->pushing ? self->pushing : self->waiting ? self->waiting->task : 0;
    return oldest ? self->tasks - oldest + 1 : 0;
}

const rounds_journal *rounds_journal_of(const row_rounds *self, uint32_t shard)
{
    return exchanger_journal(self->shards, shard);
}
