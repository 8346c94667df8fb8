#include "trainers/rounds/exchanger.h"

#include "client/mark.h"
#include "engine/memory/pages.h"
#include "trainers/rounds/row_coding.h"

#include <stdlib.h>

enum {
    /* A shard's share of a round goes in as many messages as keep each below this. */
    MESSAGE_BYTES = 4 << 20,
    SPAN_FLOATS = 1 << 16, /* a thread's piece of work */
    LINE_FLOATS = GB_CACHE_LINE / sizeof(float),
};

/* The keys of one set, grouped by part. */
typedef struct {
    const uint64_t *by_slot;
    uint64_t *keys;
    uint32_t *slots;
    size_t count, capacity;
    size_t starts[GB_MAX_SHARDS + 1];
} sorted_keys;

/* The rows that came in one message. Their changes go back in one. */
typedef struct {
    gb_msg *reply;
    const void *pulled[ROUNDS_MOST_TABLES];
    uint64_t rounds[ROUNDS_MOST_TABLES];
} parcel;

/* Where one round's rows come from. */
typedef struct {
    sorted_keys sets[ROUNDS_MOST_TABLES];
    size_t pieces;   /* 0 if there is no such round */
    parcel *parcels; /* by piece, then part */
} route;

typedef struct {
    gb_msg *request; /* until it is sent */
    gb_pending *pending;
    parcel *brings; /* or NULL */
} leg;

struct exchanger {
    gb_client *client;
    const rounds_spec *spec;
    /* A cluster's tables all have the same map. Rows go back by the one that they came by, whatever
     * the handles have learned since. */
    gb_layout layout;
    uint64_t versions[ROUNDS_MOST_TABLES];
    gb_isa isa;
    route taken, wanted;
    rounds_rows rows[ROUNDS_MOST_TABLES];
    size_t row_bytes[ROUNDS_MOST_TABLES];
    leg *legs; /* by message, then part */
    size_t leg_count;
    row_span *spans;
    size_t span_count, span_capacity;
    rounds_journal journals[GB_MAX_SHARDS];
};

exchanger *exchanger_new(gb_client *client, const rounds_spec *spec)
{
    exchanger *self = gb_alloc(1, sizeof *self);
    self->client = client;
    self->spec = spec;
    self->isa = gb_cpu_isa();
    for (size_t t = 0; t < spec->table_count; t++) {
        const size_t unit = spec->tables[t].padded ? LINE_FLOATS : 1;
        self->rows[t].width = (gb_runs_columns(&spec->tables[t].runs) + unit - 1) / unit * unit;
    }
    return self;
}

static void drop_parcels(const exchanger *self, route *way)
{
    for (size_t i = 0; i < way->pieces * self->layout.part_count; i++)
        gb_msg_destroy(&way->parcels[i].reply);
    gb_free(&way->parcels);
    way->pieces = 0;
}

static void drop_legs(exchanger *self)
{
    for (size_t i = 0; i < self->leg_count; i++) {
        gb_msg_destroy(&self->legs[i].request);
        gb_pending_destroy(&self->legs[i].pending);
    }
    gb_free(&self->legs);
    self->leg_count = 0;
}

void exchanger_reset(exchanger *self)
{
    drop_legs(self);
    drop_parcels(self, &self->taken);
    drop_parcels(self, &self->wanted);
    memset(self->journals, 0, sizeof self->journals);
}

void exchanger_destroy(exchanger **selfp)
{
    exchanger *self = *selfp;
    if (!self)
        return;
    exchanger_reset(self);
    for (size_t i = 0; i < ROUNDS_MOST_TABLES; i++) {
        gb_pages_free(self->rows[i].values, self->row_bytes[i]);
        free(self->taken.sets[i].keys);
        free(self->taken.sets[i].slots);
        free(self->wanted.sets[i].keys);
        free(self->wanted.sets[i].slots);
    }
    free(self->spans);
    gb_free(selfp);
}

const rounds_journal *exchanger_journal(const exchanger *self, uint32_t shard)
{
    return &self->journals[shard];
}

static void sort_keys(sorted_keys *sorted, const round_keys *set, const gb_layout *layout)
{
    size_t count;
    const uint64_t *keys = sorted->by_slot = round_keys_all(set, &count);
    sorted->count = count;
    if (count >= sorted->capacity) {
        sorted->capacity = count + count / 4 + 1;
        sorted->keys = gb_resize(sorted->keys, sorted->capacity, sizeof *sorted->keys);
        sorted->slots = gb_resize(sorted->slots, sorted->capacity, sizeof *sorted->slots);
    }
    if (layout->part_count == 1) {
        for (size_t slot = 0; slot < count; slot++) {
            sorted->keys[slot] = keys[slot];
            sorted->slots[slot] = (uint32_t)slot;
        }
        sorted->starts[1] = count;
        return;
    }
    GB_AUTO(gb_free) uint8_t *parts = gb_resize(NULL, count + 1, sizeof *parts);
    uint32_t next[GB_MAX_SHARDS] = {0};
    for (size_t slot = 0; slot < count; slot++)
        next[parts[slot] = layout->slots[gb_slot_of(keys[slot])]]++;
    for (uint32_t part = 0; part < layout->part_count; part++) {
        sorted->starts[part + 1] = sorted->starts[part] + next[part];
        next[part] = (uint32_t)sorted->starts[part];
    }
    for (size_t slot = 0; slot < count; slot++) {
        const uint32_t at = next[parts[slot]]++;
        sorted->keys[at] = keys[slot];
        sorted->slots[at] = (uint32_t)slot;
    }
}

static void plan_route(exchanger *self, round_keys *const *sets)
{
    route *way = &self->wanted;
    for (size_t i = 0; i < ROUNDS_MOST_TABLES; i++)
        if (sets[i])
            sort_keys(&way->sets[i], sets[i], &self->layout);
    for (uint32_t part = 0; part < self->layout.part_count; part++) {
        size_t bytes = 0;
        for (size_t t = 0; t < self->spec->table_count; t++) {
            const rounds_table *table = &self->spec->tables[t];
            const size_t *starts = way->sets[table->key_set].starts;
            bytes +=
                (starts[part + 1] - starts[part]) *
                (sizeof(uint64_t) + gb_wire_row_bytes(table->wire, gb_runs_columns(&table->runs)));
        }
        way->pieces = GB_MAX(way->pieces, bytes / MESSAGE_BYTES + 1);
    }
    way->parcels = gb_alloc(way->pieces * self->layout.part_count, sizeof *way->parcels);
}

/* The keys of one table in one parcel. */
typedef struct {
    gb_array keys;
    const uint32_t *slots;
} share;

static share share_of(const exchanger *self, const route *way, const parcel *in, size_t table)
{
    const size_t index = (size_t)(in - way->parcels);
    const size_t piece = index / self->layout.part_count, part = index % self->layout.part_count;
    const sorted_keys *sorted = &way->sets[self->spec->tables[table].key_set];
    const size_t all = sorted->starts[part + 1] - sorted->starts[part];
    const size_t pieces = GB_MAX(way->pieces, 1);
    const size_t first = sorted->starts[part] + all * piece / pieces;
    const size_t end = sorted->starts[part] + all * (piece + 1) / pieces;
    return (share){{GB_UINT64, end - first, sorted->keys + first}, sorted->slots + first};
}

static void add_spans(exchanger *self, const parcel *in, size_t t, char *changes)
{
    const rounds_table *table = &self->spec->tables[t];
    const share some = share_of(self, &self->taken, in, t);
    const size_t columns = gb_runs_columns(&table->runs);
    const size_t step = SPAN_FLOATS / columns + 1;
    for (size_t at = 0; at < some.keys.count; at += step) {
        if (self->span_count == self->span_capacity) {
            self->span_capacity = 2 * self->span_capacity + 1;
            self->spans = gb_resize(self->spans, self->span_capacity, sizeof *self->spans);
        }
        const size_t offset = at * gb_wire_row_bytes(table->wire, columns);
        self->spans[self->span_count++] = (row_span){table->wire,
                                                     columns,
                                                     self->rows[t].values,
                                                     self->rows[t].width,
                                                     GB_MIN(step, some.keys.count - at),
                                                     some.slots + at,
                                                     (const char *)in->pulled[t] + offset,
                                                     changes ? changes + offset : NULL};
    }
}

static gb_status code_span(void *context, size_t index, unsigned thread, gb_error *err)
{
    (void)thread, (void)err;
    const exchanger *self = context;
    const row_span *span = &self->spans[index];
    (span->changes ? row_span_pack : row_span_unpack)(self->isa, span);
    return GB_OK;
}

static gb_status code_spans(exchanger *self, gb_threads *threads, gb_error *err)
{
    const gb_status status = gb_threads_run(threads, self->span_count, code_span, self, err);
    self->span_count = 0;
    return status;
}

/* It leaves the changes themselves to the spans. */
static gb_msg *write_request(exchanger *self, uint32_t part, const parcel *pushed, bool more,
                             bool alone, const parcel *pulled)
{
    gb_msg *request = gb_request_new("exchange");
    gb_put_u64(gb_root(request), "cluster", gb_client_cluster(self->client));
    gb_put_u64(gb_root(request), "shard", self->layout.shards[part]);
    for (size_t t = 0; t < self->spec->table_count; t++) {
        const rounds_table *table = &self->spec->tables[t];
        const gb_node item = gb_table_item_add(gb_root(request), true);
        gb_put_u64(item, "object", gb_table_layout(table->table)->object);
        gb_put_u64(item, "map_version", self->versions[t]);
        gb_put_str(item, "wire", gb_dtype_name(table->wire));
        gb_runs_put(&table->runs, item);
        if (pulled)
            gb_put_array(item, "wanted", share_of(self, &self->wanted, pulled, t).keys);
        if (!pushed)
            continue;
        const gb_array keys = share_of(self, &self->taken, pushed, t).keys;
        gb_put_array(item, "keys", keys);
        add_spans(self, pushed, t,
                  gb_put_new_array(item, "changes", table->wire,
                                   gb_wire_elements(table->wire, &table->runs, keys.count)));
        if (!alone)
            gb_put_u64(item, "round", pushed->rounds[t]);
        if (more)
            gb_put_bool(item, "more", true);
    }
    return request;
}

/* Each worker begins at a shard of its own, or all would queue at the first. */
static void send_message(exchanger *self, leg *legs, gb_mark *mark, bool more)
{
    const gb_layout *layout = &self->layout;
    for (uint32_t part = 0; mark && part < layout->part_count; part++)
        gb_mark_count(mark, layout->shards[part]);
    for (uint32_t i = 0; i < layout->part_count; i++) {
        const uint32_t part = (uint32_t)((gb_client_id(self->client) + i) % layout->part_count);
        if (mark)
            gb_mark_put(mark, more, legs[part].request);
        legs[part].pending = gb_client_send(self->client, (int)layout->shards[part],
                                            GB_MOVE(legs[part].request), mark != NULL);
    }
}

/* The first piece of the pull goes with the last of the push, so that it sees all of that. */
static gb_status send_all(exchanger *self, round_keys *const *next, bool alone, gb_threads *threads,
                          gb_error *err)
{
    if (next)
        plan_route(self, next);
    const size_t parts = self->layout.part_count;
    const size_t pushes = self->taken.pieces;
    const size_t first_pull = pushes ? pushes - 1 : 0;
    const size_t messages = GB_MAX(pushes, first_pull + self->wanted.pieces);
    self->leg_count = messages * parts;
    self->legs = gb_alloc(self->leg_count + 1, sizeof *self->legs);
    gb_mark mark;
    gb_mark_begin(&mark, self->client);
    for (size_t m = 0; m < messages; m++) {
        leg *legs = self->legs + m * parts;
        for (uint32_t part = 0; part < parts; part++) {
            if (next && m >= first_pull)
                legs[part].brings = &self->wanted.parcels[(m - first_pull) * parts + part];
            const parcel *pushed = m < pushes ? &self->taken.parcels[m * parts + part] : NULL;
            legs[part].request =
                write_request(self, part, pushed, m + 1 < pushes, alone, legs[part].brings);
        }
        GB_TRY(code_spans(self, threads, err));
        send_message(self, legs, m < pushes ? &mark : NULL, m + 1 < pushes);
    }
    drop_parcels(self, &self->taken);
    return GB_OK;
}

static bool has_current_map(const exchanger *self)
{
    for (size_t t = 0; t < self->spec->table_count; t++) {
        const gb_layout *layout = gb_table_layout(self->spec->tables[t].table);
        if (layout->version != self->versions[t] || gb_client_is_stale(self->client, layout))
            return false;
    }
    return true;
}

static gb_status follow_map(exchanger *self, gb_error *err)
{
    gb_table *tables[ROUNDS_MOST_TABLES] = {0};
    for (size_t t = 0; t < self->spec->table_count; t++)
        tables[t] = self->spec->tables[t].table;
    GB_TRY(gb_tables_follow_map(tables, self->spec->table_count, err));
    for (size_t t = 0; t < self->spec->table_count; t++)
        self->versions[t] = gb_table_layout(tables[t])->version;
    self->layout = *gb_table_layout(tables[0]);
    /* What a removed shard had is on the disks of the others. */
    for (uint32_t shard = 0; shard < GB_MAX_SHARDS; shard++)
        if (self->journals[shard].known && gb_layout_part_on(&self->layout, shard) < 0)
            self->journals[shard] = (rounds_journal){.known = true};
    return GB_OK;
}

gb_status exchanger_start(exchanger *self, round_keys *const *next, bool alone, gb_threads *threads,
                          gb_error *err)
{
    if (!has_current_map(self)) {
        GB_TRY(send_all(self, NULL, alone, threads, err));
        GB_TRY(exchanger_wait(self, err));
        GB_TRY(follow_map(self, err));
    }
    return send_all(self, next, alone, threads, err);
}

static gb_status open_parcel(const exchanger *self, parcel *in, gb_error *err)
{
    for (size_t t = 0; t < self->spec->table_count; t++) {
        const rounds_table *table = &self->spec->tables[t];
        gb_reader fields = gb_read(gb_table_item(gb_root(in->reply), t), err);
        const gb_array values = gb_need_array(&fields, "values", table->wire);
        in->rounds[t] = gb_need_u64(&fields, "round", 1, UINT64_MAX);
        GB_TRY(fields.status);
        const size_t keys = share_of(self, &self->wanted, in, t).keys.count;
        if (values.count != gb_wire_elements(table->wire, &table->runs, keys))
            return gb_fail(err, GB_MALFORMED, "a shard sent %zu values for %zu keys", values.count,
                           keys);
        in->pulled[t] = values.data;
    }
    return GB_OK;
}

gb_status exchanger_wait(exchanger *self, gb_error *err)
{
    for (size_t i = 0; i < self->leg_count; i++) {
        leg *each = &self->legs[i];
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(merges_advise(gb_client_await(self->client, &each->pending, &reply, err), err));
        gb_reader in = gb_read(gb_root(reply), err);
        rounds_journal *journal = &self->journals[self->layout.shards[i % self->layout.part_count]];
        if (gb_has(in.map, "position")) { /* a reply through the merger has waited for the disks */
            journal->known = true;
            journal->position = gb_need_u64(&in, "position", 0, UINT64_MAX);
            journal->synced = gb_need_u64(&in, "synced", 0, UINT64_MAX);
        }
        GB_TRY(in.status);
        if (!each->brings)
            continue;
        each->brings->reply = GB_MOVE(reply);
        GB_TRY(open_parcel(self, each->brings, err));
    }
    drop_legs(self);
    return GB_OK;
}

static gb_status fit_rows(exchanger *self, size_t t, gb_error *err)
{
    rounds_rows *rows = &self->rows[t];
    const sorted_keys *sorted = &self->taken.sets[self->spec->tables[t].key_set];
    rows->keys = sorted->by_slot;
    rows->count = sorted->count;
    const size_t bytes = rows->count * rows->width * sizeof(float) + GB_CACHE_LINE;
    if (bytes <= self->row_bytes[t])
        return GB_OK;
    gb_pages_free(GB_MOVE(rows->values), self->row_bytes[t]);
    rows->values = gb_pages_alloc(bytes + bytes / 2, err);
    self->row_bytes[t] = rows->values ? bytes + bytes / 2 : 0;
    return rows->values ? GB_OK : gb_explain(err, "the worker can't hold a round's rows");
}

gb_status exchanger_take(exchanger *self, gb_threads *threads, const rounds_rows **rows,
                         gb_error *err)
{
    const route empty = self->taken;
    self->taken = self->wanted;
    self->wanted = empty;
    for (size_t t = 0; t < self->spec->table_count; t++)
        GB_TRY(fit_rows(self, t, err));
    for (size_t t = 0; t < self->spec->table_count; t++)
        for (size_t i = 0; i < self->taken.pieces * self->layout.part_count; i++)
            add_spans(self, &self->taken.parcels[i], t, NULL);
    *rows = self->rows;
    return code_spans(self, threads, err);
}
