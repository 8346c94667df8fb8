/* Moving a dense matrix by ranges of columns. A slice is one block, so the next is built beside it.
 *
 * The columns that come to one part are a **strip**, which is cut into **tiles**: up to 256 columns
 * of one row, numbered down the rows first. A bit says whether a tile's copy is up to date. A
 * function can change long rows faster than they could be sent again, so its call is sent instead,
 * and a tile stays up to date if all that the call read in those columns was.
 *
 * The strip that stays is copied without messages. That is not saved either: the finish copies the
 * rest, and so always has one result. */
#include "common/base/list.h"
#include "engine/matrix/slice_private.h"
#include "engine/move/kind.h"
#include "protocol/reader.h"
#include "protocol/replan.h"
#include "protocol/wire.h"

#include <stdlib.h>

enum {
    TILE_COLS = 256,
    RUN_BYTES = 2 * sizeof(uint64_t),
    /* Rows that are shorter are sent again. A call also counts as this much of a shipment. */
    CALL_BYTES = 8 << 10,
    /* A function gets through about this many bytes in the time of sending one. */
    CALL_SPEEDUP = 64,
    MOST_CALLS = 1024,
};

typedef struct {
    uint32_t shard;
    uint64_t first, width, rows;
    size_t tiles;
    uint64_t *copied; /* a bit for each tile */
    size_t waiting;   /* tiles without it */
    size_t next;      /* where the search for one goes on */
    bool swept;
    gb_list calls; /* that must go before any more tiles, each with its `weight` in bytes */
    uint64_t call_bytes;
} strip;

typedef struct {
    gb_part_move base;
    gb_slice_watcher watcher;
    strip *strips;
    size_t strip_count;
    size_t turn; /* so that one which keeps changing doesn't hold up the others */
} dense_move;

static strip strip_of(const gb_part_move *move, uint32_t from_part, uint32_t to_part)
{
    strip made = {move->to.shards[to_part]};
    made.width = gb_layout_overlap(&move->from, from_part, &move->to, to_part, &made.first);
    made.rows = move->from.shape.rows;
    made.waiting = made.tiles = (made.width + TILE_COLS - 1) / TILE_COLS * made.rows;
    return made;
}

static size_t bitmap_bytes(const strip *columns)
{
    return (columns->tiles + 63) / 64 * sizeof *columns->copied;
}

static size_t tile_bytes(const gb_dense *dense, const strip *columns, size_t tile)
{
    return GB_MIN(TILE_COLS, columns->width - tile / columns->rows * TILE_COLS) * dense->size;
}

static char *tile_at(const gb_dense *dense, const strip *columns, size_t tile)
{
    const uint64_t col = columns->first + tile / columns->rows * TILE_COLS;
    return (char *)gb_dense_row(dense, tile % columns->rows) + (col - dense->first) * dense->size;
}

/* Pages that would only get zeros stay untouched, as they may be in the old slice. */
static void store(void *to, const void *from, size_t bytes)
{
    if (memcmp(to, from, bytes) != 0)
        memcpy(to, from, bytes);
}

static bool is_copied(const strip *columns, size_t tile)
{
    return columns->copied[tile / 64] >> tile % 64 & 1;
}

/* `top` is the tile of row 0 in those columns. */
static void outdate(strip *columns, size_t top, const uint64_t *rows, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const size_t tile = top + rows[i];
        columns->waiting += is_copied(columns, tile);
        columns->copied[tile / 64] &= ~(UINT64_C(1) << tile % 64);
    }
}

static void note_range(strip *columns, const gb_cells *cells, uint64_t start, uint64_t count)
{
    const uint64_t from = GB_MAX(start, columns->first) - columns->first;
    const uint64_t to =
        GB_MIN(GB_MAX(start + count, columns->first) - columns->first, columns->width);
    for (size_t at = from / TILE_COLS; from < to && at * TILE_COLS < to; at++)
        outdate(columns, at * columns->rows, cells->rows, cells->row_count);
}

static void note_cells(void *context, const gb_cells *cells)
{
    dense_move *move = context;
    for (strip *each = move->strips; each < move->strips + move->strip_count; each++) {
        if (!cells->cols)
            note_range(each, cells, cells->start, cells->col_count);
        for (size_t i = 0; cells->cols && i < cells->col_count; i++)
            note_range(each, cells, cells->cols[i], 1);
    }
}

static gb_status run_on_strip(const gb_part_move *move, const strip *columns, gb_node call,
                              gb_error *err)
{
    gb_slice view = *move->spare.slice;
    view.dense.base = tile_at(&view.dense, columns, 0);
    view.dense.first = columns->first;
    view.dense.width = columns->width;
    GB_AUTO_MSG *unused = gb_msg_new();
    return gb_psf_run(move->functions, &view, call, false, gb_root(unused), err);
}

/* Returns whether the strip's copy gets the call too. `bytes` are those of its rows there. */
static bool pass_on(const gb_part_move *move, strip *columns, gb_node call, uint64_t bytes)
{
    if (!call.value || bytes < CALL_BYTES || columns->waiting == columns->tiles)
        return false;
    if (columns->shard == move->shard)
        return run_on_strip(move, columns, call, &(gb_error){0}) == GB_OK;
    const gb_extent extent = gb_msg_extent(call.msg);
    if (columns->calls.count == MOST_CALLS || extent.bytes > bytes / 4 ||
        extent.values > CALL_BYTES)
        return false;
    gb_msg *copy = gb_msg_new();
    static const char *const fields[] = {"function", "args", "seed", "versions"};
    for (size_t i = 0; i < GB_COUNT(fields); i++)
        gb_put_copy(gb_root(copy), fields[i], gb_field(call, fields[i]));
    const uint64_t weight = CALL_BYTES + extent.bytes + bytes / CALL_SPEEDUP;
    gb_put_u64(gb_root(copy), "weight", weight);
    gb_list_append(&columns->calls, copy);
    columns->call_bytes += weight;
    return true;
}

static void note_rows(void *context, const uint64_t *rows, size_t count, gb_node call)
{
    dense_move *move = context;
    const size_t size = gb_dtype_size(move->base.from.shape.dtype);
    for (strip *each = move->strips; each < move->strips + move->strip_count; each++) {
        const bool passed =
            pass_on(&move->base, each, call, (rows ? count : each->rows) * each->width * size);
        if (!rows && !passed) {
            memset(each->copied, 0, bitmap_bytes(each));
            each->waiting = each->tiles;
        }
        for (size_t top = 0; rows && top < each->tiles; top += each->rows) {
            bool stays = passed;
            for (size_t i = 0; stays && i < count; i++)
                stays = is_copied(each, top + rows[i]);
            if (!stays)
                outdate(each, top, rows, count);
        }
    }
}

static bool keeps_its_columns(const gb_part_move *move)
{
    return move->from_part >= 0 && move->to_part >= 0 &&
           memcmp(move->from.bounds + move->from_part, move->to.bounds + move->to_part,
                  2 * sizeof *move->to.bounds) == 0;
}

static gb_status init(gb_part_move *base, gb_node order, gb_error *err)
{
    (void)order;
    dense_move *move = (dense_move *)base;
    move->strips = gb_alloc(base->to.part_count, sizeof *move->strips);
    if (keeps_its_columns(base))
        return GB_OK;
    if (base->to_part >= 0)
        GB_TRY(gb_slice_new(&base->to, (uint32_t)base->to_part, &base->spare.slice, err));
    if (base->from_part < 0)
        return GB_OK;
    for (uint32_t part = 0; part < base->to.part_count; part++) {
        strip made = strip_of(base, (uint32_t)base->from_part, part);
        if (!made.width)
            continue;
        made.copied = gb_pages_alloc(bitmap_bytes(&made), err);
        if (!made.copied)
            return GB_OUT_OF_MEMORY;
        move->strips[move->strip_count++] = made;
    }
    move->watcher = (gb_slice_watcher){move, note_cells, note_rows};
    base->held.slice->watcher = &move->watcher;
    return GB_OK;
}

static void release(gb_part_move *base)
{
    dense_move *move = (dense_move *)base;
    if (base->held.slice)
        base->held.slice->watcher = NULL;
    for (strip *each = move->strips; each < move->strips + move->strip_count; each++) {
        gb_pages_free(each->copied, bitmap_bytes(each));
        gb_list_clear(&each->calls, gb_msg_destroy_item);
    }
    free(move->strips);
}

static uint64_t waiting_bytes(const gb_part_move *move, const strip *columns)
{
    const gb_wide cells =
        (gb_wide)columns->waiting * columns->width * columns->rows / columns->tiles;
    return (uint64_t)cells * gb_dtype_size(move->from.shape.dtype) + columns->call_bytes;
}

/* The next slices have their memory already. */
static void estimate(const gb_part_move *base, uint64_t *memory, uint64_t *bytes)
{
    (void)memory;
    const dense_move *move = (const dense_move *)base;
    for (const strip *each = move->strips; each < move->strips + move->strip_count; each++)
        bytes[each->shard] +=
            each->width * base->from.shape.rows * gb_dtype_size(base->from.shape.dtype);
}

static void add_backlog(const gb_part_move *base, gb_backlog *backlog)
{
    const dense_move *move = (const dense_move *)base;
    for (const strip *each = move->strips; each < move->strips + move->strip_count; each++) {
        *(each->shard == base->shard ? &backlog->kept : &backlog->bytes) +=
            waiting_bytes(base, each);
        backlog->sweeping |= !each->swept;
    }
}

/* Gives the next tile that waits, of which there must be one, and takes it for copied. */
static size_t take_tile(strip *columns)
{
    for (size_t at = columns->next;; at = (at / 64 + 1) * 64) {
        if (at >= columns->tiles) {
            at = 0;
            columns->swept = true;
        }
        const uint64_t open = ~columns->copied[at / 64] >> at % 64;
        const size_t tile = open ? at + (size_t)__builtin_ctzll(open) : SIZE_MAX;
        if (tile < columns->tiles) {
            columns->copied[tile / 64] |= UINT64_C(1) << tile % 64;
            columns->swept |= --columns->waiting == 0;
            columns->next = tile + 1;
            return tile;
        }
    }
}

static void pack_calls(strip *columns, gb_node list, size_t *room)
{
    while (columns->calls.count && *room) {
        GB_AUTO_MSG *call = gb_list_remove_at(&columns->calls, 0);
        gb_reader in = gb_read(gb_root(call), &(gb_error){0});
        const uint64_t weight = gb_need_u64(&in, "weight", 0, UINT64_MAX);
        columns->call_bytes -= weight;
        gb_move_spend(room, weight);
        gb_put_copy(list, NULL, in.map);
    }
}

/* A parcel has `calls`, and then `runs`, each a first tile and a count, with their `values`. */
static void pack_strip(const gb_part_move *move, strip *columns, gb_shipment *shipment)
{
    const gb_dense *dense = &move->held.slice->dense;
    GB_AUTO(gb_free) uint64_t *runs = gb_resize(NULL, shipment->room / RUN_BYTES + 1, RUN_BYTES);
    size_t words = 0, bytes = 0;
    const gb_node parcel = gb_move_parcel(move, shipment, columns->shard, 0);
    pack_calls(columns, gb_put_list(parcel, "calls"), &shipment->room);
    while (columns->waiting && shipment->room) {
        const size_t tile = take_tile(columns);
        if (!words || runs[words - 2] + runs[words - 1] != tile) {
            runs[words++] = tile;
            runs[words++] = 0;
            gb_move_spend(&shipment->room, RUN_BYTES);
        }
        runs[words - 1]++;
        bytes += tile_bytes(dense, columns, tile);
        gb_move_spend(&shipment->room, tile_bytes(dense, columns, tile));
    }
    gb_put_array(parcel, "runs", (gb_array){GB_UINT64, words, runs});
    char *values = gb_put_new_array(parcel, "values", dense->dtype, bytes / dense->size);
    for (const uint64_t *run = runs; run < runs + words; run += 2) {
        for (size_t tile = run[0]; tile < run[0] + run[1]; tile++) {
            memcpy(values, tile_at(dense, columns, tile), tile_bytes(dense, columns, tile));
            values += tile_bytes(dense, columns, tile);
        }
    }
}

static void pack(gb_part_move *base, gb_shipment *shipment)
{
    dense_move *move = (dense_move *)base;
    for (size_t i = 0; i < move->strip_count && shipment->room; i++) {
        strip *each = &move->strips[move->turn++ % move->strip_count];
        if (each->shard != base->shard && (each->waiting || each->calls.count))
            pack_strip(base, each, shipment);
    }
}

/* The cells in the tiles before this one. */
static uint64_t cells_before(const strip *columns, uint64_t tile)
{
    const uint64_t cols = GB_MIN(tile / columns->rows * TILE_COLS, columns->width);
    return cols * columns->rows + tile % columns->rows * GB_MIN(TILE_COLS, columns->width - cols);
}

static bool runs_fit(const strip *columns, gb_array runs, size_t values)
{
    gb_wide cells = 0;
    for (size_t i = 0; i + 1 < runs.count; i += 2) {
        const uint64_t *run = (const uint64_t *)runs.data + i;
        if (run[0] >= columns->tiles || run[1] > columns->tiles - run[0])
            return false;
        cells += cells_before(columns, run[0] + run[1]) - cells_before(columns, run[0]);
    }
    return runs.count % 2 == 0 && cells == values;
}

static gb_status take_call(const gb_part_move *move, const strip *columns, gb_node call,
                           gb_error *err)
{
    gb_reader in = gb_read(call, err);
    const gb_signature *signature =
        gb_psf_table_find(move->functions, gb_need_str(&in, "function"));
    GB_TRY(in.status);
    if (signature && signature->flags & GB_PSF_DIRECT)
        return gb_fail(err, GB_UNSUPPORTED, "'%s' can't be run on some columns", signature->name);
    return run_on_strip(move, columns, call, err);
}

static gb_status take(gb_part_move *move, uint32_t source, gb_node parcel, gb_error *err)
{
    gb_reader in = gb_read(parcel, err);
    const gb_node calls = gb_need_list(&in, "calls");
    const gb_array runs = gb_need_array(&in, "runs", GB_UINT64);
    const gb_array values = gb_need_array(&in, "values", move->to.shape.dtype);
    GB_TRY(in.status);
    const strip columns =
        strip_of(move, (uint32_t)gb_layout_part_on(&move->from, source), (uint32_t)move->to_part);
    if (!move->spare.slice || !columns.width || !runs_fit(&columns, runs, values.count))
        return gb_fail(err, GB_SHAPE_MISMATCH, "a parcel does not fit the columns that move");
    for (size_t i = 0; i < gb_length(calls); i++)
        GB_TRY(take_call(move, &columns, gb_item(calls, i), err));
    const gb_dense *dense = &move->spare.slice->dense;
    const char *from = values.data;
    for (size_t i = 0; i < runs.count; i += 2) {
        const uint64_t *run = (const uint64_t *)runs.data + i;
        for (size_t tile = run[0]; tile < run[0] + run[1]; tile++) {
            store(tile_at(dense, &columns, tile), from, tile_bytes(dense, &columns, tile));
            from += tile_bytes(dense, &columns, tile);
        }
    }
    return GB_OK;
}

static void keep(gb_part_move *base, size_t *room)
{
    dense_move *move = (dense_move *)base;
    for (strip *each = move->strips; each < move->strips + move->strip_count; each++) {
        while (each->shard == base->shard && each->waiting && *room) {
            const gb_dense *old = &base->held.slice->dense;
            const size_t tile = take_tile(each), bytes = tile_bytes(old, each, tile);
            store(tile_at(&base->spare.slice->dense, each, tile), tile_at(old, each, tile), bytes);
            gb_move_spend(room, GB_MAX(bytes, GB_CACHE_LINE));
        }
    }
}

static bool finish(gb_part_move *move, gb_node terms)
{
    (void)terms;
    gb_slice *old = move->held.slice, *next = move->spare.slice;
    if (keeps_its_columns(move)) {
        old->layout = move->to;
        old->part = (uint32_t)move->to_part;
        return true;
    }
    keep(move, &(size_t){SIZE_MAX});
    for (size_t mark = 0; old && next && mark < GB_ROW_MARKS; mark++)
        next->dense.marks[mark] = GB_MOVE(old->dense.marks[mark]);
    return false;
}

const gb_move_kind gb_dense_move = {
    sizeof(dense_move), init,         release,      estimate,         .backlog = add_backlog,
    .pack = pack,       .take = take, .keep = keep, .finish = finish,
};
