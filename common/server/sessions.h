/* Exactly once: which numbered requests each client has had applied, and with what outcome. */
#pragma once

#include "common/storage/stream.h"

/* A session that has been silent this long is closed. */
#define GB_SESSION_IDLE_MS (15 * 60 * 1000)

typedef struct gb_sessions gb_sessions;

/* The fields of a request that place it in a session. All are 0 if it has none. */
typedef struct {
    uint64_t session;
    uint64_t seq;   /* from 1; a read needs none */
    uint64_t acked; /* the client has the replies up to this number */
    uint64_t after; /* a read must see the changes up to this number */
} gb_sequencing;

typedef struct {
    bool waiting;  /* for a deferred reply */
    bool read;     /* it changed nothing, so a repeat reads again */
    gb_msg *reply; /* NULL for a success that is empty, or is answered from the current state */
} gb_outcome;

gb_status gb_sequencing_read(gb_node request, gb_sequencing *sequencing, gb_error *err);

/* `entropy` tells these sessions from those of a service that was here before and kept no data. */
gb_sessions *gb_sessions_new(uint64_t entropy);
void gb_sessions_destroy(gb_sessions **sessionsp);

gb_status gb_sessions_open(gb_sessions *sessions, uint64_t *id, gb_error *err);
void gb_sessions_close(gb_sessions *sessions, uint64_t id);

/* Refuses a request that is out of order or of an unknown session. For a repeat, sets `*outcome`;
 * otherwise sets it to NULL. Changes nothing that is saved. */
gb_status gb_sessions_check(gb_sessions *sessions, gb_sequencing sequencing,
                            const gb_outcome **outcome, gb_error *err);

/* Uses up the next number of a session, and takes the outcome's reply. */
void gb_sessions_record(gb_sessions *sessions, gb_sequencing sequencing, gb_outcome outcome);

/* The outcome of a request if it is still kept, or NULL. */
gb_outcome *gb_sessions_outcome(gb_sessions *sessions, uint64_t id, uint64_t seq);

/* The last number that a session has used. */
uint64_t gb_sessions_last(gb_sessions *sessions, uint64_t id);

/* Moves the sessions' clock on, and returns one that has been idle too long, or 0. */
uint64_t gb_sessions_find_idle(gb_sessions *sessions, int64_t now_ms);

/* While too many replies are kept in all: up to `most` sessions that hold more than their share,
 * and should be closed. Returns how many. */
size_t gb_sessions_find_hoarders(gb_sessions *sessions, uint64_t *ids, size_t most);

size_t gb_sessions_count(const gb_sessions *sessions);

/* Puts the `first` id and the `next`, and two arrays of pairs of a session and a number: the `last`
 * that each has used, and those of its `refused` requests that are not yet acknowledged. */
void gb_sessions_report(const gb_sessions *sessions, gb_node map);

void gb_sessions_save(const gb_sessions *sessions, gb_sink *sink);
gb_status gb_sessions_load(gb_sessions *sessions, gb_source *source, gb_error *err);
