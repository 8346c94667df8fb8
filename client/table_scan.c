/* Scans, which go through a table part by part. If the map changes meanwhile they start over, and
 * leave out the keys that they have shown. So they do while a shard is tidying up after a move. */
#include "client/table.h"
#include "client/table_private.h"
#include "protocol/keys.h"

#include <stdlib.h>

typedef struct {
    gb_table *table;
    bool with_state;
    uint32_t ahead; /* how many further parts send their first pages meanwhile */
    gb_page_visitor *visit;
    void *context;
    bool done[GB_SLOTS]; /* shown whole */
    /* The keys shown from other slots. The first `sorted` are those that may come again. */
    uint64_t *shown;
    size_t count, room, sorted;
    bool expects_repeats;
} scan_state;

static void release_scan(scan_state *scan)
{
    free(scan->shown);
}

static gb_pending *ask_for_page(const scan_state *scan, const gb_layout *layout, uint32_t part,
                                uint64_t cursor)
{
    gb_client *client = scan->table->client;
    gb_msg *request = gb_layout_request(layout, part, gb_client_cluster(client), "scan");
    gb_put_bool(gb_root(request), "state", scan->with_state);
    if (cursor)
        gb_put_u64(gb_root(request), "cursor", cursor);
    return gb_client_send(client, (int)layout->shards[part], request, false);
}

typedef struct {
    gb_pending *by_part[GB_MAX_SHARDS];
} asked_pages;

static void drop_pages(asked_pages *asked)
{
    for (size_t part = 0; part < GB_MAX_SHARDS; part++)
        gb_pending_destroy(&asked->by_part[part]);
}

static bool was_shown(const scan_state *scan, uint64_t key)
{
    return scan->done[gb_slot_of(key)] ||
           (scan->sorted && bsearch(&key, scan->shown, scan->sorted, sizeof key, gb_compare_id));
}

/* A copy of the rows at those places, which lasts as long as the reply. */
static const void *pick(gb_msg *reply, const void *rows, size_t bytes, const size_t *places,
                        size_t count)
{
    char *picked = rows ? gb_msg_scratch(reply, count * bytes + 1) : NULL;
    for (size_t i = 0; rows && i < count; i++)
        memcpy(picked + i * bytes, (const char *)rows + places[i] * bytes, bytes);
    return picked;
}

static void leave_out_shown(const scan_state *scan, gb_msg *reply, gb_table_access *page)
{
    const gb_table_settings *settings = &scan->table->settings;
    GB_AUTO(gb_free) size_t *places = gb_alloc(page->count + 1, sizeof *places);
    size_t count = 0;
    for (size_t i = 0; i < page->count; i++)
        if (!was_shown(scan, page->keys[i]))
            places[count++] = i;
    page->count = count;
    page->keys = pick(reply, page->keys, sizeof *page->keys, places, count);
    page->values = pick(reply, page->values, settings->dim * sizeof(float), places, count);
    page->state =
        pick(reply, page->state, gb_table_state_floats(settings) * sizeof(float), places, count);
    page->ages = pick(reply, page->ages, sizeof *page->ages, places, count);
}

static gb_status remember(scan_state *scan, const gb_table_access *page, gb_error *err)
{
    const size_t total = scan->count + page->count;
    if (!gb_try_grow(&scan->shown, &scan->room, total, sizeof *scan->shown))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu keys", total);
    memcpy(scan->shown + scan->count, page->keys, page->count * sizeof *page->keys);
    scan->count += page->count;
    return GB_OK;
}

/* Of the keys shown so far. It may come after every page, so it merges, and sorts only the new. */
static void expect_repeats(scan_state *scan)
{
    scan->expects_repeats = true;
    size_t old = scan->sorted, fresh = scan->count - old;
    if (!fresh)
        return;
    GB_AUTO(gb_free) uint64_t *later = gb_resize(NULL, fresh, sizeof *later);
    qsort(memcpy(later, scan->shown + old, fresh * sizeof *later), fresh, sizeof *later,
          gb_compare_id);
    for (size_t to = scan->count; fresh;)
        scan->shown[--to] =
            old && scan->shown[old - 1] > later[fresh - 1] ? scan->shown[--old] : later[--fresh];
    scan->sorted = scan->count;
}

static gb_status show_page(scan_state *scan, gb_msg *reply, bool is_last, gb_error *err)
{
    gb_table_access page;
    GB_TRY(gb_table_access_read(gb_root(reply), GB_SET_KEYS, &scan->table->settings, &page, err));
    if (scan->expects_repeats)
        leave_out_shown(scan, reply, &page);
    if (page.count && !is_last)
        GB_TRY(remember(scan, &page, err));
    if (gb_field_is_true(gb_root(reply), "may_repeat"))
        expect_repeats(scan);
    return page.count ? scan->visit(scan->context, &page, err) : GB_OK;
}

/* Sets `*moved` if the map changed before the end. */
static gb_status scan_parts(scan_state *scan, bool *moved, gb_error *err)
{
    const gb_layout layout = scan->table->layout; /* the visitor's calls may renew that */
    GB_AUTO(drop_pages) asked_pages asked = {0};
    uint64_t cursor = 0;
    for (uint32_t part = 0; part < layout.part_count; part += cursor == 0) {
        for (uint32_t each = part; each <= part + scan->ahead && each < layout.part_count; each++)
            if (!asked.by_part[each])
                asked.by_part[each] = ask_for_page(scan, &layout, each, each == part ? cursor : 0);
        GB_AUTO_MSG *reply = NULL;
        const gb_status status =
            gb_client_await(scan->table->client, &asked.by_part[part], &reply, err);
        if (status != GB_OK)
            return (*moved = status == GB_MOVED) ? GB_OK : status;
        gb_reader in = gb_read(gb_root(reply), err);
        cursor = gb_opt_u64(&in, "cursor", 0, UINT64_MAX, 0);
        GB_TRY(in.status);
        GB_TRY(show_page(scan, reply, cursor == 0, err));
        for (size_t slot = 0; cursor == 0 && slot < GB_SLOTS; slot++)
            scan->done[slot] |= layout.slots[slot] == part;
        if (cursor == 0)
            scan->count = scan->sorted;
    }
    return GB_OK;
}

static gb_status scan(gb_table *table, bool with_state, uint32_t ahead, gb_page_visitor *visit,
                      void *context, gb_error *err)
{
    GB_TRY(gb_table_wait(table, err));
    GB_AUTO(release_scan) scan_state state = {table, with_state, ahead, visit, context};
    for (;; expect_repeats(&state)) {
        bool moved = false;
        GB_TRY(gb_tables_follow_map(&table, 1, err));
        GB_TRY(scan_parts(&state, &moved, err));
        if (!moved)
            return GB_OK;
    }
}

gb_status gb_table_scan_pages(gb_table *table, gb_page_visitor *visit, void *context, gb_error *err)
{
    enum { PARTS_AHEAD = 2 };
    return scan(table, true, PARTS_AHEAD, visit, context, err);
}

typedef struct {
    gb_table_visitor *visit;
    void *context;
} plain_visitor;

static gb_status visit_plainly(void *context, const gb_table_access *page, gb_error *err)
{
    const plain_visitor *visitor = context;
    return visitor->visit(visitor->context, page->keys, page->count, page->values, err);
}

gb_status gb_table_scan(gb_table *table, gb_table_visitor *visit, void *context, gb_error *err)
{
    return scan(table, false, 0, visit_plainly, &(plain_visitor){visit, context}, err);
}
