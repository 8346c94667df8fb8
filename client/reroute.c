#include "client/reroute.h"

#include "protocol/reader.h"
#include "protocol/table.h"

#include <stdlib.h>

typedef struct {
    uint64_t object;  /* first, for gb_compare_id */
    uint64_t version; /* any below it is stale */
    bool relayed;
} known_map;

static gb_status count_items(gb_node request, size_t *count)
{
    return gb_table_items_count(request, count, &(gb_error){0});
}

/* Of a list of records that begin with an object's id. */
static void *find_or_add(gb_list *list, uint64_t object, size_t size)
{
    uint64_t *found = gb_list_find(list, &object, gb_compare_id);
    if (!found) {
        found = gb_alloc(1, size);
        *found = object;
        gb_list_insert_sorted(list, found, gb_compare_id, found);
    }
    return found;
}

static void refuse(gb_pending *call, gb_status code, const char *why)
{
    gb_error err;
    gb_error_set(&err, code, "%s", why);
    gb_pending_settle(call, gb_refusal_new(&err));
}

void gb_rerouter_release(gb_rerouter *self)
{
    for (size_t i = 0; i < self->refused.calls.count; i++)
        refuse(self->refused.calls.items[i], GB_INTERRUPTED, "the client was closed");
    gb_list_clear(&self->refused.calls, NULL);
    gb_list_clear(&self->maps, free);
}

static bool is_stale(const gb_rerouter *self, uint64_t object, uint64_t version)
{
    const known_map *known = gb_list_find(&self->maps, &object, gb_compare_id);
    return known && version && version < known->version;
}

bool gb_rerouter_is_stale(const gb_rerouter *self, const gb_layout *layout)
{
    return is_stale(self, layout->object, layout->version);
}

bool gb_rerouter_names_stale(const gb_rerouter *self, gb_node request)
{
    size_t count;
    if (!self->maps.count || count_items(request, &count) != GB_OK)
        return false;
    for (size_t i = 0; i < count; i++) {
        const gb_node item = gb_table_item(request, i);
        if (is_stale(self, gb_field_u64(item, "object"), gb_field_u64(item, "map_version")))
            return true;
    }
    return false;
}

void gb_rerouter_learn(gb_rerouter *self, const gb_layout *layout, bool settled)
{
    if (layout->version == 1 && !settled)
        return;
    known_map *known = find_or_add(&self->maps, layout->object, sizeof *known);
    known->version = settled ? layout->version : GB_MAX(known->version, layout->version);
}

bool gb_rerouter_take_relayed(gb_rerouter *self, uint64_t object)
{
    known_map *known = gb_list_find(&self->maps, &object, gb_compare_id);
    const bool relayed = known && known->relayed;
    if (relayed)
        known->relayed = false;
    return relayed;
}

static bool merger_takes(gb_node request)
{
    static const char *const ops[] = {"get",  "set",  "increment", "max_a",       "min_a",
                                      "pull", "push", "set_keys",  "delete_keys", "exchange"};
    for (size_t i = 0; i < GB_COUNT(ops); i++)
        if (gb_field_is_str(request, "op", ops[i]))
            return true;
    return false;
}

/* Later requests about any of its objects must not overtake it. */
static void suspect_maps(gb_rerouter *self, gb_node request, bool relayed)
{
    size_t count;
    for (size_t i = 0; count_items(request, &count) == GB_OK && i < count; i++) {
        const gb_node item = gb_table_item(request, i);
        const uint64_t version = gb_field_u64(item, "map_version");
        if (!version)
            continue;
        known_map *known = find_or_add(&self->maps, gb_field_u64(item, "object"), sizeof *known);
        known->version = GB_MAX(known->version, version + 1);
        known->relayed |= relayed;
    }
}

static void examine(gb_rerouter *self)
{
    gb_list *calls = &self->refused.calls;
    while (self->examined < calls->count) {
        gb_pending *call = calls->items[self->examined];
        const bool goes_on = merger_takes(gb_pending_request(call));
        suspect_maps(self, gb_pending_request(call), goes_on && gb_pending_changes(call));
        if (goes_on)
            self->examined++;
        else
            refuse(gb_list_remove_at(calls, self->examined), GB_MOVED,
                   "the data has moved to other shards");
    }
}

static bool has_stale_call(const gb_rerouter *self, const gb_channel *channel)
{
    const gb_list *calls = gb_channel_calls(channel);
    for (size_t i = 0; i < calls->count; i++)
        if (gb_rerouter_names_stale(self, gb_pending_request(calls->items[i])))
            return true;
    return false;
}

static int compare_order(const void *a, const void *b)
{
    const uint64_t first = gb_pending_order(*(gb_pending *const *)a);
    const uint64_t second = gb_pending_order(*(gb_pending *const *)b);
    return (first > second) - (first < second);
}

static bool is_same_call(gb_node one, gb_node other)
{
    const gb_node a = gb_field(one, "mark"), b = gb_field(other, "mark");
    return a.value && b.value && gb_node_equal(gb_item(a, GB_MARK_CALL), gb_item(b, GB_MARK_CALL));
}

/* A step ends with evictions, which must not take keys that the rest of the push names. */
static void put_first_shard_last(gb_list *calls)
{
    for (size_t i = 0; i + 1 < calls->count; i++) {
        gb_pending *call = calls->items[i];
        const gb_node request = gb_pending_request(call);
        const gb_node next = gb_pending_request(calls->items[i + 1]);
        if (gb_field_is_u64(request, "shard", 0) && !gb_field_is_u64(next, "shard", 0) &&
            is_same_call(request, next)) {
            calls->items[i] = calls->items[i + 1];
            calls->items[i + 1] = call;
        }
    }
}

typedef struct {
    uint64_t object;                /* first, for gb_compare_id */
    uint64_t pushes[GB_MAX_SHARDS]; /* that each shard has refused, from some point on */
} refused_steps;

/* All parts have taken over the step of shard 0, so only its messages count one. The pushes that it
 * has applied and another shard has refused are `counted` already. */
static void count_steps_once(const gb_list *calls)
{
    gb_list tables = {0};
    for (size_t at = calls->count, count; at-- > 0;) {
        const gb_node request = gb_pending_request(calls->items[at]);
        const bool pushes = gb_field_is_str(request, "op", "push");
        const uint64_t shard = gb_field_u64(request, "shard");
        if ((!pushes && !gb_field_is_str(request, "op", "exchange")) ||
            count_items(request, &count) != GB_OK)
            continue;
        for (size_t i = 0; i < count; i++) {
            const gb_node item = gb_table_item(request, i);
            refused_steps *steps =
                find_or_add(&tables, gb_field_u64(item, "object"), sizeof *steps);
            steps->pushes[shard] += !gb_field_is_true(item, "more");
            if (shard != 0)
                gb_put_bool(item, "more", true);
            if (pushes && steps->pushes[shard] > steps->pushes[0])
                gb_put_u64(item, "counted", steps->pushes[shard] - steps->pushes[0]);
        }
    }
    gb_list_clear(&tables, free);
}

static void readdress(gb_node request)
{
    /* A worker learns of no position in a journal this way, so the reply must wait for the disk. */
    static const char *const fields[] = {"shard", "mark", "reserved", "sync"};
    for (size_t i = 0; i < GB_COUNT(fields); i++)
        if (gb_has(request, fields[i]))
            gb_put_nil(request, fields[i]);
}

static bool awaits_shards(const gb_rerouter *self, gb_channel *const *channels, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (channels[i] && has_stale_call(self, channels[i]))
            return true;
    return false;
}

void gb_rerouter_advance(gb_rerouter *self, gb_channel *const *channels, size_t count,
                         int64_t now_ms)
{
    gb_list *calls = &self->refused.calls;
    examine(self);
    if (!calls->count || awaits_shards(self, channels, count))
        return;
    qsort((void *)calls->items, calls->count, sizeof *calls->items, compare_order);
    put_first_shard_last(calls);
    count_steps_once(calls);
    for (size_t i = 0; i < calls->count; i++) {
        readdress(gb_pending_request(calls->items[i]));
        gb_channel_take_over(channels[0], calls->items[i], now_ms);
    }
    gb_list_clear(calls, NULL);
    self->examined = 0;
}

bool gb_rerouter_is_busy(const gb_rerouter *self, gb_channel *const *channels, size_t count)
{
    return self->refused.calls.count || has_stale_call(self, channels[0]) ||
           awaits_shards(self, channels, count);
}
