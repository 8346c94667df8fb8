/* What channel.c and removal.c share. */
#pragma once

#include "common/base/list.h"
#include "common/net/link.h"

typedef struct gb_channel gb_channel;
typedef struct gb_pending gb_pending;

struct gb_pending {
    gb_channel *channel;
    gb_msg *request; /* NULL once it is answered */
    gb_msg *reply;
    uint64_t order;
    bool changes;
    bool reads_values; /* a repeat of it would see later changes */
    bool unwanted;
    /* Set when it is handed to the link. */
    uint64_t tag, session, seq, resends;
    int64_t launched_ms;
};

struct gb_channel {
    gb_link *link;
    int shard;
    struct gb_refused *refused;
    gb_list calls;   /* unanswered, oldest first */
    size_t launched; /* how many of them the link has */
    uint64_t last_tag;
    uint64_t session, last_seq;
    uint64_t opening;   /* the tag of an open_session in flight, or 0 */
    uint64_t abandoned; /* a session whose changes may yet arrive, or 0 */
    uint64_t closing;   /* the tag of its close_session in flight, or 0 */
    size_t value_reads; /* among the launched calls */
    uint64_t changes;
    gb_error disowned;        /* the shard's reply, if it doesn't know the session */
    gb_pending *inquiry;      /* of the merger, whether the shard was removed; or NULL */
    uint64_t inquiry_session; /* that it asked about */
};

/* Takes back all that the link has, and leaves the session. */
void gb_channel_recall(gb_channel *channel);
void gb_channel_fail_in_doubt(gb_channel *channel, const gb_error *cause);
/* Ends a call that was applied, though its reply has no values. Those are read again. */
void gb_channel_read_again(gb_channel *channel, gb_pending *call);
