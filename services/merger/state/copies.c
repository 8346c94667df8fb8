#include "services/merger/state/copies.h"

#include "protocol/reader.h"

#include <stdio.h>

/* A process that has a new directory takes the place of the one that was at its endpoint. */
static copy_sighting *place_for(shard_copies *copies, const copy_sighting *sender)
{
    copy_sighting *oldest = copies->seen;
    for (copy_sighting *each = copies->seen; each < copies->seen + GB_COUNT(copies->seen); each++) {
        if (each->standing.id == sender->standing.id ||
            strcmp(each->endpoint.text, sender->endpoint.text) == 0)
            each->seen_ms = 0;
        if (each->seen_ms < oldest->seen_ms)
            oldest = each;
    }
    return oldest;
}

/* A copy that is cut off from its primary can't know how far that has got. */
static uint64_t least_lag(const shard_copies *copies, const copy_sighting *copy)
{
    for (const copy_sighting *each = copies->seen; each < copies->seen + GB_COUNT(copies->seen);
         each++) {
        const uint64_t has = each->group == copy->group ? copy->standing.records : 0;
        if (each->seen_ms && each->standing.leads && copies_is_primary(copies, each))
            return each->standing.records - GB_MIN(has, each->standing.records);
    }
    return 0;
}

gb_status copies_hear(shard_copies *copies, gb_node request, int64_t now_ms,
                      const copy_sighting **sender, gb_error *err)
{
    copy_sighting heard = {.seen_ms = now_ms};
    GB_TRY(gb_standing_read(gb_field(request, "copy"), &heard.standing, err));
    gb_reader in = gb_read(request, err);
    const char *endpoint = gb_need_str(&in, "endpoint");
    heard.group = gb_need_u64(&in, "group", 0, UINT64_MAX);
    heard.lag = gb_need_u64(&in, "lag", 0, UINT64_MAX);
    heard.blank = gb_need_bool(&in, "blank");
    gb_error_set(&heard.problem, GB_OK, "%s", gb_opt_str(&in, "problem", ""));
    GB_TRY(in.status);
    GB_TRY(gb_endpoint_check(endpoint, err));
    snprintf(heard.endpoint.text, sizeof heard.endpoint.text, "%s", endpoint);
    copy_sighting *place = place_for(copies, &heard);
    heard.lag = GB_MAX(heard.lag, least_lag(copies, &heard));
    *place = heard;
    *sender = place;
    return GB_OK;
}

bool copies_is_present(const copy_sighting *copy, int64_t now_ms)
{
    return copy->seen_ms && now_ms - copy->seen_ms <= COPY_AWAY_MS;
}

bool copies_is_primary(const shard_copies *copies, const copy_sighting *copy)
{
    return copies->record.version && copies->record.members[0].id == copy->standing.id;
}

static bool report_one(const shard_copies *copies, const copy_sighting *copy, gb_node map)
{
    const bool in_sync = gb_group_member(&copies->record, copy->standing.id) != NULL;
    gb_put_str(map, "endpoint", copy->endpoint.text);
    gb_put_str(map, "role", copies_is_primary(copies, copy) ? "primary" : "follower");
    gb_put_bool(map, "in_sync", in_sync);
    gb_put_u64(map, "lag", copy->lag);
    if (!in_sync && *copy->problem.text)
        gb_put_str(map, "problem", copy->problem.text);
    return in_sync;
}

void copies_report(const shard_copies *copies, gb_node map, int64_t now_ms)
{
    size_t in_sync = 0;
    const gb_node list = gb_put_list(map, "copies");
    for (int primary = 1; copies && primary >= 0; primary--)
        for (size_t i = 0; i < GB_COUNT(copies->seen); i++)
            if (copies_is_present(&copies->seen[i], now_ms) &&
                copies_is_primary(copies, &copies->seen[i]) == primary)
                in_sync += report_one(copies, &copies->seen[i], gb_put_map(list, NULL));
    gb_put_u64(map, "in_sync", in_sync);
}
