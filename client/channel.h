/* A client's calls to one service: numbered in a session, sent in order, each answered once. */
#pragma once

#include "common/base/list.h"
#include "common/net/link.h"

typedef struct gb_channel gb_channel;

/* A call under way. Its reply is a refusal if the call failed here. */
typedef struct gb_pending gb_pending;

/* Where a client's channels put the calls that a shard has not applied, and never will, because its
 * data has moved. reroute.h takes them from there. */
typedef struct gb_refused {
    gb_list calls;
    uint64_t last_order;
} gb_refused;

/* `shard` is -1 for the merger. */
gb_channel *gb_channel_new(const gb_dialer *dialer, int shard, gb_refused *refused);
/* Fails what is unanswered. */
void gb_channel_destroy(gb_channel **channelp);

gb_link *gb_channel_link(gb_channel *channel);

/* Takes the request. */
gb_pending *gb_channel_call(gb_channel *channel, gb_msg *request, bool changes, int64_t now_ms);

/* The same for a call that goes straight to the refused ones. */
gb_pending *gb_channel_bypass(gb_channel *channel, gb_msg *request, bool changes);
/* Sends a call that was refused elsewhere. */
void gb_channel_take_over(gb_channel *channel, gb_pending *call, int64_t now_ms);
/* The unanswered ones, oldest first. */
const gb_list *gb_channel_calls(const gb_channel *channel);

/* Takes in the replies that have come, if `readable`, and sends what can be sent. */
void gb_channel_advance(gb_channel *channel, bool readable, int64_t now_ms);

/* Whether every unanswered call has gone out. */
bool gb_channel_only_waits(const gb_channel *channel);

/* Waits a little for one reply on the channel of an unanswered call, which must only wait. */
void gb_pending_wait(const gb_pending *pending);

/* Fails every unanswered call, and abandons the session. No later change goes out until the service
 * has closed that session, after which nothing of it can be applied. */
void gb_channel_fail(gb_channel *channel, const gb_error *why);
void gb_channel_time_out(gb_channel *channel, double seconds);

/* The abandoned session that the service is not yet known to have closed, or 0. */
uint64_t gb_channel_abandoned(const gb_channel *channel);
/* Whether a change is unanswered whose gb_pending has been destroyed. */
bool gb_channel_has_unwanted_change(const gb_channel *channel);
/* How many changes it was ever given. */
uint64_t gb_channel_changes(const gb_channel *channel);

/* Starts to close the session, if there is one and no change is unanswered; else NULL. */
gb_pending *gb_channel_close(gb_channel *channel, int64_t now_ms);

/* Of an unanswered call. `order` rises with each call of a client. */
gb_node gb_pending_request(const gb_pending *pending);
uint64_t gb_pending_order(const gb_pending *pending);
bool gb_pending_changes(const gb_pending *pending);
/* Answers a call that no channel has, and takes the reply. */
void gb_pending_settle(gb_pending *pending, gb_msg *reply);

/* The reply, which the caller then owns, or NULL. */
gb_msg *gb_pending_take(gb_pending *pending);

/* An unanswered call still goes ahead; its reply is thrown away. */
void gb_pending_destroy(gb_pending **pendingp);
