/* Moving a sparse matrix by slots. Functions run over all that a slice holds, so the next slice is
 * built beside it, and the entries that stay go there in parcels like the others.
 *
 * A parcel is a batch of rows (row_batch.h). A function may drop entries, so its rows are `wiped`
 * of all that came from this shard, and sent again; or with `wiped_all`, the whole slice is. Every
 * part has the same defaults, so it doesn't matter whose come last. */
#include "engine/export.h"
#include "engine/matrix/row_batch.h"
#include "engine/matrix/slice_private.h"
#include "engine/move/kind.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum { ENTRY_BYTES = 16, MOST_WIPED = 1024 };

/* What is due of a row that has changed. */
typedef struct {
    gb_index cols;
    bool whole; /* its entries from `next` on */
    bool wipes; /* before those */
    size_t next;
    size_t weight; /* in entries */
} changed_row;

typedef struct {
    gb_part_move base;
    gb_slice_watcher watcher;
    uint32_t slots[GB_MAX_SHARDS]; /* by next part */
    bool sweeping, wipes_all;
    size_t sweep_row, sweep_entry; /* positions */
    uint64_t unswept;              /* about how many entries */
    gb_index changed;              /* of changed_row */
    uint64_t weight;               /* of them all */
} sparse_move;

static const gb_sparse *old_of(const sparse_move *move)
{
    return &move->base.held.slice->sparse;
}

static void forget_changes(sparse_move *move)
{
    for (size_t i = 0; i < move->changed.count; i++)
        gb_index_clear(&((changed_row *)gb_index_value(&move->changed, i))->cols);
    gb_index_clear(&move->changed);
    move->weight = 0;
}

static void begin_sweep(sparse_move *move)
{
    forget_changes(move);
    move->sweeping = true;
    move->sweep_row = move->sweep_entry = 0;
    move->unswept = gb_sparse_size(old_of(move)).entries;
}

static void set_weight(sparse_move *move, changed_row *row, size_t weight)
{
    move->weight += weight - row->weight;
    row->weight = weight;
}

/* NULL if the sweep has yet to come to the row, or there is no memory. */
static changed_row *note_row(sparse_move *move, uint64_t row)
{
    uint64_t position;
    gb_index_find(&old_of(move)->rows, &row, 1, &position);
    if (position == GB_ABSENT || (move->sweeping && position > move->sweep_row) ||
        move->base.failure.code != GB_OK)
        return NULL;
    gb_error err;
    if (gb_index_reserve_keys(&move->changed, &row, 1, &err) != GB_OK) {
        move->base.failure = err;
        return NULL;
    }
    gb_index_add(&move->changed, &row, 1, &(changed_row){.cols.value_size = 1}, &position);
    changed_row *changed = gb_index_value(&move->changed, position);
    set_weight(move, changed, GB_MAX(changed->weight, 1));
    return changed;
}

static void note_cells(void *context, const gb_cells *cells)
{
    sparse_move *move = context;
    for (size_t i = 0; i < cells->row_count; i++) {
        changed_row *row = note_row(move, cells->rows[i]);
        if (!row || (row->whole && !row->next))
            continue;
        gb_error err;
        if (gb_index_reserve_keys(&row->cols, cells->cols, cells->col_count, &err) != GB_OK) {
            move->base.failure = err;
            return;
        }
        const size_t before = row->cols.count;
        gb_index_add(&row->cols, cells->cols, cells->col_count, "", NULL);
        set_weight(move, row, row->weight + row->cols.count - before);
    }
}

static void note_rows(void *context, const uint64_t *rows, size_t count, gb_node call)
{
    (void)call;
    sparse_move *move = context;
    if (!rows) {
        begin_sweep(move);
        move->wipes_all = true;
    }
    for (size_t i = 0; rows && i < count; i++) {
        changed_row *row = note_row(move, rows[i]);
        if (!row)
            continue;
        gb_index_clear(&row->cols);
        row->whole = row->wipes = true;
        row->next = 0;
        set_weight(move, row, gb_sparse_peek(old_of(move), rows[i])->entries.count + 1);
    }
}

static gb_status init(gb_part_move *base, gb_node order, gb_error *err)
{
    (void)order;
    sparse_move *move = (sparse_move *)base;
    move->changed.value_size = sizeof(changed_row);
    gb_move_count_slots(base, move->slots);
    if (base->to_part < 0)
        return GB_OK;
    return gb_slice_new(&base->to, (uint32_t)base->to_part, &base->spare.slice, err);
}

static void release(gb_part_move *base)
{
    if (base->held.slice)
        base->held.slice->watcher = NULL;
    forget_changes((sparse_move *)base);
}

static void estimate(const gb_part_move *base, uint64_t *memory, uint64_t *bytes)
{
    const sparse_move *move = (const sparse_move *)base;
    const gb_part_size size = gb_sparse_size(old_of(move));
    const uint64_t entry_bytes = sizeof(uint64_t) + gb_dtype_size(base->from.shape.dtype);
    uint64_t slots = 0;
    for (uint32_t part = 0; part < base->to.part_count; part++)
        slots += move->slots[part];
    for (uint32_t part = 0; slots && part < base->to.part_count; part++) {
        memory[base->to.shards[part]] += size.bytes * move->slots[part] / slots;
        bytes[base->to.shards[part]] += size.entries * entry_bytes * move->slots[part] / slots;
    }
}

static void start(gb_part_move *base)
{
    sparse_move *move = (sparse_move *)base;
    begin_sweep(move);
    move->watcher = (gb_slice_watcher){move, note_cells, note_rows};
    base->held.slice->watcher = &move->watcher;
}

static void add_backlog(const gb_part_move *base, gb_backlog *backlog)
{
    const sparse_move *move = (const sparse_move *)base;
    backlog->bytes += (move->weight + (move->sweeping ? move->unswept + 1 : 0)) * ENTRY_BYTES;
    backlog->sweeping |= move->sweeping;
}

/* The parcels that are being filled. */
typedef struct {
    sparse_move *move;
    gb_row_batcher *batchers[GB_MAX_SHARDS]; /* by next part; NULL if it gets nothing from here */
    size_t entries[GB_MAX_SHARDS];
    size_t room; /* in rows and entries */
    uint64_t wiped[MOST_WIPED];
    size_t wiped_count;
} packing;

static void add_default(packing *work, uint64_t id, const gb_sparse_row *row)
{
    for (uint32_t part = 0; part < work->move->base.to.part_count; part++)
        if (work->batchers[part])
            gb_row_batcher_add(work->batchers[part], id, &row->fallback, NULL, NULL, 0);
    work->room--;
}

static void add_entry(packing *work, uint64_t id, const gb_sparse_row *row, size_t position)
{
    const uint64_t *col = row->entries.keys + position;
    const uint32_t part = gb_layout_part_of(&work->move->base.to, *col);
    gb_row_batcher_add(work->batchers[part], id, &row->fallback, col,
                       gb_index_value(&row->entries, position), 1);
    work->entries[part]++;
}

/* Adds entries from `*next` on, and returns whether those were the last. */
static bool add_entries(packing *work, uint64_t id, const gb_sparse_row *row, size_t *next)
{
    for (; *next < row->entries.count && work->room; work->room--)
        add_entry(work, id, row, (*next)++);
    return *next >= row->entries.count;
}

static void sweep(packing *work)
{
    sparse_move *move = work->move;
    const gb_index *rows = &old_of(move)->rows;
    const size_t room = work->room;
    while (move->sweep_row < rows->count && work->room > 1) {
        const gb_sparse_row *row = gb_index_value(rows, move->sweep_row);
        add_default(work, rows->keys[move->sweep_row], row);
        if (add_entries(work, rows->keys[move->sweep_row], row, &move->sweep_entry)) {
            move->sweep_row++;
            move->sweep_entry = 0;
        }
    }
    move->unswept -= GB_MIN(move->unswept, room - work->room);
    move->sweeping = move->sweep_row < rows->count;
}

/* Returns whether nothing more is due of the row. */
static bool add_changed(packing *work, uint64_t id, changed_row *changed)
{
    const gb_sparse_row *row = gb_sparse_peek(old_of(work->move), id);
    const size_t room = work->room;
    if (changed->wipes)
        work->wiped[work->wiped_count++] = id;
    changed->wipes = false;
    add_default(work, id, row);
    if (changed->whole)
        changed->whole = !add_entries(work, id, row, &changed->next);
    for (; changed->cols.count && work->room; work->room--) {
        uint64_t position;
        gb_index_find(&row->entries, changed->cols.keys + changed->cols.count - 1, 1, &position);
        if (position != GB_ABSENT)
            add_entry(work, id, row, position);
        gb_index_remove(&changed->cols, changed->cols.count - 1);
    }
    const bool done = !changed->whole && !changed->cols.count;
    const size_t left = changed->weight - GB_MIN(changed->weight, room - work->room);
    set_weight(work->move, changed, done ? 0 : GB_MAX(left, 1));
    return done;
}

static void add_changes(packing *work)
{
    gb_index *changed = &work->move->changed;
    while (changed->count && work->room > 1 && work->wiped_count < MOST_WIPED) {
        const size_t last = changed->count - 1;
        changed_row *row = gb_index_value(changed, last);
        if (!add_changed(work, changed->keys[last], row))
            return;
        gb_index_clear(&row->cols);
        gb_index_remove(changed, last);
    }
}

static void pack(gb_part_move *base, gb_shipment *shipment)
{
    sparse_move *move = (sparse_move *)base;
    if (!move->sweeping && !move->changed.count)
        return;
    const size_t room = GB_MIN(shipment->room / GB_MOVE_KEY_WORK + 2, GB_ROW_BATCH_MOST);
    packing work = {move, .room = room};
    for (uint32_t part = 0; part < base->to.part_count; part++)
        if (move->slots[part])
            work.batchers[part] =
                gb_row_batcher_new(base->from.shape.dtype, &old_of(move)->blank.fallback);
    if (move->sweeping)
        sweep(&work);
    else
        add_changes(&work);
    gb_move_spend(&shipment->room, (room - work.room) * GB_MOVE_KEY_WORK);
    for (uint32_t part = 0; part < base->to.part_count; part++) {
        if (!work.batchers[part])
            continue;
        const gb_node parcel = gb_move_parcel(base, shipment, base->to.shards[part],
                                              2 * work.entries[part] * ENTRY_BYTES);
        gb_row_batcher_flush(work.batchers[part], parcel);
        gb_put_array(parcel, "wiped", (gb_array){GB_UINT64, work.wiped_count, work.wiped});
        gb_put_bool(parcel, "wiped_all", move->wipes_all);
        free(work.batchers[part]);
    }
    move->wipes_all = false;
}

typedef struct {
    const gb_layout *from;
    uint32_t part; /* whose entries go */
    const gb_index *entries;
} wiping;

static bool is_of_another(void *value, uint64_t position, void *context)
{
    (void)value;
    const wiping *wipe = context;
    return gb_layout_part_of(wipe->from, wipe->entries->keys[position]) != wipe->part;
}

static void wipe_row(const gb_part_move *move, uint32_t source, gb_sparse_row *row,
                     const gb_row_batch *batch)
{
    wiping wipe = {&move->from, (uint32_t)gb_layout_part_on(&move->from, source), &row->entries};
    gb_index_filter(&row->entries, is_of_another, &wipe);
    memcpy(&row->fallback, batch->fallback, gb_dtype_size(move->from.shape.dtype));
}

static gb_status take(gb_part_move *move, uint32_t source, gb_node parcel, gb_error *err)
{
    gb_sparse *next = &move->spare.slice->sparse;
    gb_row_batch batch;
    gb_reader in = gb_read(parcel, err);
    const gb_array wiped = gb_need_array(&in, "wiped", GB_UINT64);
    const bool wiped_all = gb_opt_bool(&in, "wiped_all");
    GB_TRY(in.status);
    GB_TRY(gb_row_batch_read(parcel, &move->to.shape, &batch, err));
    for (size_t i = 0; wiped_all && i < next->rows.count; i++)
        wipe_row(move, source, gb_index_value(&next->rows, i), &batch);
    for (size_t i = 0; i < wiped.count; i++) {
        gb_sparse_row *row = gb_sparse_opened(next, ((const uint64_t *)wiped.data)[i]);
        if (row)
            wipe_row(move, source, row, &batch);
    }
    return gb_slice_import_rows(move->spare.slice, parcel, err);
}

static bool finish(gb_part_move *move, gb_node terms)
{
    (void)move, (void)terms;
    return false;
}

const gb_move_kind gb_sparse_move = {
    sizeof(sparse_move),    init,         release,      estimate,         start,
    .backlog = add_backlog, .pack = pack, .take = take, .finish = finish,
};
