#include "client/client.h"

#include "client/removal.h"
#include "client/reroute.h"
#include "common/base/clock.h"
#include "common/base/list.h"
#include "common/net/endpoint.h"
#include "common/net/endpoint_list.h"
#include "common/system/process.h"
#include "protocol/schema.h"
#include "protocol/signature.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    /* How long a shard may be silent before the merger is asked whether it has moved. */
    RELOCATE_MS = 250,
    /* A longer step means that this process was suspended, which is no fault of the services. */
    SUSPENDED_MS = 2000,
    LARGEST_REUSED_BYTES = 16 << 20,
};

static const double goodbye_seconds = 0.5;

/* What the merger says of a shard. */
typedef struct {
    const char *state;
    const char *endpoint, *loopback_endpoint, *problem; /* or NULL */
} shard_record;

static const gb_member shard_schema[] = {GB_REQUIRED(shard_record, state),
                                         GB_OPTIONAL(shard_record, endpoint),
                                         GB_OPTIONAL(shard_record, loopback_endpoint),
                                         GB_OPTIONAL(shard_record, problem),
                                         {0}};

struct gb_client {
    gb_dialer dialer;
    double timeout;
    uint64_t id, last_number;
    uint64_t cluster;
    gb_channel *channels[1 + GB_MAX_SHARDS]; /* the merger's, then the shards' once they are used */
    size_t channel_count;
    shard_record shards[GB_MAX_SHARDS];
    uint32_t shard_count; /* any after these are spare, or being removed */
    gb_msg *shards_reply; /* has their strings */
    gb_pending *locating;
    int64_t located_ms;
    int64_t tended_ms; /* when all channels were last advanced */
    gb_msg *functions;
    gb_wait_check *check;
    void *check_context;
    bool waives_sync;
    bool finishes_writes; /* when it is destroyed */
    gb_credits *credits;
    gb_rerouter rerouter;
    gb_list in_doubt; /* ids of objects with a relayed change that may be under way, in order */
};

/* glibc gives freed memory back to the kernel, which must then fault it in again for each batch,
 * unless it has seen a larger block freed. A library may not set that threshold with mallopt. */
static void accustom_allocator(void)
{
    void *volatile block = malloc(LARGEST_REUSED_BYTES);
    free(block);
}

static gb_status new_client(const char *merger, const char *key_file, double timeout,
                            gb_client **clientp, gb_error *err)
{
    GB_TRY(gb_endpoints_check(merger, err));
    if (!(timeout > 0))
        return gb_fail(err, GB_INVALID_ARGUMENT, "the timeout must be above 0, not %g", timeout);
    gb_dialer dialer;
    GB_TRY(gb_dialer_open(key_file, &dialer, err));
    accustom_allocator();
    gb_client *client = *clientp = gb_alloc(1, sizeof *client);
    client->dialer = dialer;
    client->timeout = timeout;
    client->id = gb_random_id();
    client->credits = gb_credits_new();
    client->channels[client->channel_count++] =
        gb_channel_new(&client->dialer, GB_TO_MERGER, &client->rerouter.refused);
    gb_link_connect(gb_channel_link(client->channels[0]), merger, gb_now_ms());
    return GB_OK;
}

gb_status gb_client_new(const char *merger, double timeout, gb_client **clientp, gb_error *err)
{
    return new_client(merger, NULL, timeout, clientp, err);
}

/* Takes a reply to `shards`, unless it fails. */
static gb_status learn_shards(gb_client *client, gb_msg **reply, gb_error *err)
{
    gb_reader in = gb_read(gb_root(*reply), err);
    const uint64_t cluster = gb_need_u64(&in, "cluster", 1, UINT64_MAX);
    const gb_node list = gb_need_list(&in, "shards");
    GB_TRY(in.status);
    shard_record shards[GB_MAX_SHARDS] = {0};
    for (size_t i = 0; i < GB_MIN(gb_length(list), GB_MAX_SHARDS); i++)
        GB_TRY(gb_decode(gb_item(list, i), shard_schema, &shards[i], err));
    const gb_node spares = gb_field(in.map, "spares");
    for (size_t i = 0; i < gb_length(spares); i++) {
        gb_reader spare = gb_read(gb_item(spares, i), err);
        const uint64_t id = gb_need_u64(&spare, "shard", 0, GB_MAX_SHARDS - 1);
        GB_TRY(spare.status);
        GB_TRY(gb_decode(spare.map, shard_schema, &shards[id], err));
    }
    client->shard_count = (uint32_t)GB_MIN(gb_length(list), GB_MAX_SHARDS);
    client->cluster = cluster;
    memcpy(client->shards, shards, sizeof shards);
    gb_msg_destroy(&client->shards_reply);
    client->shards_reply = GB_MOVE(*reply);
    return GB_OK;
}

gb_status gb_client_greet(gb_client *client, double timeout, gb_error *err)
{
    const double usual = client->timeout;
    client->timeout = timeout;
    GB_AUTO_MSG *reply = NULL;
    const gb_status status = gb_client_read(client, gb_request_new("shards"), &reply, err);
    client->timeout = usual;
    return status == GB_OK ? learn_shards(client, &reply, err) : status;
}

gb_status gb_connect(const char *merger, double timeout, gb_client **clientp, gb_error *err)
{
    return gb_connect_with_key(merger, NULL, timeout, clientp, err);
}

gb_status gb_connect_with_key(const char *merger, const char *key_file, double timeout,
                              gb_client **clientp, gb_error *err)
{
    GB_AUTO(gb_client_destroy) gb_client *client = NULL;
    GB_TRY(new_client(merger, key_file, timeout, &client, err));
    GB_TRY(gb_client_greet(client, timeout, err));
    client->finishes_writes = true;
    *clientp = GB_MOVE(client);
    return GB_OK;
}

static gb_status finish_unwanted_writes(gb_client *client, gb_error *err);

void gb_client_destroy(gb_client **clientp)
{
    gb_client *client = *clientp;
    if (!client)
        return;
    gb_error ignored; /* a session that isn't closed expires */
    if (client->finishes_writes)
        finish_unwanted_writes(client, &ignored);
    gb_pending *goodbyes[1 + GB_MAX_SHARDS] = {0};
    client->timeout = GB_MIN(client->timeout, goodbye_seconds);
    client->check = NULL;
    for (size_t i = 0; i < client->channel_count; i++)
        if (client->channels[i])
            goodbyes[i] = gb_channel_close(client->channels[i], gb_now_ms());
    for (size_t i = 0; i < client->channel_count; i++)
        if (goodbyes[i])
            gb_client_await(client, &goodbyes[i], NULL, &ignored);
    gb_pending_destroy(&client->locating);
    gb_credits_destroy(&client->credits);
    gb_rerouter_release(&client->rerouter);
    gb_list_clear(&client->in_doubt, free);
    for (size_t i = 0; i < client->channel_count; i++)
        gb_channel_destroy(&client->channels[i]);
    gb_dialer_close(&client->dialer);
    gb_msg_destroy(&client->shards_reply);
    gb_msg_destroy(&client->functions);
    gb_free(clientp);
}

void gb_client_set_timeout(gb_client *client, double timeout)
{
    client->timeout = timeout;
}

void gb_client_on_wait(gb_client *client, gb_wait_check *check, void *context)
{
    client->check = check;
    client->check_context = context;
}

gb_status gb_client_check(gb_client *client, gb_error *err)
{
    return client->check ? client->check(client->check_context, err) : GB_OK;
}

void gb_client_waive_sync(gb_client *client)
{
    client->waives_sync = true;
}

uint64_t gb_client_changes_sent(const gb_client *client, int shard)
{
    return client->channels[1 + shard] ? gb_channel_changes(client->channels[1 + shard]) : 0;
}

uint64_t gb_client_id(const gb_client *client)
{
    return client->id;
}

uint64_t gb_client_next_number(gb_client *client)
{
    return ++client->last_number;
}

uint64_t gb_client_cluster(const gb_client *client)
{
    return client->cluster;
}

uint32_t gb_client_shard_count(const gb_client *client)
{
    return client->shard_count;
}

gb_credits *gb_client_credits(gb_client *client)
{
    return client->credits;
}

const gb_dialer *gb_client_dialer(gb_client *client)
{
    return &client->dialer;
}

static void follow_shard(gb_client *client, size_t shard, int64_t now_ms)
{
    const shard_record *record = &client->shards[shard];
    const bool forwarded =
        record->loopback_endpoint &&
        gb_endpoints_are_loopback(gb_link_endpoint(gb_channel_link(client->channels[0])));
    const char *endpoint = forwarded ? record->loopback_endpoint : record->endpoint;
    gb_error err;
    if (endpoint && gb_endpoint_check(endpoint, &err) == GB_OK)
        gb_link_connect(gb_channel_link(client->channels[1 + shard]), endpoint, now_ms);
}

static void follow_shards(gb_client *client, int64_t now_ms)
{
    for (size_t shard = 0; shard + 1 < client->channel_count; shard++)
        if (client->channels[1 + shard])
            follow_shard(client, shard, now_ms);
}

gb_status gb_client_locate(gb_client *client, gb_msg **replyp, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_new("shards"), &reply, err));
    GB_TRY(learn_shards(client, &reply, err));
    follow_shards(client, gb_now_ms());
    if (replyp)
        *replyp = gb_msg_share(client->shards_reply);
    return GB_OK;
}

gb_pending *gb_client_send(gb_client *client, int to, gb_msg *request, bool changes)
{
    const int64_t now_ms = gb_now_ms();
    const size_t index = (size_t)to + 1;
    if (!client->channels[index]) {
        client->channels[index] = gb_channel_new(&client->dialer, to, &client->rerouter.refused);
        client->channel_count = GB_MAX(client->channel_count, index + 1);
        follow_shard(client, (size_t)to, now_ms);
    }
    if (to == GB_TO_MERGER && client->cluster)
        gb_put_u64(gb_root(request), "cluster", client->cluster);
    if (client->waives_sync && !gb_has(gb_root(request), "sync"))
        gb_put_bool(gb_root(request), "sync", false);
    if (to != GB_TO_MERGER && gb_rerouter_names_stale(&client->rerouter, gb_root(request)))
        return gb_channel_bypass(client->channels[index], request, changes);
    return gb_channel_call(client->channels[index], request, changes, now_ms);
}

static void take_locations(gb_client *client, int64_t now_ms)
{
    GB_AUTO_MSG *reply = client->locating ? gb_pending_take(client->locating) : NULL;
    if (!reply)
        return;
    gb_pending_destroy(&client->locating);
    client->located_ms = now_ms;
    gb_error err;
    if (gb_reply_status(reply, &err) != GB_OK || learn_shards(client, &reply, &err) != GB_OK)
        return;
    follow_shards(client, now_ms);
    for (size_t shard = 0; shard + 1 < client->channel_count; shard++) {
        if (!client->channels[1 + shard])
            continue;
        const shard_record *record = &client->shards[shard];
        if (shard >= client->shard_count) {
            gb_removal_inquire(client->channels[1 + shard], client->channels[0], now_ms);
        } else if (record->problem && strcmp(record->state, "lost") == 0) {
            gb_error_set(&err, GB_DATA_LOST, "%s", record->problem);
            gb_channel_fail(client->channels[1 + shard], &err);
        }
    }
}

static void watch_for_silence(gb_client *client, size_t index, int64_t waited_ms, int64_t now_ms)
{
    const gb_link *link = gb_channel_link(client->channels[index]);
    const int64_t stalled_ms = gb_link_stalled_ms(link, now_ms);
    const bool unlocated = !*gb_link_endpoint(link);
    if ((double)GB_MIN(stalled_ms, waited_ms) >= client->timeout * 1000)
        gb_channel_time_out(client->channels[index], client->timeout);
    else if (index > 0 && stalled_ms > (unlocated ? 0 : RELOCATE_MS) && !client->locating &&
             now_ms - client->located_ms > RELOCATE_MS)
        client->locating = gb_client_send(client, GB_TO_MERGER, gb_request_new("shards"), false);
}

/* Waits a little for any reply, and notes which channels have one. */
static void poll_channels(gb_client *client, bool *readable)
{
    zmq_pollitem_t items[1 + GB_MAX_SHARDS];
    size_t polled[1 + GB_MAX_SHARDS];
    int count = 0;
    for (size_t i = 0; i < client->channel_count; i++)
        if (client->channels[i] &&
            gb_link_poll_item(gb_channel_link(client->channels[i]), &items[count]))
            polled[count++] = i;
    zmq_poll(items, count, GB_LINK_STEP_MS);
    for (int i = 0; i < count; i++)
        readable[polled[i]] = items[i].revents & ZMQ_POLLIN;
}

static bool needs_tending(const gb_client *client, int64_t now_ms)
{
    bool needs =
        now_ms - client->tended_ms >= GB_LINK_STEP_MS || client->rerouter.refused.calls.count;
    for (size_t i = 0; !needs && i < client->channel_count; i++)
        needs = client->channels[i] && !gb_channel_only_waits(client->channels[i]);
    return needs;
}

static void tend(gb_client *client, const bool *readable, int64_t since_ms, int64_t now_ms)
{
    client->tended_ms = now_ms;
    for (size_t i = 0; i < client->channel_count; i++) {
        if (!client->channels[i])
            continue;
        gb_channel_advance(client->channels[i], readable[i], now_ms);
        if (i > 0)
            gb_removal_advance(client->channels[i], client->channels[0], now_ms);
        watch_for_silence(client, i, now_ms - since_ms, now_ms);
    }
    take_locations(client, now_ms);
}

static void reroute(gb_client *client)
{
    if (client->rerouter.refused.calls.count)
        gb_rerouter_advance(&client->rerouter, client->channels, client->channel_count,
                            gb_now_ms());
}

/* Waits a little, and for the channel of `pending` alone while the others can do without, which
 * saves system calls and wake-ups. `pending` may be NULL. `*since_ms` is when the caller began to
 * wait. */
static void step(gb_client *client, const gb_pending *pending, int64_t *since_ms)
{
    bool readable[1 + GB_MAX_SHARDS] = {0};
    const int64_t before_ms = gb_now_ms();
    const bool tends = !pending || needs_tending(client, before_ms);
    if (tends)
        poll_channels(client, readable);
    else
        gb_pending_wait(pending);
    const int64_t now_ms = gb_now_ms();
    if (now_ms - before_ms > SUSPENDED_MS)
        *since_ms = now_ms;
    if (tends)
        tend(client, readable, *since_ms, now_ms);
    reroute(client);
}

gb_status gb_client_await(gb_client *client, gb_pending **pendingp, gb_msg **replyp, gb_error *err)
{
    GB_AUTO(gb_pending_destroy) gb_pending *pending = GB_MOVE(*pendingp);
    GB_AUTO_MSG *reply = NULL;
    reroute(client);
    for (int64_t since_ms = gb_now_ms(); !(reply = gb_pending_take(pending));) {
        GB_TRY(gb_client_check(client, err));
        step(client, pending, &since_ms);
    }
    GB_TRY(gb_reply_status(reply, err));
    if (replyp)
        *replyp = GB_MOVE(reply);
    return GB_OK;
}

static gb_status finish_stale_calls(gb_client *client, gb_error *err)
{
    reroute(client);
    for (int64_t since_ms = gb_now_ms();
         gb_rerouter_is_busy(&client->rerouter, client->channels, client->channel_count);) {
        GB_TRY(gb_client_check(client, err));
        step(client, NULL, &since_ms);
    }
    return GB_OK;
}

/* Those whose wait was interrupted, or whose handle was destroyed. Each ends or is abandoned. */
static gb_status finish_unwanted_writes(gb_client *client, gb_error *err)
{
    int64_t since_ms = gb_now_ms();
    for (size_t i = 1; i < client->channel_count; i++) {
        while (client->channels[i] && gb_channel_has_unwanted_change(client->channels[i])) {
            GB_TRY(gb_client_check(client, err));
            step(client, NULL, &since_ms);
        }
    }
    return finish_stale_calls(client, err);
}

bool gb_client_may_lend(const gb_client *client)
{
    return !client->check;
}

static void redial_all(gb_client *client)
{
    for (size_t i = 0; i < client->channel_count; i++) {
        gb_link *link = client->channels[i] ? gb_channel_link(client->channels[i]) : NULL;
        if (link && *gb_link_endpoint(link))
            gb_link_redial(link, gb_now_ms());
    }
}

/* Only a request that timed out, or the repeat of one that was answered, can still be queued. */
void gb_client_end_loans(gb_client *client, const atomic_size_t *loans)
{
    enum { PAUSE_US = 100, PAUSES_BEFORE_REDIAL = 1000 };
    for (uint64_t pauses = 0; atomic_load(loans) > 0; pauses++) {
        if (pauses == PAUSES_BEFORE_REDIAL)
            redial_all(client);
        usleep(PAUSE_US);
    }
}

gb_status gb_client_read(gb_client *client, gb_msg *request, gb_msg **reply, gb_error *err)
{
    gb_pending *pending = gb_client_send(client, GB_TO_MERGER, request, false);
    return gb_client_await(client, &pending, reply, err);
}

gb_status gb_client_change(gb_client *client, gb_msg *request, gb_msg **reply, gb_error *err)
{
    gb_pending *pending = gb_client_send(client, GB_TO_MERGER, request, true);
    return gb_client_await(client, &pending, reply, err);
}

static void list_abandoned(const gb_client *client, gb_node request)
{
    gb_node list = {0};
    for (size_t i = 1; i < client->channel_count; i++) {
        if (!client->channels[i] || !gb_channel_abandoned(client->channels[i]))
            continue;
        list = list.value ? list : gb_put_list(request, "abandoned");
        const gb_node item = gb_put_map(list, NULL);
        gb_put_u64(item, "shard", i - 1);
        gb_put_u64(item, "session", gb_channel_abandoned(client->channels[i]));
    }
}

static void doubt(gb_client *client, uint64_t object)
{
    if (gb_list_find(&client->in_doubt, &object, gb_compare_id))
        return;
    uint64_t *id = gb_alloc(1, sizeof *id);
    *id = object;
    gb_list_insert_sorted(&client->in_doubt, id, gb_compare_id, id);
}

gb_status gb_client_change_relayed(gb_client *client, gb_msg *request, gb_msg **reply,
                                   gb_error *err)
{
    GB_AUTO_MSG *owned = request;
    gb_reader in = gb_read(gb_root(request), err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    GB_TRY(in.status);
    GB_TRY(finish_unwanted_writes(client, err));
    list_abandoned(client, gb_root(request));
    const gb_status status = gb_client_change(client, GB_MOVE(owned), reply, err);
    const gb_channel *merger = client->channels[0];
    if (gb_channel_abandoned(merger) || gb_channel_has_unwanted_change(merger))
        doubt(client, object);
    return status;
}

gb_status gb_client_await_relayed(gb_client *client, uint64_t object, gb_error *err)
{
    uint64_t *id = gb_list_find(&client->in_doubt, &object, gb_compare_id);
    if (!id)
        return GB_OK;
    /* As a change, it waits until the abandoned session is closed. */
    if (gb_client_change(client, gb_request_about("await_changes", object), NULL, err) != GB_OK)
        return gb_explain(err, "nothing was sent, since an earlier change may be under way");
    gb_list_remove(&client->in_doubt, id);
    free(id);
    return GB_OK;
}

bool gb_client_is_stale(const gb_client *client, const gb_layout *layout)
{
    return gb_rerouter_is_stale(&client->rerouter, layout);
}

gb_status gb_client_adopt_map(gb_client *client, const gb_layout *layout, gb_error *err)
{
    gb_rerouter_learn(&client->rerouter, layout, false);
    GB_TRY(finish_stale_calls(client, err));
    /* It may have been given up on, and be under way. */
    if (gb_rerouter_take_relayed(&client->rerouter, layout->object))
        doubt(client, layout->object);
    return GB_OK;
}

gb_status gb_client_renew_map(gb_client *client, gb_layout *layout, gb_error *err)
{
    GB_AUTO_MSG *description = NULL;
    gb_layout fresh;
    GB_TRY(gb_client_read(client, gb_request_about("lookup", layout->object), &description, err));
    GB_TRY(gb_layout_read_map(gb_root(description), &layout->shape, &fresh, err));
    GB_TRY(gb_client_locate(client, NULL, err));
    GB_TRY(gb_client_adopt_map(client, &fresh, err));
    gb_rerouter_learn(&client->rerouter, &fresh, true);
    *layout = fresh;
    return GB_OK;
}

static gb_node known_signature(const gb_client *client, const char *function)
{
    const gb_node list = gb_field(gb_root(client->functions), "functions");
    for (size_t i = 0; i < gb_length(list); i++)
        if (gb_field_is_str(gb_item(list, i), "name", function))
            return gb_item(list, i);
    return (gb_node){0};
}

gb_status gb_client_signature(gb_client *client, const char *function, gb_node *signature,
                              gb_error *err)
{
    *signature = known_signature(client, function);
    if (signature->value)
        return GB_OK;
    gb_msg_destroy(&client->functions);
    GB_TRY(gb_client_read(client, gb_request_new("describe"), &client->functions, err));
    *signature = known_signature(client, function);
    return GB_OK;
}

gb_msg *gb_request_named(const char *op, const char *name)
{
    gb_msg *request = gb_request_new(op);
    gb_put_str(gb_root(request), "name", name);
    return request;
}

gb_msg *gb_request_about(const char *op, uint64_t object)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "object", object);
    return request;
}

gb_msg *gb_request_for_job(const char *op, uint64_t job)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "job", job);
    return request;
}

gb_status gb_client_check_name_is_free(gb_client *client, const char *name, gb_error *err)
{
    const gb_status status = gb_client_read(client, gb_request_named("lookup", name), NULL, err);
    if (status == GB_OK)
        return gb_fail(err, GB_ALREADY_EXISTS, "the cluster already has something named '%s'",
                       name);
    return status == GB_NOT_FOUND ? GB_OK : status;
}

gb_status gb_check_kind(gb_node description, const char *wanted, gb_error *err)
{
    gb_reader in = gb_read(description, err);
    const char *kind = gb_need_str(&in, "kind");
    const char *name = gb_opt_str(&in, "name", "");
    if (in.status == GB_OK && strcmp(kind, wanted) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "'%s' is a %s, not a %s", name, kind, wanted);
    return in.status;
}

gb_status gb_drop(gb_client *client, const char *name, gb_error *err)
{
    return gb_client_change(client, gb_request_named("drop", name), NULL, err);
}

gb_status gb_rename(gb_client *client, const char *name, const char *to, bool replace,
                    gb_error *err)
{
    gb_msg *request = gb_request_named("rename", name);
    gb_put_str(gb_root(request), "to", to);
    gb_put_bool(gb_root(request), "replace", replace);
    return gb_client_change(client, request, NULL, err);
}
