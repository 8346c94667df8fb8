#include "common/server/server.h"

#include "common/base/clock.h"
#include "common/server/delivery.h"
#include "common/server/standby.h"
#include "common/storage/stand_alone.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "protocol/constants.h"
#include "protocol/reader.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TICK_MS = 50,
    /* How long a stream of requests may keep the loop from its peers and timers. */
    BURST_MS = 5,
    GOODBYE_MS = 500,
    RETIRE_MS = 1000,
};

struct gb_server {
    char *name;
    const gb_server_options *options;
    gb_dispatcher dispatcher;
    void *first_state;       /* as it was before anything was loaded */
    gb_authority *authority; /* until the replica has it */
    void *context;
    gb_endpoint listening, publish;
    gb_delivery delivery;
    int64_t ticked_ms;
    bool stays_alone;
    gb_serving serving;
};

gb_option *gb_server_flags(gb_server_options *options, const char *default_listen)
{
    *options = (gb_server_options){
        .listen = default_listen,
        .sync = "auto",
        .table =
            {
                {"listen", "ENDPOINT", "where to serve; port 0 is any free one",
                 .text = &options->listen},
                {"data-dir", "DIR", "keep the state here; without it, a restart loses all",
                 .text = &options->data_dir},
                {"sync", "auto|never|always",
                 "which changes wait for the disk; with auto, all but a training job's own",
                 .text = &options->sync},
                {"replay-budget", "SECONDS",
                 "the longest replay after a kill (default: 10 for each GiB of state, or 10)",
                 .real = &options->replay_budget, .least = 0.001},
                {"journal-budget", "SIZE",
                 "the largest journal between snapshots (default: 256M and 4 times the state)",
                 .bytes = &options->journal_budget, .least = 1024},
                {"keys", "DIR", "encrypt, and accept only the keys here; see 'gradbus keygen'",
                 .text = &options->keys},
                {"insecure", NULL, "without keys, let in other users and listen beyond loopback",
                 .on = &options->insecure, .exported = true},
                {"max-connections", "N", "turn away more (default: by memory, 16384 at most)",
                 .integer = &options->max_connections, .least = 1},
                {"quiet", NULL, "log only warnings and errors", .on = &options->quiet},
            },
    };
    gb_monitor_flags(&options->monitor);
    return options->table;
}

gb_server *gb_server_new(const char *name, const gb_command *command,
                         const gb_server_options *options)
{
    const bool sync_always = strcmp(options->sync, "always") == 0;
    if (!sync_always && strcmp(options->sync, "never") != 0 && strcmp(options->sync, "auto") != 0)
        gb_usage_error(command, "--sync is auto, never or always, not '%s'", options->sync);
    if (sync_always && !options->data_dir)
        gb_usage_error(command, "--sync always needs --data-dir");
    gb_error err;
    const char *const endpoints[] = {options->listen, options->publish};
    const bool may_be_public = options->keys || options->insecure;
    for (size_t i = 0; i < GB_COUNT(endpoints) && !may_be_public; i++)
        if (endpoints[i] && gb_endpoint_check_private(endpoints[i], &err) == GB_PERMISSION_DENIED)
            gb_usage_error(command, "%s", err.text);
    gb_log_setup(name, options->quiet);
    gb_monitor_apply_flags(&options->monitor, command, may_be_public, "--keys or --insecure");
    gb_catch_stop_signals();
    signal(SIGPIPE, SIG_IGN);
    gb_tune_allocator();

    gb_server *server = gb_alloc(1, sizeof *server);
    server->name = gb_strdup(name);
    server->options = options;
    server->dispatcher.out = gb_outbox_new(gb_entropy());
    server->dispatcher.out->sync_always = sync_always;
    server->dispatcher.warns_of_loss = !options->quiet;
    server->dispatcher.next_ticket = gb_random_id();
    server->authority = options->authority;
    server->context = gb_allocated(zmq_ctx_new());
    server->delivery = (gb_delivery){server->dispatcher.out, .serving = &server->serving};
    return server;
}

void gb_server_destroy(gb_server **serverp)
{
    gb_server *server = *serverp;
    if (!server)
        return;
    gb_serving_release(&server->serving);
    gb_delivery_clear(&server->delivery);
    gb_replica_destroy(&server->dispatcher.out->replica);
    if (server->authority)
        server->authority->destroy(server->authority);
    gb_gate_destroy(&server->delivery.gate);
    while (zmq_ctx_term(server->context) != 0 && errno == EINTR)
        continue;
    gb_replies_release(&server->delivery.replies);
    gb_outbox_destroy(&server->dispatcher.out);
    free(server->first_state);
    free(server->name);
    gb_free(serverp);
}

gb_outbox *gb_server_outbox(gb_server *server)
{
    return server->dispatcher.out;
}

static bool serves(const gb_server *server)
{
    const gb_outbox *out = server->dispatcher.out;
    return out->replica ? gb_replica_serves(out->replica) : out->live;
}

/* Lets the outside see what has happened, as far as it can't be lost, and holds the rest. */
static gb_status release(gb_server *server, gb_error *err)
{
    gb_outbox *out = server->dispatcher.out;
    if (serves(server))
        gb_dispatch_submitted(&server->dispatcher, gb_now_ms());
    if (out->store) {
        GB_TRY(gb_store_collect_sync(out->store, err));
        gb_store_defer_snapshots(out->store, gb_outbox_is_changing(out));
        gb_store_maintain(out->store);
    }
    GB_TRY(gb_delivery_advance(&server->delivery, err));
    return gb_error_take(&out->abandoned, err);
}

/* What came from the ROUTER socket. */
typedef struct {
    gb_msg *request; /* NULL if nothing did */
    gb_route route;
    gb_status status; /* of reading it */
    gb_error fault;
} arrival;

/* Freeing a request is left until its reply has gone. */
static void discard(arrival *served)
{
    gb_msg_destroy(&served->request);
}

/* What passes between copies, and a refusal that says nothing of the state, is never held. Returns
 * whether it has dealt with the request. */
static bool serve_at_once(gb_server *server, const arrival *next, gb_access access)
{
    gb_replica *replica = server->dispatcher.out->replica;
    const gb_node request = gb_root(next->request);
    const gb_sender sender = {gb_delivery_send, &server->delivery};
    gb_error why;
    gb_msg *reply = NULL;
    if (next->status == GB_OK && access == GB_ACCESS_WRITE &&
        gb_field_is_str(request, "op", "follow")) {
        if (gb_replica_hear_pull(replica, sender, request, &next->route, &why) == GB_OK)
            return true;
        reply = gb_reply_to(request, gb_refusal_new(&why));
    } else if (!serves(server)) {
        reply = gb_standby_answer(&server->dispatcher, request);
    } else if (replica && gb_delivery_check_room(&server->delivery, &why) != GB_OK &&
               !gb_is_probe(request)) {
        reply = gb_reply_to(request, gb_refusal_new(&why));
    }
    if (reply)
        gb_delivery_send(&server->delivery, &next->route, reply);
    return reply != NULL;
}

static gb_status check_room(void *context, const gb_route *route, gb_error *err)
{
    gb_delivery *delivery = context;
    const size_t held = delivery->for_copies.bytes + delivery->for_disks.bytes;
    GB_TRY(gb_replies_check_room(&delivery->replies, route, held, err));
    return gb_traffic_check_room(gb_gate_traffic(delivery->gate), err);
}

static void serve(gb_server *server, arrival *next, int64_t now_ms)
{
    gb_msg *request = next->request;
    gb_traffic *traffic = gb_gate_traffic(server->delivery.gate);
    const gb_access access = gb_gate_access(server->delivery.gate, request);
    gb_serving_request(&server->serving, request, &next->route);
    if (!serve_at_once(server, next, access)) {
        if (next->status == GB_OK &&
            check_room(&server->delivery, &next->route, &next->fault) == GB_OK)
            gb_dispatch_request(&server->dispatcher, request, &next->route, access, now_ms);
        else
            gb_outbox_answer(server->dispatcher.out, &next->route, gb_root(request),
                             gb_refusal_new(&next->fault));
    }
    gb_traffic_served(traffic, next->route.fd, request);
}

/* Serves the requests that are there already. */
static gb_status serve_burst(gb_server *server, gb_error *err)
{
    const int64_t until_ms = gb_now_ms() + BURST_MS;
    for (int64_t now_ms; (now_ms = gb_now_ms()) <= until_ms;) {
        GB_AUTO(discard) arrival next;
        next.status =
            gb_msg_receive(server->delivery.router, &next.route, &next.request, &next.fault);
        if (!next.request)
            break;
        serve(server, &next, now_ms);
        GB_TRY(release(server, err));
    }
    return GB_OK;
}

static void hear_peer(gb_server *server, uint32_t peer, int64_t now_ms)
{
    const gb_dispatcher *dispatcher = &server->dispatcher;
    uint64_t tag;
    for (gb_msg *reply; (reply = gb_link_receive(server->delivery.peers[peer], &tag, now_ms));) {
        dispatcher->service->answer(dispatcher->state, peer, tag, reply, now_ms);
        gb_msg_destroy(&reply);
    }
}

/* Waits a little for a request, a reply or the disk. Returns whether to serve a burst. */
static bool await_news(gb_server *server, arrival *first)
{
    const gb_delivery *delivery = &server->delivery;
    const gb_outbox *out = server->dispatcher.out;
    zmq_pollitem_t items[2 + GB_MAX_SHARDS + GB_REPLICA_POLL_ITEMS];
    uint32_t polled[1 + GB_MAX_SHARDS];
    int peers_end = 1;
    for (uint32_t peer = 0; serves(server) && peer < delivery->peer_count; peer++)
        if (gb_link_poll_item(delivery->peers[peer], &items[peers_end]))
            polled[peers_end++] = peer;
    int count = peers_end;
    if (out->replica)
        count += gb_replica_poll_items(out->replica, &items[count]);
    const int disk =
        out->replica || gb_delivery_holds_any(delivery) ? gb_store_sync_fd(out->store) : -1;
    if (disk >= 0)
        items[count++] = (zmq_pollitem_t){NULL, disk, ZMQ_POLLIN, 0};
    const bool busy = gb_dispatch_is_busy(&server->dispatcher);
    if (count == 1 && serves(server) && !busy) {
        first->status =
            gb_msg_await(delivery->router, &first->route, &first->request, &first->fault);
        return false;
    }
    items[0] = (zmq_pollitem_t){delivery->router, 0, ZMQ_POLLIN, 0};
    zmq_poll(items, count, busy ? 0 : GB_LINK_STEP_MS);
    for (int i = 1; i < peers_end; i++)
        if (items[i].revents & ZMQ_POLLIN)
            hear_peer(server, polled[i], gb_now_ms());
    return items[0].revents;
}

/* Has the disks, and the other copies, start on what has been journaled. */
static void pass_on(const gb_server *server)
{
    const gb_outbox *out = server->dispatcher.out;
    if (out->replica)
        gb_replica_ship(out->replica, out->sync_wanted, gb_now_ms());
    if (out->store)
        gb_store_start_sync(out->store, out->sync_wanted);
}

static gb_status start_service(gb_server *server, gb_error *err)
{
    gb_dispatcher *dispatcher = &server->dispatcher;
    gb_outbox *out = dispatcher->out;
    out->live = true;
    /* A follower has not synced all that it can now be asked about. */
    gb_outbox_require_sync(out);
    const gb_start facts = {server->options->publish ? server->publish.text : NULL, gb_now_ms(),
                            out->store ? gb_store_end(out->store) : 0};
    return dispatcher->service->start(dispatcher->state, &facts, err);
}

static gb_status reload(gb_server *server, gb_error *err)
{
    gb_dispatcher *dispatcher = &server->dispatcher;
    gb_dispatch_finish(dispatcher);
    gb_delivery_clear(&server->delivery);
    dispatcher->service->clear(dispatcher->state);
    memcpy(dispatcher->state, server->first_state, dispatcher->service->state_bytes);
    gb_outbox_clear(dispatcher->out, gb_entropy());
    return gb_store_reload(dispatcher->out->store, err);
}

static gb_status become_copy(gb_server *server, gb_error *err)
{
    const gb_service *service = server->dispatcher.service;
    gb_outbox *out = server->dispatcher.out;
    void *state = server->dispatcher.state;
    if (!out->store)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a %s that has copies needs --data-dir",
                       service->role);
    if (!server->authority && !service->open_authority)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s is that of a %s with copies, which may have newer data: start it with "
                       "--etcd, or to give them up, make the file 'stand-alone' in it",
                       server->options->data_dir, service->role);
    const gb_dialer *dialer = gb_gate_dialer(server->delivery.gate);
    const gb_replica_options options = {out->store,
                                        dialer,
                                        server->authority ? GB_MOVE(server->authority)
                                                          : service->open_authority(state, dialer),
                                        out->endpoint.text,
                                        {gb_delivery_send, &server->delivery},
                                        service->is_blank,
                                        state,
                                        out->live};
    return gb_replica_new(&options, &out->replica, err);
}

/* Without a directory it can't be a copy, but to end for that would lose its data. */
static bool must_stay_alone(gb_server *server)
{
    const gb_dispatcher *dispatcher = &server->dispatcher;
    if (!server->stays_alone && !dispatcher->out->store &&
        !dispatcher->service->is_blank(dispatcher->state)) {
        server->stays_alone = true;
        gb_log(GB_LOG_ERROR, "a %s that has copies needs --data-dir, so this one goes on alone",
               dispatcher->service->role);
    }
    return server->stays_alone;
}

static gb_status keep_role(gb_server *server, gb_error *err)
{
    gb_outbox *out = server->dispatcher.out;
    if (!out->replica && out->wants_copies && !must_stay_alone(server))
        GB_TRY(become_copy(server, err));
    if (!out->replica)
        return GB_OK;
    gb_replica_turn turn;
    GB_TRY(gb_store_collect_sync(out->store, err));
    GB_TRY(gb_replica_advance(out->replica, gb_now_ms(), &turn, err));
    if (turn == GB_REPLICA_RELOADS)
        return reload(server, err);
    return turn == GB_REPLICA_STARTS ? start_service(server, err) : GB_OK;
}

static void advance_peers(gb_server *server, int64_t now_ms)
{
    for (uint32_t peer = 0; peer < server->delivery.peer_count; peer++) {
        gb_link_advance(server->delivery.peers[peer], now_ms);
        const gb_error *denial = gb_link_take_denial(server->delivery.peers[peer]);
        if (denial)
            gb_log(GB_LOG_ERROR, "%s", denial->text);
    }
}

static gb_status step(gb_server *server, gb_error *err)
{
    GB_AUTO(discard) arrival first = {0};
    const bool burst = await_news(server, &first);
    GB_TRY(keep_role(server, err));
    const int64_t now_ms = gb_now_ms();
    advance_peers(server, now_ms);
    /* Before any request, so that a service that was held up knows it. */
    if (now_ms - server->ticked_ms >= TICK_MS) {
        server->ticked_ms = now_ms;
        if (serves(server))
            gb_dispatch_tick(&server->dispatcher, now_ms);
        gb_monitor_advance(server->serving.monitor, now_ms);
    }
    if (serves(server))
        gb_dispatch_submitted(&server->dispatcher, now_ms);
    if (first.request)
        serve(server, &first, now_ms);
    GB_TRY(release(server, err));
    /* With a sync or a follower to wait for, all the requests that are there already share it. */
    if (burst || (first.request && gb_delivery_holds_any(&server->delivery)))
        GB_TRY(serve_burst(server, err));
    pass_on(server);
    if (!gb_dispatch_is_busy(&server->dispatcher))
        return GB_OK;
    gb_dispatch_advance(&server->dispatcher);
    GB_TRY(release(server, err));
    pass_on(server);
    return GB_OK;
}

static gb_status listen_on_ports(gb_server *server, gb_error *err)
{
    const gb_server_options *options = server->options;
    gb_delivery *delivery = &server->delivery;
    GB_TRY(gb_gate_new(server->context, options->keys, options->max_connections, &delivery->gate,
                       err));
    GB_TRY(gb_gate_listen(delivery->gate, GB_PORT_REQUESTS, options->listen, &delivery->router,
                          &server->listening, err));
    gb_socket_set(delivery->router, ZMQ_RCVTIMEO, TICK_MS);
    if (options->publish)
        GB_TRY(gb_gate_listen(delivery->gate, GB_PORT_EVENTS, options->publish,
                              &delivery->publisher, &server->publish, err));
    return gb_gate_start(delivery->gate, err);
}

static gb_status start(gb_server *server, gb_error *err)
{
    const gb_server_options *options = server->options;
    gb_dispatcher *dispatcher = &server->dispatcher;
    GB_TRY(gb_serving_start(&server->serving, dispatcher, &options->monitor, err));
    GB_TRY(listen_on_ports(server, err));
    gb_endpoint *endpoint = &dispatcher->out->endpoint;
    snprintf(endpoint->text, sizeof endpoint->text, "%s",
             options->advertise ? options->advertise : server->listening.text);
    const gb_store_options storage = {
        options->data_dir, server->name, strcmp(options->sync, "never") != 0,
        .replay_budget = options->replay_budget, .journal_budget = options->journal_budget};
    if (options->data_dir) {
        GB_TRY(gb_dispatch_recover(dispatcher, storage, err));
        const bool has_authority = server->authority || dispatcher->service->open_authority;
        GB_TRY(gb_stand_alone_if_marked(dispatcher->out->store, !has_authority, err));
    }
    dispatcher->check_room = check_room;
    dispatcher->context = &server->delivery;
    gb_dispatch_allow_pauses(dispatcher);
    const bool is_copy = server->authority || gb_outbox_is_replicated(dispatcher->out);
    GB_TRY(is_copy ? become_copy(server, err) : start_service(server, err));
    gb_log(GB_LOG_INFO, "listening on %s", server->listening.text);
    GB_TRY(release(server, err));
    pass_on(server);
    return GB_OK;
}

/* So that the other copies go on at once, and not after a silence. */
static gb_status retire(gb_server *server, gb_error *err)
{
    gb_replica *replica = server->dispatcher.out->replica;
    const int64_t began_ms = gb_now_ms();
    server->dispatcher.closed = true;
    while (replica && gb_replica_retire(replica) && gb_now_ms() - began_ms < RETIRE_MS)
        GB_TRY(step(server, err));
    return GB_OK;
}

/* Takes the request, and waits a moment for its reply. */
static void say_goodbye(gb_link *link, gb_msg *request)
{
    const uint64_t goodbye_tag = UINT64_C(1) << 43;
    const int64_t began_ms = gb_now_ms();
    gb_link_send(link, goodbye_tag, request, began_ms);
    for (int64_t now_ms = began_ms; now_ms - began_ms < GOODBYE_MS; now_ms = gb_now_ms()) {
        gb_link_advance(link, now_ms);
        zmq_pollitem_t item;
        zmq_poll(&item, gb_link_poll_item(link, &item), GB_LINK_STEP_MS);
        uint64_t tag;
        GB_AUTO_MSG *reply = gb_link_receive(link, &tag, now_ms);
        if (reply && tag == goodbye_tag)
            return;
    }
}

int gb_server_run(gb_server *server, const gb_service *service, void *state)
{
    server->dispatcher.service = service;
    server->dispatcher.state = state;
    server->first_state = memcpy(gb_alloc(1, service->state_bytes), state, service->state_bytes);
    gb_error err;
    gb_status status = start(server, &err);
    while (status == GB_OK && !gb_stop_signal())
        status = step(server, &err);
    gb_monitor_retire(server->serving.monitor);
    if (status == GB_OK)
        status = retire(server, &err);
    gb_dispatch_finish(&server->dispatcher);
    if (status == GB_OK)
        status = gb_error_take(&server->dispatcher.out->abandoned, &err);
    if (status == GB_OK)
        status = gb_delivery_advance(&server->delivery, &err);
    gb_store *store = server->dispatcher.out->store;
    if (status == GB_OK && gb_delivery_holds_any(&server->delivery))
        status = gb_delivery_await_disk(&server->delivery, &err);
    if (status == GB_OK && store && gb_store_save(store, &err) != GB_OK)
        status = gb_explain(&err, "the last snapshot failed, but the journal has everything");
    gb_msg *goodbye =
        status == GB_OK && service->goodbye && serves(server) ? service->goodbye(state) : NULL;
    if (goodbye)
        say_goodbye(gb_delivery_link(&server->delivery, 0), goodbye);
    if (status != GB_OK)
        gb_log(GB_LOG_ERROR, "%s", err.text);
    else
        gb_log(GB_LOG_INFO, "stopped");
    return status == GB_OK ? GB_EXIT_DONE : GB_EXIT_FAILED;
}
