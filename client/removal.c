#include "client/removal.h"

#include "client/channel_private.h"
#include "protocol/reader.h"

/* A session outlives its last change by longer than this. */
enum { SURELY_OPEN_MS = 10 * 60 * 1000 };

void gb_removal_inquire(gb_channel *shard, gb_channel *merger, int64_t now_ms)
{
    if (shard->inquiry || !shard->calls.count)
        return;
    gb_msg *request = gb_request_new("removed_session");
    gb_put_copy(gb_root(request), "cluster",
                gb_field(gb_pending_request(shard->calls.items[0]), "cluster"));
    gb_put_u64(gb_root(request), "removed", (uint64_t)shard->shard);
    if ((shard->inquiry_session = shard->session))
        gb_put_u64(gb_root(request), "of", shard->session);
    shard->inquiry = gb_channel_call(merger, request, false, now_ms);
}

static bool was_applied(const gb_pending *call, uint64_t last, gb_array refused)
{
    for (size_t i = 0; i < refused.count; i++)
        if (((const uint64_t *)refused.data)[i] == call->seq)
            return false;
    return call->seq <= last;
}

static void leave(gb_channel *shard, gb_node answer, int64_t now_ms)
{
    gb_reader in = gb_read(answer, &(gb_error){0});
    const bool listed = gb_has(answer, "last");
    const uint64_t last = gb_opt_u64(&in, "last", 0, UINT64_MAX, 0);
    const gb_array refused = listed ? gb_need_array(&in, "refused", GB_UINT64) : (gb_array){0};
    const size_t launched = shard->launched;
    gb_channel_recall(shard);
    shard->abandoned = 0;
    gb_list calls = shard->calls;
    shard->calls = (gb_list){0};
    /* A call may be meant for a successor, which must count its step. That refuses any other. */
    gb_list *unapplied =
        gb_field_is_true(answer, "replaced") ? &shard->calls : &shard->refused->calls;
    for (size_t i = 0; i < calls.count; i++) {
        gb_pending *call = calls.items[i];
        const bool in_doubt = i < launched && call->changes;
        if (in_doubt && !listed && now_ms - call->launched_ms > SURELY_OPEN_MS)
            gb_pending_settle(call, gb_refusal_new(&(gb_error){
                                        GB_SESSION_EXPIRED,
                                        "the shard was removed after the session had expired; the "
                                        "outcome of the change is unknown"}));
        else if (in_doubt && was_applied(call, last, refused))
            gb_channel_read_again(shard, call);
        else
            gb_list_append(unapplied, call);
    }
    gb_list_clear(&calls, NULL);
}

void gb_removal_advance(gb_channel *shard, gb_channel *merger, int64_t now_ms)
{
    if (shard->disowned.code != GB_OK)
        gb_removal_inquire(shard, merger, now_ms);
    GB_AUTO_MSG *reply = shard->inquiry ? gb_pending_take(shard->inquiry) : NULL;
    if (!reply)
        return;
    gb_pending_destroy(&shard->inquiry);
    const gb_error disowned = shard->disowned;
    if (shard->inquiry_session != shard->session)
        return;
    if (gb_field_is_true(gb_root(reply), "removed"))
        leave(shard, gb_root(reply), now_ms);
    else if (disowned.code != GB_OK)
        gb_channel_fail_in_doubt(shard, &disowned);
}
