/* Comparing a shard's copies; common/server/digests.h says how. The primary goes round its slices a
 * piece at a time. The rows of a function that may round otherwise elsewhere are compared at once,
 * so that no copy with another result is in sync when the call is acknowledged. */
#include "services/shard/shard.h"

#include "common/system/log.h"
#include "protocol/reader.h"

enum { PIECE_MS = 250, IDLE_PIECE_MS = 10000 };

/* For a message. */
static const char *name_of(const shard_holding *holding)
{
    gb_error ignored;
    gb_reader in = gb_read(gb_root(holding->label), &ignored);
    return gb_opt_str(&in, "name", "an object");
}

void shard_check_drift(shard_state *shard, int64_t now_ms)
{
    drift_check *check = &shard->drift;
    const bool is_busy = check->changed || check->in_pass;
    if (!shard->holdings.count || !gb_outbox_is_replicated(shard->out) ||
        now_ms - check->asked_ms < (is_busy && !check->asked ? PIECE_MS : IDLE_PIECE_MS))
        return;
    size_t index = gb_list_position(&shard->holdings, &check->object, gb_compare_id);
    if (index == shard->holdings.count) {
        /* A whole pass must begin after the last change. */
        check->in_pass = check->changed;
        check->changed = false;
        index = 0;
    }
    const uint64_t object = ((shard_holding *)shard->holdings.items[index])->object;
    const gb_digest_cursor cursor = object == check->object ? check->cursor : (gb_digest_cursor){0};
    gb_msg *request = gb_digests_request("take_digest", object);
    GB_AUTO(gb_free) char *plugins = gb_psf_table_list_plugins(shard->functions);
    gb_put_u64(gb_root(request), "check", gb_mix(shard->boot + (uint64_t)now_ms) | 1);
    gb_put_u64(gb_root(request), "row", cursor.row);
    gb_put_u64(gb_root(request), "at", cursor.at);
    gb_put_str(gb_root(request), "plugins", plugins);
    gb_outbox_submit(shard->out, request);
    check->asked = true;
    check->asked_ms = now_ms;
}

/* It goes on following, or no plugin could be upgraded one copy at a time. */
static void compare_plugins(shard_state *shard, const char *theirs)
{
    GB_AUTO(gb_free) char *own = gb_psf_table_list_plugins(shard->functions);
    const bool differ = strcmp(own, theirs) != 0;
    gb_error why;
    gb_error_set(&why, GB_UNKNOWN_FUNCTION,
                 "this copy has other plugins than the primary, and can't follow a call of theirs: "
                 "give all copies the same --plugin. It has [%.170s], and the primary [%.170s]",
                 own, theirs);
    if (differ && !shard->drift.plugins_differ)
        gb_log(GB_LOG_ERROR, "%s", why.text);
    shard->drift.plugins_differ = differ;
}

gb_status shard_take_digest(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    drift_check *check = &shard->drift;
    gb_reader in = gb_read(call->request, err);
    const uint64_t object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    const uint64_t id = gb_need_u64(&in, "check", 1, UINT64_MAX);
    gb_digest_cursor cursor = {gb_need_u64(&in, "row", 0, UINT64_MAX),
                               gb_need_u64(&in, "at", 0, UINT64_MAX)};
    const char *plugins = gb_need_str(&in, "plugins");
    check->asked = false;
    if (in.status != GB_OK || !gb_digests_are_wanted(shard->out))
        return in.status;
    compare_plugins(shard, plugins);
    const shard_holding *holding = shard_find_holding(shard, object);
    const uint64_t digest = !holding         ? 0
                            : holding->table ? gb_table_part_digest(holding->table, &cursor)
                                             : gb_slice_digest(holding->slice, &cursor);
    GB_AUTO(gb_free) char *what = gb_format("a piece of '%s'", holding ? name_of(holding) : "");
    gb_digests_note(&check->digests, shard->out, id, object, digest, what);
    check->cursor = cursor;
    check->object = object + (!cursor.row && !cursor.at);
    return GB_OK;
}

gb_status shard_compare_digest(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    return gb_digests_compare(&shard->drift.digests, shard->out, call->request, err);
}

void shard_check_function(shard_state *shard, const gb_call *call, const gb_slice *slice)
{
    uint64_t digest;
    const char *name;
    if (!gb_digests_are_wanted(shard->out) || call->ticket.session != GB_MERGER_SESSION ||
        !(name = gb_psf_digest_if_inexact(shard->functions, slice, call->request, &digest)))
        return;
    const uint64_t object = gb_slice_layout(slice)->object;
    GB_AUTO(gb_free)
    char *what = gb_format("'%s' after the function '%s', whose results must be the same on every "
                           "copy",
                           name_of(shard_find_holding(shard, object)), name);
    gb_digests_note(&shard->drift.digests, shard->out, 2 * call->ticket.number, object, digest,
                    what);
}
