/* Giving followers the changes of a table, and tracking those only while someone wants them.
 *
 * Tracking is saved state, but a follower may have a read-only key. So its request is a read, which
 * has the shard submit the change to itself, and is sent again. */
#include "services/shard/shard.h"

#include "engine/table/changes.h"
#include "protocol/reader.h"

static void submit_tracking(shard_state *shard, shard_holding *holding, uint64_t keep_seconds,
                            int64_t now_ms)
{
    if (holding->tracking_submitted)
        return;
    holding->tracking_submitted = true;
    gb_msg *request = gb_request_new("track_changes");
    gb_put_u64(gb_root(request), "object", holding->object);
    gb_put_u64(gb_root(request), "keep", keep_seconds);
    const gb_random ids = gb_random_stream(shard->boot + (uint64_t)now_ms, holding->object);
    gb_put_u64(gb_root(request), "era", gb_random_at(ids, shard->eras_named++) | 1);
    gb_outbox_submit(shard->out, request);
}

gb_status shard_track_changes(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    shard_holding *holding = shard_find_holding(state, gb_need_u64(&in, "object", 1, UINT64_MAX));
    const gb_tracking tracking = {gb_need_u64(&in, "keep", 0, GB_MAX_KEEP_SECONDS),
                                  gb_need_u64(&in, "era", 1, UINT64_MAX)};
    GB_TRY(in.status);
    if (!holding || !holding->table)
        return GB_OK;
    holding->tracking_submitted = false;
    if (!tracking.keep_seconds && ((shard_state *)state)->move.id)
        return GB_OK; /* the versions of the rows that have arrived must stay */
    return gb_table_part_track(holding->table, tracking, err);
}

/* What the state was saved with counts from when the shard first looks. */
static int64_t followed_until_ms(shard_holding *holding, int64_t now_ms)
{
    const uint64_t keep_seconds = gb_table_part_tracking(holding->table).keep_seconds;
    if (!keep_seconds || keep_seconds > holding->counted_seconds)
        holding->followed_until_ms = now_ms + (int64_t)keep_seconds * 1000;
    holding->counted_seconds = keep_seconds;
    return holding->followed_until_ms;
}

static gb_status keep_tracking(shard_state *shard, shard_holding *holding, uint64_t keep_seconds,
                               int64_t now_ms, gb_error *err)
{
    const gb_tracking tracking = gb_table_part_tracking(holding->table);
    if (!tracking.era || tracking.keep_seconds < keep_seconds || holding->tracking_submitted ||
        shard->closing_eras) {
        GB_TRY(shard_check_room(shard, gb_table_tracking_growth(holding->table), now_ms, err));
        submit_tracking(shard, holding, GB_MAX(keep_seconds, tracking.keep_seconds), now_ms);
        return gb_fail(err, GB_UNAVAILABLE, "shard %u is starting to track the table's changes",
                       shard->id);
    }
    const int64_t until_ms = followed_until_ms(holding, now_ms);
    holding->followed_until_ms = GB_MAX(until_ms, now_ms + (int64_t)keep_seconds * 1000);
    return GB_OK;
}

/* The time that is left is saved now and then, or restarts could keep a table tracked for ever. */
void shard_expire_tracking(shard_state *shard, int64_t now_ms)
{
    enum { LEAST_SAVED_SECONDS = 600 };
    for (size_t i = 0; i < shard->holdings.count; i++) {
        shard_holding *holding = shard->holdings.items[i];
        if (!holding->table)
            continue;
        const int64_t left_ms = followed_until_ms(holding, now_ms) - now_ms;
        const uint64_t left = (uint64_t)GB_MAX(left_ms + 999, 0) / 1000;
        const uint64_t saved = holding->counted_seconds;
        if (saved && !shard->move.id &&
            (!left || left + GB_MAX(saved / 8, LEAST_SAVED_SECONDS) < saved))
            submit_tracking(shard, holding, left, now_ms);
    }
}

void shard_end_eras(shard_state *shard)
{
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        shard->closing_eras |= holding->table && gb_table_part_tracking(holding->table).era;
    }
    if (shard->closing_eras)
        gb_outbox_submit(shard->out, gb_request_new("close_eras"));
}

gb_status shard_close_eras(void *state, gb_call *call, gb_error *err)
{
    (void)call, (void)err;
    shard_state *shard = state;
    for (size_t i = 0; i < shard->holdings.count; i++) {
        const shard_holding *holding = shard->holdings.items[i];
        if (holding->table)
            gb_table_part_close_era(holding->table);
    }
    shard->closing_eras = false;
    return GB_OK;
}

gb_status shard_changes(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    gb_table_part *table;
    gb_cursor since;
    GB_TRY(shard_find_table(shard, call->request, &table, err));
    GB_TRY(gb_cursor_read(call->request, &since, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t keep = gb_opt_u64(&in, "keep", 1, GB_MAX_KEEP_SECONDS, GB_DEFAULT_KEEP_SECONDS);
    const uint64_t limit = gb_opt_u64(&in, "limit", 0, UINT64_MAX, UINT64_MAX);
    const bool with_state = gb_opt_bool(&in, "state");
    const gb_array place =
        gb_has(in.map, "place") ? gb_need_array(&in, "place", GB_UINT64) : (gb_array){0};
    GB_TRY(in.status);
    if (gb_has(in.map, "place") && place.count != 2)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'place' must be that of the last page");
    gb_changes_query query;
    GB_TRY(gb_changes_query_init(&query, table, &since, err));
    GB_TRY(keep_tracking(shard, shard_find_holding(shard, gb_table_part_layout(table)->object),
                         keep, call->now_ms, err));
    query.with_state = with_state;
    if (place.count) {
        query.next_removal = ((const uint64_t *)place.data)[0];
        query.rows_left = ((const uint64_t *)place.data)[1];
    }
    if (gb_table_part_put_changes(table, &query, limit, call->reply))
        gb_put_plain_array(
            call->reply, "place",
            (gb_array){GB_UINT64, 2, (uint64_t[]){query.next_removal, query.rows_left}});
    /* Then a power loss doesn't cost the follower its cursor. */
    if (!gb_has(in.map, "sync") || gb_field_is_true(in.map, "sync"))
        gb_outbox_require_sync(shard->out);
    return GB_OK;
}
