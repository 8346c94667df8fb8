/* The client at the level of messages, which gradbus's own programs use beside the public API. */
#pragma once

#include "client/channel.h"
#include "client/credits.h"
#include "protocol/layout.h"

#include <gradbus/client.h>

#define GB_TO_MERGER (-1)

/* Contacts nobody yet. It has the key that GB_KEY_VARIABLE names, if any. */
gb_status gb_client_new(const char *merger, double timeout, gb_client **client, gb_error *err);

/* Learns the cluster and its shards from the merger, waiting at most `timeout` for it. */
gb_status gb_client_greet(gb_client *client, double timeout, gb_error *err);

/* The same again. `reply` is NULL, or gets the reply to `shards`. */
gb_status gb_client_locate(gb_client *client, gb_msg **reply, gb_error *err);

void gb_client_set_timeout(gb_client *client, double timeout);

/* `check` is called many times a second during a wait. An error from it ends the wait. */
typedef gb_status gb_wait_check(void *context, gb_error *err);
void gb_client_on_wait(gb_client *client, gb_wait_check *check, void *context);

/* Runs that check now, for a caller that won't wait for a while. */
gb_status gb_client_check(gb_client *client, gb_error *err);

/* From now on its requests don't wait for the disk, unless they have a `sync` field of their own.
 */
void gb_client_waive_sync(gb_client *client);
/* How many changes it has ever sent to that shard. */
uint64_t gb_client_changes_sent(const gb_client *client, int shard);

/* A random number that tells it from other clients, and the next of 1, 2, 3 and so on. */
uint64_t gb_client_id(const gb_client *client);
uint64_t gb_client_next_number(gb_client *client);

gb_credits *gb_client_credits(gb_client *client);
uint64_t gb_client_cluster(const gb_client *client);
const gb_dialer *gb_client_dialer(gb_client *client);

/* Starts a call to a shard or GB_TO_MERGER, and takes the request. Calls to one service take effect
 * in order. */
gb_pending *gb_client_send(gb_client *client, int to, gb_msg *request, bool changes);

/* Waits for the call and destroys it. `reply` may be NULL, and is set only on success. */
gb_status gb_client_await(gb_client *client, gb_pending **pending, gb_msg **reply, gb_error *err);

/* Whether requests may hold lent arrays. One whose wait a check ends would outlive the loan. */
bool gb_client_may_lend(const gb_client *client);

/* Waits until the sockets have let go of the arrays that were lent to calls which have ended. */
void gb_client_end_loans(gb_client *client, const atomic_size_t *loans);

/* A whole call to the merger. Both take the request. */
gb_status gb_client_read(gb_client *client, gb_msg *request, gb_msg **reply, gb_error *err);
gb_status gb_client_change(gb_client *client, gb_msg *request, gb_msg **reply, gb_error *err);

/* A change that was given up on must not be applied after a later one, also if only one of the two
 * goes through the merger. So a change that the merger relays to the shards of the request's
 * `object` is made with the first of these, and the second comes before a change that goes to the
 * shards. */
gb_status gb_client_change_relayed(gb_client *client, gb_msg *request, gb_msg **reply,
                                   gb_error *err);
gb_status gb_client_await_relayed(gb_client *client, uint64_t object, gb_error *err);

/* A shard refuses a request whose map is out of date. The client passes reads and writes of cells
 * and keys on to the merger by itself, and any other request fails with GB_MOVED. After that the
 * layout is stale. */
bool gb_client_is_stale(const gb_client *client, const gb_layout *layout);
/* Brings it up to date, once nothing that went by a stale map is under way. */
gb_status gb_client_renew_map(gb_client *client, gb_layout *layout, gb_error *err);
/* Call it before the first use of a layout from the merger, which may be newer than others. */
gb_status gb_client_adopt_map(gb_client *client, const gb_layout *layout, gb_error *err);
/* As the merger last said. */
uint32_t gb_client_shard_count(const gb_client *client);

/* The signature of a function in the cluster, until the next call; absent if there is none. */
gb_status gb_client_signature(gb_client *client, const char *function, gb_node *signature,
                              gb_error *err);

/* A new request about the object with this name, or this id. */
gb_msg *gb_request_named(const char *op, const char *name);
gb_msg *gb_request_about(const char *op, uint64_t object);
gb_msg *gb_request_for_job(const char *op, uint64_t job);

/* For saying so before long work, and not after it. */
gb_status gb_client_check_name_is_free(gb_client *client, const char *name, gb_error *err);

/* Refuses the description of an object that is not a "matrix" or a "table", as `wanted`. */
gb_status gb_check_kind(gb_node description, const char *wanted, gb_error *err);

/* A handle from the reply to `create_matrix` or `lookup`. */
gb_status gb_matrix_adopt(gb_client *client, gb_node description, gb_matrix **matrix,
                          gb_error *err);
const gb_layout *gb_matrix_layout(const gb_matrix *matrix);
/* Renews the layout if it is stale. */
gb_status gb_matrix_follow_map(gb_matrix *matrix, gb_error *err);
gb_client *gb_matrix_client(gb_matrix *matrix);

/* Runs a function from the fields function, args and seed of `call`. The reply has the `result`. */
gb_status gb_matrix_call(gb_matrix *matrix, gb_node call, gb_msg **reply, gb_error *err);
