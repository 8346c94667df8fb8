/* Where a stream's two threads meet. The feed's thread parses rows into the open round, and waits
 * while that is full, which holds the source back. The other thread takes the rounds. */
#pragma once

#include "trainers/stream/design.h"
#include "trainers/stream/places.h"
#include "trainers/stream/round.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    training run; /* a copy, whose notes wait in `said` for the other thread */
    atomic_bool is_stopping;
    atomic_bool is_wanted; /* the other thread is waiting for a round */

    /* The lock covers the rest. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    stream_design design;
    file_places places;
    stream_round round;
    int64_t opened_ms; /* when the round got its first news, or 0 */
    bool is_abandoned; /* no more rounds will be taken */
    bool has_ended;
    gb_error failure; /* of the feed */

    bool is_adopted;     /* the design has met this run's rows */
    uint64_t origin;     /* the key of the text that has had all the model's rows, or 0 */
    size_t origin_bytes; /* how much of it the design was chosen from */
    bool is_relearning;  /* the round lacks rows that the model had before it started over */
    bool is_doubted;     /* a bad row may be the design's fault */

    uint64_t bad_rows, bad_files;
    double flood; /* rises with bad rows, and falls with good ones */
    gb_list said;
    gb_key_set heard; /* hashes of warnings, each of which is shown once */
    double allowance; /* of warnings that may be shown now */
    int64_t warned_ms;
} stream_intake;

/* It must not move from now on. */
void intake_init(stream_intake *intake, const training *run);
void intake_clear(stream_intake *intake);

/* For the feed. */

void intake_lock(stream_intake *intake);
/* With `news`, the round is to be taken soon even if it has no rows. */
void intake_unlock(stream_intake *intake, bool news);
/* With the lock held. Many in a short time are left out. */
void intake_warn(stream_intake *intake, const char *format, ...) GB_PRINTF(2);
/* The same as a gb_row_source's `note`, whose context is the intake. */
void intake_hear(void *context, const char *text);
void intake_end(stream_intake *intake, gb_status status, const gb_error *err);

/* For the other thread. */

typedef enum { INTAKE_NOTHING, INTAKE_ROUND, INTAKE_ENDED } intake_outcome;

/* Waits a moment for a round that is due, and swaps it with this one. Tells `run` of all notes. */
intake_outcome intake_take(stream_intake *intake, const training *run, stream_round *round);
/* Makes the feed end, whatever it has read. */
void intake_abandon(stream_intake *intake);
