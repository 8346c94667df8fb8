#include "backup/views/view.h"

#include "protocol/reader.h"
#include "supervisor/shards.h"

gb_msg *view_request(const cluster_view *view, const char *op, int service)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "view", view->id);
    gb_put_u64(gb_root(request), "cluster", gb_client_cluster(view->client));
    if (service != GB_TO_MERGER)
        gb_put_u64(gb_root(request), "shard", (uint64_t)service);
    return request;
}

gb_status view_include(cluster_view *view, gb_node description, gb_error *err)
{
    gb_reader in = gb_read(gb_field(description, "map"), err);
    const gb_array shards = gb_need_array(&in, "shards", GB_UINT8);
    for (size_t i = 0; i < shards.count; i++)
        view->uses[((const uint8_t *)shards.data)[i]] = true;
    return in.status;
}

static gb_pending *send_op(const cluster_view *view, const char *op, int service)
{
    return gb_client_send(view->client, service, view_request(view, op, service), false);
}

/* Asks all services at once, so that one that is away holds up no other. */
gb_status view_close(const cluster_view *view, gb_error *err)
{
    SHARD_REPORTS shards = {0};
    GB_TRY(shard_reports_ask(view->client, "shards", &shards, err));
    gb_pending *asked[1 + 2 * GB_MAX_SHARDS];
    size_t count = 0;
    if (!view->is_export)
        asked[count++] = send_op(view, "close_view", GB_TO_MERGER);
    for (int shard = 0; shard < GB_MAX_SHARDS; shard++) {
        /* Resharding may have put a view on a new shard, and waits for those on a leaving one. */
        const bool is_member = shard < (int)shards.count;
        if (!(view->uses[shard] || (is_member && view->lost)) ||
            (is_member && !shards.items[shard].up))
            continue;
        if (!view->is_export)
            asked[count++] = send_op(view, "release_writes", shard);
        asked[count++] = send_op(view, view->is_export ? "close_export" : "close_view", shard);
    }
    for (size_t i = 0; i < count; i++)
        gb_client_await(view->client, &asked[i], NULL, &(gb_error){0});
    return gb_client_check(view->client, err);
}

static gb_pending *ask_for_piece(const cluster_view *view, const view_stream *stream)
{
    gb_msg *request =
        view_request(view, view->is_export ? "read_export" : "read_view", stream->service);
    gb_put_u64(gb_root(request), "piece", stream->pieces);
    return gb_client_send(view->client, stream->service, request, false);
}

void view_stream_start(cluster_view *view, view_stream *stream, int service)
{
    if (service != GB_TO_MERGER)
        view->uses[service] = true;
    *stream = (view_stream){service, 1};
    stream->asked = ask_for_piece(view, stream);
}

gb_status view_stream_next(cluster_view *view, view_stream *stream, gb_array *bytes, gb_error *err)
{
    GB_TRY(gb_client_check(view->client, err));
    gb_msg_destroy(&stream->piece);
    if (gb_client_await(view->client, &stream->asked, &stream->piece, err) != GB_OK) {
        view->lost = err->code == GB_NOT_FOUND;
        if (!view->lost)
            return err->code;
        return stream->service == GB_TO_MERGER ? gb_explain(err, "the merger")
                                               : gb_explain(err, "shard %d", stream->service);
    }
    gb_reader in = gb_read(gb_root(stream->piece), err);
    *bytes = gb_need_array(&in, "bytes", GB_UINT8);
    if (!gb_opt_bool(&in, "end")) {
        stream->pieces++;
        stream->asked = ask_for_piece(view, stream);
    }
    return in.status;
}

void view_stream_keep_alive(const cluster_view *view, const view_stream *stream)
{
    gb_pending *repeat = ask_for_piece(view, stream);
    gb_pending_destroy(&repeat);
}

void view_stream_release(view_stream *stream)
{
    gb_pending_destroy(&stream->asked);
    gb_msg_destroy(&stream->piece);
}
