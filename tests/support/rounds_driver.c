/* Trains in rounds as a worker does: rounds_driver MERGER THREADS WORKERS EXAMPLES WIDE_KEYS
 *
 * For each line of its stdin it takes a task of that many examples, and prints what rounds_train
 * gave as the error. Example e of a task adds 1 to key 2^40 × (e % 1000) of the table "narrow", and
 * 1 and -2 to the first and last column of key e % WIDE_KEYS of "wide". Its loss is the value that
 * it finds in "narrow". */
#include "trainers/rounds/rounds.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIECE = 700, NARROW_KEYS = 1000 };

typedef struct {
    size_t count;
    uint32_t narrow[PIECE], wide[PIECE];
} batch;

static gb_error err;
static uint64_t wide_keys;
static size_t wide_dim;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* so that the counts are exact */

static void check(gb_status status)
{
    if (status != GB_OK) {
        printf("%s: %s\n", gb_status_name(status), err.text);
        exit(EXIT_FAILURE);
    }
}

static gb_status list(void *context, const rounds_piece *piece, void *given, gb_error *unused)
{
    (void)context, (void)unused;
    batch *listed = given;
    uint64_t keys[PIECE];
    listed->count = piece->count;
    for (size_t i = 0; i < piece->count; i++) {
        keys[i] = (piece->first + i) % NARROW_KEYS << 40;
        listed->wide[i] = (uint32_t)((piece->first + i) % wide_keys);
    }
    round_keys_add(piece->keys[0], keys, piece->count, listed->narrow);
    round_keys_add_small(piece->keys[1], listed->wide, piece->count, listed->wide);
    return GB_OK;
}

static void train(void *context, void *given, const rounds_rows *rows, double *loss, double *terms)
{
    (void)context;
    const batch *listed = given;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < listed->count; i++) {
        *loss += rows[0].values[listed->narrow[i]]++;
        float *wide = rows[1].values + listed->wide[i] * rows[1].width;
        wide[0] += 1;
        wide[wide_dim - 1] -= 2;
    }
    *terms += (double)listed->count;
    pthread_mutex_unlock(&lock);
}

int main(int argc, char **argv)
{
    enum { TASKS = 1000 };
    if (argc != 6)
        return EXIT_FAILURE;
    const uint64_t examples = strtoull(argv[4], NULL, 10);
    wide_keys = strtoull(argv[5], NULL, 10);
    gb_client *client;
    gb_table *narrow, *wide;
    check(gb_connect(argv[1], 60, &client, &err));
    gb_client_waive_sync(client);
    check(gb_table_open(client, "narrow", &narrow, &err));
    check(gb_table_open(client, "wide", &wide, &err));
    wide_dim = gb_table_dim(wide);
    const rounds_spec spec = {
        {{narrow, 0, GB_FLOAT32, {{{1, GB_ADDED}}}},
         {wide, 1, GB_BFLOAT16, {{{(uint32_t)wide_dim, GB_ADDED}}}, .padded = true}},
        .table_count = 2,
        .key_limits = {0, wide_keys},
        .pace = {.first = 500, .least = 1, .most = examples},
        .examples = TASKS * examples,
        .piece_examples = PIECE,
        .batch_size = sizeof(batch),
        .list = list,
        .train = train};
    row_rounds *rounds, *unfinished;
    check(rounds_new(client, &spec, &rounds, &err));
    task given = {0, TASKS, strtoull(argv[3], NULL, 10), .unfinished = &unfinished,
                  .threads = gb_threads_new((unsigned)strtoul(argv[2], NULL, 10))};
    double error;
    for (char line[8]; fgets(line, sizeof line, stdin); given.number += given.workers) {
        check(rounds_train(rounds, given, examples, &error, &err));
        printf("%.17g\n", error);
        fflush(stdout);
    }
    check(rounds_finish(rounds, &error, &err));
    printf("%.17g\n", error);
    rounds_destroy(&rounds);
    gb_threads_destroy(&given.threads);
    gb_table_destroy(&narrow);
    gb_table_destroy(&wide);
    gb_client_destroy(&client);
    return EXIT_SUCCESS;
}
