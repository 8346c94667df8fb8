#include "engine/move/move.h"

#include "engine/move/kind.h"
#include "protocol/reader.h"

#include <inttypes.h>

static gb_status read_maps(gb_node order, gb_part_move *move, gb_error *err)
{
    const bool table = gb_field_is_str(order, "kind", "table");
    GB_TRY(table ? gb_layout_read_map(order, &GB_TABLE_SHAPE, &move->from, err)
                 : gb_layout_read(order, &move->from, err));
    GB_TRY(gb_layout_read_map(gb_field(order, "to"), &move->from.shape, &move->to, err));
    if (move->to.object != move->from.object || move->to.version <= move->from.version)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'to' is no later map of the same object");
    move->kind = table                     ? &gb_table_move
                 : move->from.shape.sparse ? &gb_sparse_move
                                           : &gb_dense_move;
    move->from_part = gb_layout_part_on(&move->from, move->shard);
    move->to_part = gb_layout_part_on(&move->to, move->shard);
    return GB_OK;
}

static bool is_same_map(const gb_layout *a, const gb_layout *b)
{
    return a->version == b->version && a->part_count == b->part_count &&
           a->shape.dtype == b->shape.dtype && a->shape.sparse == b->shape.sparse &&
           a->shape.rows == b->shape.rows && a->shape.cols == b->shape.cols &&
           memcmp(a->shards, b->shards, sizeof a->shards) == 0 &&
           memcmp(a->bounds, b->bounds, sizeof a->bounds) == 0 &&
           memcmp(a->slots, b->slots, sizeof a->slots) == 0;
}

static bool holds_old_part(const gb_part_move *move)
{
    const gb_part held = move->held;
    if (move->from_part < 0)
        return !held.slice && !held.table;
    if (move->kind == &gb_table_move)
        return held.table && is_same_map(gb_table_part_layout(held.table), &move->from);
    return held.slice && is_same_map(gb_slice_layout(held.slice), &move->from);
}

gb_status gb_part_move_new(gb_node order, uint32_t shard, gb_part held, gb_psf_table *functions,
                           gb_part_move **movep, gb_error *err)
{
    gb_part_move common = {.shard = shard, .held = held, .functions = functions};
    GB_TRY(read_maps(order, &common, err));
    if (!holds_old_part(&common))
        return gb_fail(err, GB_NOT_FOUND, "shard %u lacks its part of object %" PRIu64, shard,
                       common.from.object);
    GB_AUTO(gb_part_move_destroy) gb_part_move *move = gb_alloc(1, common.kind->size);
    *move = common;
    GB_TRY(move->kind->init(move, order, err));
    *movep = GB_MOVE(move);
    return GB_OK;
}

void gb_part_move_undo(gb_part_move *move)
{
    if (move->kind)
        move->kind->release(move);
    move->kind = NULL;
    move->held = (gb_part){0};
}

void gb_part_move_destroy(gb_part_move **movep)
{
    if (!*movep)
        return;
    gb_part_move_undo(*movep);
    gb_slice_destroy(&(*movep)->spare.slice);
    gb_table_part_destroy(&(*movep)->spare.table);
    gb_free(movep);
}

void gb_part_move_estimate(const gb_part_move *move, uint64_t *memory, uint64_t *bytes)
{
    if (move->from_part >= 0)
        move->kind->estimate(move, memory, bytes);
}

uint64_t gb_part_move_promised(const gb_part_move *move)
{
    return move->spare.slice ? gb_slice_footprint(&move->to, (uint32_t)move->to_part) : 0;
}

void gb_part_move_start(gb_part_move *move)
{
    if (move->sending || move->from_part < 0)
        return;
    move->sending = true;
    if (move->kind->start)
        move->kind->start(move);
}

void gb_part_move_pause(gb_part_move *move)
{
    if (move->sending && move->kind->pause)
        move->kind->pause(move);
}

gb_status gb_part_move_backlog(const gb_part_move *move, gb_backlog *backlog, gb_error *err)
{
    if (move->sending)
        move->kind->backlog(move, backlog);
    else if (move->from_part >= 0)
        *backlog = (gb_backlog){backlog->bytes + 1, backlog->kept, true};
    if (move->failure.code != GB_OK)
        *err = move->failure;
    return move->failure.code;
}

void gb_part_move_pack(gb_part_move *move, gb_shipment *shipment)
{
    if (move->sending)
        move->kind->pack(move, shipment);
}

gb_status gb_part_move_take(gb_part_move *move, uint32_t source, gb_node parcel, gb_error *err)
{
    if (move->to_part < 0 || gb_layout_part_on(&move->from, source) < 0)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "nothing of object %" PRIu64 " moves from shard %u to shard %u",
                       move->from.object, source, move->shard);
    return move->kind->take(move, source, parcel, err);
}

void gb_part_move_keep(gb_part_move *move, size_t *room)
{
    if (move->kind->keep)
        move->kind->keep(move, room);
}

void gb_part_move_report(const gb_part_move *move, gb_node list)
{
    if (move->from_part >= 0 && move->kind->report)
        move->kind->report(move, list);
}

gb_part gb_part_move_finish(gb_part_move *move, gb_node terms)
{
    const bool stays = move->kind->finish(move, terms);
    const gb_part old = move->held;
    gb_part_move_undo(move);
    if (stays)
        return old;
    const gb_part next = move->spare;
    move->spare = old;
    return next;
}

bool gb_part_move_discard(gb_part_move *move)
{
    return !move->spare.slice || gb_slice_discard_some(move->spare.slice, &move->discarded);
}

void gb_part_move_save(const gb_part_move *move, gb_sink *sink)
{
    if (move->spare.slice)
        gb_slice_save(move->spare.slice, sink);
    if (move->spare.table)
        gb_table_part_save(move->spare.table, sink);
    if (move->kind->save)
        move->kind->save(move, sink);
}

gb_status gb_part_move_load(gb_part_move *move, gb_source *source, gb_error *err)
{
    gb_part *spare = &move->spare;
    if (spare->slice) {
        gb_slice_destroy(&spare->slice);
        GB_TRY(gb_slice_load(source, &spare->slice, err));
        if (!is_same_map(gb_slice_layout(spare->slice), &move->to) ||
            (int)gb_slice_part(spare->slice) != move->to_part)
            return gb_fail(err, GB_MALFORMED, "a saved slice does not fit its move");
    }
    if (spare->table) {
        gb_table_part_destroy(&spare->table);
        GB_TRY(gb_table_part_load(source, &spare->table, err));
    }
    return move->kind->load ? move->kind->load(move, source, err) : GB_OK;
}
