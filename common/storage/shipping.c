#include "common/storage/shipping.h"

#include "common/storage/data_dir.h"
#include "common/storage/frame_reader.h"
#include "common/storage/store_private.h"
#include "common/system/file.h"
#include "common/system/process.h"

/* Small enough to stay in the CPU's cache, and not to hold up other requests. */
enum { PIECE_BYTES = 1 << 20 };

struct gb_shipment {
    gb_store *store;
    gb_frame_reader *segment; /* the one last read, or NULL */
    uint64_t base_id;
    gb_list base; /* a gb_frame_reader for each file, which keeps it readable if it is removed */
};

gb_shipment *gb_shipment_new(gb_store *store)
{
    gb_shipment *shipment = gb_alloc(1, sizeof *shipment);
    shipment->store = store;
    return shipment;
}

static void close_file(void *file)
{
    gb_frame_reader_destroy(&(gb_frame_reader *){file});
}

void gb_shipment_close_base(gb_shipment *shipment)
{
    gb_list_clear(&shipment->base, close_file);
}

void gb_shipment_destroy(gb_shipment **shipmentp)
{
    if (!*shipmentp)
        return;
    gb_frame_reader_destroy(&(*shipmentp)->segment);
    gb_shipment_close_base(*shipmentp);
    gb_free(shipmentp);
}

static gb_status open_file(const gb_store *store, const char *kind, uint64_t number,
                           gb_frame_reader **file, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_dir_path(store->options.directory, kind, number);
    GB_TRY(gb_frame_reader_open(path, file, err));
    (*file)->base = number;
    (*file)->salt = store->journal.salt;
    return GB_OK;
}

uint64_t gb_shipment_locate(const gb_shipment *shipment, uint64_t records)
{
    const gb_store *store = shipment->store;
    if (records == store->journal.records)
        return store->journal.end;
    const gb_bookmark *mark = gb_bookmarks_near(&store->bookmarks, records);
    GB_AUTO_FRAME_READER *reader = NULL;
    gb_error ignored; /* the follower then gets a snapshot */
    if (!mark || mark->position < store->shipped_from ||
        open_file(store, GB_JOURNAL, mark->base, &reader, &ignored) != GB_OK)
        return 0;
    reader->offset = mark->position - mark->base;
    for (uint64_t passed = mark->records; passed < records; passed++) {
        if (gb_frame_next(reader, &ignored) != GB_OK)
            return 0;
        reader->offset += reader->frame.size;
    }
    return mark->base + reader->offset;
}

bool gb_shipment_is_at_end(const gb_shipment *shipment, uint64_t place)
{
    return place == shipment->store->journal.end;
}

static gb_status put_bytes(const gb_frame_reader *file, uint64_t offset, size_t size, gb_node map,
                           const char *key, gb_error *err)
{
    return gb_read_at(file->fd, file->path, gb_put_new_array(map, key, GB_UINT8, size), size,
                      offset, err);
}

gb_status gb_shipment_read_journal(gb_shipment *shipment, uint64_t *place, gb_node map,
                                   gb_error *err)
{
    const gb_store *store = shipment->store;
    uint64_t base, end = store->journal.end;
    if (*place > end || !gb_bookmarks_segment(&store->bookmarks, *place, &base, &end))
        return gb_fail(err, GB_NOT_FOUND, "the journal no longer goes back so far");
    if (!shipment->segment || shipment->segment->base != base) {
        gb_frame_reader_destroy(&shipment->segment);
        GB_TRY(open_file(store, GB_JOURNAL, base, &shipment->segment, err));
    }
    const uint64_t start = GB_MAX(*place, base + GB_EMPTY_SEGMENT_BYTES);
    const gb_recent_record *large = gb_recent_next(&store->recent, start);
    if (large && large->frame.position == start) {
        gb_put_u64(map, "place", *place = start + sizeof large->frame + large->frame.size);
        gb_put_copy(map, "large", gb_root(large->shipped));
        return GB_OK;
    }
    const size_t size =
        GB_MIN(GB_MIN(end, large ? large->frame.position : end) - start, PIECE_BYTES);
    gb_put_u64(map, "place", *place = start + size);
    return put_bytes(shipment->segment, start - base, size, map, "journal", err);
}

static gb_status add_to_base(gb_shipment *shipment, const char *kind, uint64_t number,
                             gb_node files, gb_error *err)
{
    gb_frame_reader *file;
    GB_TRY(open_file(shipment->store, kind, number, &file, err));
    gb_list_append(&shipment->base, file);
    const gb_node item = gb_put_map(files, NULL);
    gb_put_u64(item, "number", number);
    gb_put_u64(item, "bytes", file->size);
    return GB_OK;
}

/* Otherwise a follower that has loaded the snapshot could not be seen to belong to this journal. */
static bool ends_in_known_epoch(const gb_store *store)
{
    const gb_history *history = &store->history;
    for (size_t i = 0; i < history->count; i++)
        if (history->epochs[i].after < store->snapshot_records &&
            history->epochs[i].group == gb_history_last(history).group)
            return true;
    return false;
}

gb_status gb_shipment_open_base(gb_shipment *shipment, gb_node map, uint64_t *place, gb_error *err)
{
    gb_store *store = shipment->store;
    gb_shipment_close_base(shipment);
    if (!ends_in_known_epoch(store))
        gb_store_ship_anew(store);
    if (store->snapshot_position < store->shipped_from)
        return gb_fail(err, GB_UNAVAILABLE, "a snapshot is being written");
    GB_AUTO_POSITIONS jobs = {0};
    GB_TRY(gb_dir_list(store->options.directory, GB_JOB_FILES, &jobs, err));
    const gb_node base = gb_put_map(map, "base");
    gb_put_u64(base, "id", shipment->base_id = gb_random_id());
    gb_put_u64(base, "salt", store->journal.salt);
    const gb_node files = gb_put_list(base, "files");
    GB_TRY(add_to_base(shipment, GB_SNAPSHOT, store->snapshot_position, files, err));
    for (size_t i = 0; i < jobs.count; i++)
        GB_TRY(add_to_base(shipment, GB_JOB_FILES, jobs.at[i], files, err));
    *place = store->snapshot_position + GB_EMPTY_SEGMENT_BYTES;
    return GB_OK;
}

gb_status gb_shipment_read_base(gb_shipment *shipment, gb_node wanted, gb_node map, gb_error *err)
{
    if (!shipment->base.count || !gb_field_is_u64(wanted, "id", shipment->base_id))
        return gb_fail(err, GB_NOT_FOUND, "that base is no longer open");
    gb_reader in = gb_read(wanted, err);
    const gb_frame_reader *file =
        shipment->base.items[gb_need_u64(&in, "file", 0, shipment->base.count - 1)];
    const uint64_t offset = gb_need_u64(&in, "offset", 0, file->size);
    GB_TRY(in.status);
    return put_bytes(file, offset, GB_MIN(file->size - offset, PIECE_BYTES), map, "piece", err);
}

void gb_store_pin(gb_store *store, uint64_t place)
{
    store->pinned = place;
    gb_recent_keep(&store->recent, place ? place : UINT64_MAX, UINT64_MAX);
}

void gb_store_ship_anew(gb_store *store)
{
    if (store->snapshot_position >= store->shipped_from)
        store->shipped_from = store->journal.end;
}
