#include "client/changes.h"

#include "client/table.h"
#include "client/table_private.h"
#include "common/base/clock.h"

#include <poll.h>
#include <stdlib.h>

enum { MAP_PAUSE_MS = 20, MAP_PATIENCE_MS = 30000 };

/* One attempt at reading all parts. */
typedef struct {
    gb_table *table;
    const gb_cursor *since;
    uint32_t keep_seconds;
    gb_changes_visitor *visit; /* NULL to read no keys */
    void *context;

    gb_cursor reached;
    gb_pending *asked[GB_MAX_SHARDS]; /* by part */
    gb_list pages;                    /* that are yet to be shown */
    bool shown;
} reading;

static void release_reading(reading *read)
{
    for (size_t part = 0; part < GB_MAX_SHARDS; part++)
        gb_pending_destroy(&read->asked[part]);
    gb_list_clear(&read->pages, gb_msg_destroy_item);
}

static void ask(reading *read, uint32_t part, gb_node place)
{
    const gb_table *table = read->table;
    gb_msg *request =
        gb_layout_request(&table->layout, part, gb_client_cluster(table->client), "changes");
    gb_cursor_put(read->since, gb_root(request));
    gb_put_u64(gb_root(request), "keep", read->keep_seconds);
    gb_put_copy(gb_root(request), "place", place);
    gb_put_bool(gb_root(request), "sync", false);
    if (!read->visit)
        gb_put_u64(gb_root(request), "limit", 0);
    read->asked[part] =
        gb_client_send(table->client, (int)table->layout.shards[part], request, false);
}

static gb_status read_page(const reading *read, gb_msg *reply, gb_changes_page *page, gb_error *err)
{
    gb_table_access rows;
    GB_TRY(gb_table_access_read(gb_root(reply), GB_SET_KEYS, &read->table->settings, &rows, err));
    gb_reader in = gb_read(gb_root(reply), err);
    const gb_array deleted = gb_need_array(&in, "deleted", GB_UINT64);
    *page = (gb_changes_page){deleted.data, deleted.count, rows.keys, rows.count, rows.values};
    return in.status;
}

static gb_status show_pages(reading *read, gb_error *err)
{
    for (size_t i = 0; i < read->pages.count; i++) {
        gb_changes_page page;
        GB_TRY(read_page(read, read->pages.items[i], &page, err));
        if (!page.count && !page.deleted_count)
            continue;
        read->shown = true;
        GB_TRY(read->visit(read->context, &page, err));
    }
    gb_list_clear(&read->pages, gb_msg_destroy_item);
    return GB_OK;
}

static gb_status take_page(reading *read, uint32_t part, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_await(read->table->client, &read->asked[part], &reply, err));
    if (!read->visit)
        return GB_OK;
    gb_reader in = gb_read(gb_root(reply), err);
    const uint64_t era = gb_need_u64(&in, "era", 1, UINT64_MAX);
    const uint64_t version = gb_need_u64(&in, "version", 1, UINT64_MAX);
    GB_TRY(in.status);
    gb_cursor_part *reached = &read->reached.parts[part];
    if (!reached->era)
        *reached = (gb_cursor_part){era, version};
    if (era != reached->era) /* it may have lost what its earlier pages had */
        return gb_fail(err, GB_STALE_MAP, "shard %u was restarted while its table was read",
                       read->table->layout.shards[part]);
    reached->seen = version;
    if (gb_has(in.map, "place"))
        ask(read, part, gb_field(in.map, "place"));
    gb_list_append(&read->pages, GB_MOVE(reply));
    return read->since->count ? GB_OK : show_pages(read, err);
}

static gb_status read_parts(reading *read, gb_error *err)
{
    const uint32_t parts = read->reached.count = read->table->layout.part_count;
    for (uint32_t part = 0; part < parts; part++) {
        read->reached.parts[part] = (gb_cursor_part){0};
        ask(read, part, (gb_node){0});
    }
    for (bool more = true; more;) {
        more = false;
        for (uint32_t part = 0; part < parts; part++) {
            if (read->asked[part])
                GB_TRY(take_page(read, part, err));
            more |= read->asked[part] != NULL;
        }
    }
    return show_pages(read, err);
}

/* A cursor's parts must all be of one map, so a new map starts the reading again. */
static gb_status read_table(reading *read, gb_error *err)
{
    gb_table *table = read->table;
    const uint64_t cluster = gb_client_cluster(table->client);
    GB_TRY(gb_table_wait(table, err));
    if (read->since->count)
        GB_TRY(gb_cursor_check_table(read->since, cluster, table->layout.object, err));
    read->reached.table = gb_cursor_table(cluster, table->layout.object);
    for (const int64_t deadline_ms = gb_now_ms() + MAP_PATIENCE_MS;; poll(NULL, 0, MAP_PAUSE_MS)) {
        GB_TRY(gb_tables_follow_map(&table, 1, err));
        const gb_status status = read_parts(read, err);
        release_reading(read);
        if (status != GB_STALE_MAP && status != GB_MOVED)
            return status;
        if (read->shown || gb_now_ms() > deadline_ms)
            return err->code = GB_STALE_MAP;
    }
}

gb_status gb_table_changes(gb_table *table, char **cursor, uint32_t keep_seconds,
                           gb_changes_visitor *visit, void *context, gb_error *err)
{
    gb_cursor since = {0};
    if (*cursor)
        GB_TRY(gb_cursor_parse(*cursor, &since, err));
    reading read = {table, &since, keep_seconds, visit, context};
    GB_TRY(read_table(&read, err));
    free(*cursor);
    *cursor = gb_cursor_text(&read.reached);
    return GB_OK;
}

gb_status gb_table_track(gb_table *table, const gb_cursor *since, uint32_t keep_seconds,
                         gb_error *err)
{
    return read_table(&(reading){table, since, keep_seconds}, err);
}
