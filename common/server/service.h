/* What the server loop needs from a service, and what it offers one.
 *
 * A service is a state machine with no sockets, clock or randomness. The state that it saves may
 * change only in the `run` of an operation marked GB_OP_CHANGES, and only as a function of that
 * state and the request, because a restart runs the journaled requests again. To change it on a
 * timer or on a peer's reply, a service submits a request to itself.
 *
 * To a replicated service, a failover is a restart at another address. A follower does nothing but
 * replay, and is started only when it takes over. */
#pragma once

#include "common/monitor/monitor.h"
#include "common/net/endpoint.h"
#include "common/replication/authority.h"
#include "common/server/uses.h"
#include "common/storage/stream.h"

/* Names a request whose reply comes later. It can be saved: the client's retry claims the reply. */
typedef struct {
    uint64_t session; /* 0 if the request has none; then nobody claims it after a restart */
    uint64_t number;
} gb_ticket;

typedef struct {
    gb_node request;
    gb_node reply;
    gb_ticket ticket;
    int64_t now_ms;
    const char *op; /* the name of the operation */
    bool deferred;  /* set it to answer later, with gb_outbox_reply */
    bool legacy;    /* a record that 1.0.0 journaled, which keeps the meaning that it had */
    /* What an operation's `run` leaves for its `repeat`, if the state won't tell. The session takes
     * it from `run`, and lends it to `repeat`. */
    gb_msg *memo;
} gb_call;

/* A handler that fails has changed nothing. */
typedef gb_status gb_handler(void *state, gb_call *call, gb_error *err);

typedef enum {
    GB_OP_CHANGES = 1 << 0,
    GB_OP_INTERNAL = 1 << 1, /* only the service itself may submit it */
    GB_OP_URGENT = 1 << 2,   /* so cheap to replay that it never waits for a snapshot */
    /* A replay that no longer finds its function stops start-up. */
    GB_OP_USES_PLUGINS = 1 << 3,
    /* If the service's `is_long` agrees, it pauses in gb_pace; see long_calls.h. */
    GB_OP_MAY_BE_LONG = 1 << 7,
    /* A read-only key may use it. So it alters nothing that is saved or that others can read,
     * unless `changes` says that the request does. */
    GB_OP_READS = 1 << 8,
} gb_op_flag;

typedef struct {
    const char *name;
    gb_handler *run;
    unsigned flags;
    /* Optional. Refuses for reasons outside the saved state, such as a peer that is away. It runs
     * before `run`, though not in a replay, and again for a retry of a request that is waiting. */
    gb_handler *admit;
    /* Optional. Answers a repeat from the current state, for replies too large to keep. */
    gb_handler *repeat;
    /* Optional, in place of GB_OP_CHANGES, where that depends on the request. */
    bool (*changes)(void *state, gb_node request);
} gb_op;

/* Where a service puts all that it wants done. Nothing leaves before the journal has its cause, and
 * nothing during a replay. Each function takes the message that it is given. */
typedef struct gb_outbox gb_outbox;

void gb_outbox_reply(gb_outbox *out, gb_ticket ticket, gb_msg *reply);
/* For a success that is too large to keep in the session; the operation's `repeat` stands in. */
void gb_outbox_reply_unkept(gb_outbox *out, gb_ticket ticket, gb_msg *reply);
void gb_outbox_submit(gb_outbox *out, gb_msg *request);
void gb_outbox_publish(gb_outbox *out, gb_msg *event);
/* Peers are numbered by the service, below GB_MAX_SHARDS. A request is sent until it is answered or
 * withdrawn; link.h has the rule for tags. */
void gb_outbox_connect(gb_outbox *out, uint32_t peer, const char *endpoint);
void gb_outbox_ask(gb_outbox *out, uint32_t peer, uint64_t tag, gb_msg *request);
void gb_outbox_withdraw(gb_outbox *out, uint32_t peer, uint64_t tag);
/* What a training job's own traffic has changed is shown without waiting for the disk. After this
 * call, none of it so far is, except to workers. */
void gb_outbox_require_sync(gb_outbox *out);
/* Has the journal synced shortly, with no wait for it. Tells the reply the `position` at which the
 * journal ends, and how far it is `synced`. */
void gb_outbox_sync_soon(gb_outbox *out, int64_t now_ms, gb_node reply);
/* Ends the process with a failure. */
void gb_outbox_abandon(gb_outbox *out, const gb_error *why);

/* Keeps a view of the state as it is now: a stream file that `write` produces in a forked child,
 * and that a client fetches with `read_view`. A view is not saved, and a replay makes none. */
typedef void gb_state_view_writer(const void *context, gb_sink *sink);
gb_status gb_outbox_open_view(gb_outbox *out, uint64_t id, gb_state_view_writer *write,
                              const void *context, gb_error *err);

/* Where others reach the service. */
const char *gb_outbox_endpoint(const gb_outbox *out);
/* The number of the last command that the merger has had applied here. */
uint64_t gb_outbox_last_command(gb_outbox *out);
/* How far the journal survives a power loss on every copy in sync; 0 without a data directory. */
uint64_t gb_outbox_durable_position(const gb_outbox *out);
/* See gb_sessions_report. */
void gb_outbox_report_sessions(const gb_outbox *out, gb_node map);
/* Whether this state never issued the session. One that has expired was issued. */
bool gb_outbox_lacks_session(const gb_outbox *out, uint64_t id);
/* Only in a change. Nothing more of that session is applied. */
void gb_outbox_close_session(gb_outbox *out, uint64_t id);
/* Whether a long change has paused halfway. No handler meets one, but a `tick` or an `answer` can,
 * and must then leave the contents of objects alone. */
bool gb_outbox_is_changing(const gb_outbox *out);
/* False during a replay, when a handler should not log what it logged the first time. */
bool gb_outbox_is_live(const gb_outbox *out);
/* Adds the open sessions and views, the data directory's figures and any `copies` to a status
 * reply. */
void gb_outbox_report(const gb_outbox *out, gb_node map);

/* The service is to have copies from now on. It goes on serving unless another of them leads. */
void gb_outbox_replicate(gb_outbox *out);
/* Whether the journal is, or ever was, shipped to other copies. */
bool gb_outbox_is_replicated(const gb_outbox *out);
/* Whether it is replaying a primary's records, and not its own at start-up. */
bool gb_outbox_is_following(const gb_outbox *out);
/* A follower has found its state to differ from the primary's. It takes a snapshot from it. */
void gb_outbox_note_drift(gb_outbox *out, const gb_error *why);
/* Each adds nothing unless the service has copies. The first adds what gb_replica_describe does,
 * and the second the `copies` that this one knows of. */
void gb_outbox_describe_copy(const gb_outbox *out, gb_node map);
void gb_outbox_report_copies(const gb_outbox *out, gb_node map);

typedef struct {
    const char *publish; /* where they can subscribe, or NULL */
    int64_t now_ms;
    uint64_t position; /* at which the journal ends */
} gb_start;

typedef struct {
    const char *role;
    const gb_op *ops; /* ends with an entry that has no name */
    /* Refuses a request that was meant for another cluster or shard, before it uses up a number. */
    gb_handler *check;
    /* Optional, around each change that a request asks for. The first may refuse it, though not in
     * a replay, and the second hears that it was applied or refused for good. */
    gb_handler *admit_change;
    void (*after_change)(void *state, const gb_call *call);
    /* Adds to the reply to `hello`. */
    void (*hello)(void *state, gb_node reply);
    /* Called after the saved state is back and before any request. */
    gb_status (*start)(void *state, const gb_start *start, gb_error *err);
    void (*tick)(void *state, int64_t now_ms);
    /* A peer's final reply, which stays the caller's. */
    void (*answer)(void *state, uint32_t peer, uint64_t tag, gb_msg *reply, int64_t now_ms);
    void (*save)(void *state, gb_sink *sink);
    gb_status (*load)(void *state, gb_source *source, gb_error *err);
    /* Optional. `recover` has given up records. What this notes in the state is saved. */
    void (*note_loss)(void *state);
    /* Optional. A last request for peer 0, or NULL, once a clean stop has saved the state. */
    gb_msg *(*goodbye)(void *state);
    gb_subject shown; /* with --http */

    /* For a service with long calls. The first two get requests that have not been checked. */
    bool (*is_long)(void *state, const gb_call *call);
    void (*describe_uses)(void *state, const gb_call *call, bool changes, gb_uses *uses);
    /* Turns its limit on memory on or off, and returns what it was. Each call has its own. */
    bool (*limit_memory)(bool enforced);

    /* Frees all that the state has gained since gb_server_run, which then puts back its first
     * `state_bytes`. A copy that stops leading, or takes a snapshot, is cleared before it loads. */
    void (*clear)(void *state);
    size_t state_bytes;
    /* Whether it holds nothing that a user would miss, so that any primary may replace it. */
    bool (*is_blank)(void *state);
    /* Optional. For a service that has been replicated before, or calls gb_outbox_replicate. */
    gb_authority *(*open_authority)(void *state, const gb_dialer *dialer);
} gb_service;
