#include "protocol/layout.h"

#include "protocol/reader.h"

#include <inttypes.h>

gb_status gb_shape_read(gb_node map, gb_shape *shape, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    shape->dtype = gb_opt_dtype(&in, "dtype", GB_FLOAT32);
    shape->sparse = gb_opt_bool(&in, "sparse");
    shape->rows = gb_need_u64(&in, "rows", 1, INT64_MAX);
    shape->cols = shape->sparse ? gb_opt_u64(&in, "cols", 1, UINT64_MAX, 0)
                                : gb_need_u64(&in, "cols", 1, INT64_MAX);
    GB_TRY(in.status);
    if (shape->dtype > GB_INT64)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "a matrix holds float32, float64, int32 or int64, not %s",
                       gb_dtype_name(shape->dtype));
    if (!shape->sparse && shape->rows > INT64_MAX / gb_dtype_size(shape->dtype) / shape->cols)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "%" PRIu64 " x %" PRIu64 " of %s is over the limit of 2^63 bytes",
                       shape->rows, shape->cols, gb_dtype_name(shape->dtype));
    return GB_OK;
}

void gb_shape_write(const gb_shape *shape, gb_node map)
{
    gb_put_str(map, "dtype", gb_dtype_name(shape->dtype));
    gb_put_bool(map, "sparse", shape->sparse);
    gb_put_u64(map, "rows", shape->rows);
    if (shape->cols)
        gb_put_u64(map, "cols", shape->cols);
}

/* An index past 2^63 was most likely sent as a negative one, so it is shown as that. */
static gb_status outside(const char *what, uint64_t index, uint64_t count, gb_error *err)
{
    const bool negative = index > INT64_MAX && count <= INT64_MAX;
    return gb_fail(err, GB_OUT_OF_RANGE, "%s %s%" PRIu64 " is not in 0..%" PRIu64, what,
                   negative ? "-" : "", negative ? -index : index, count - 1);
}

gb_status gb_shape_check_row(const gb_shape *shape, uint64_t row, gb_error *err)
{
    return row < shape->rows ? GB_OK : outside("row", row, shape->rows, err);
}

gb_status gb_shape_check_col(const gb_shape *shape, uint64_t col, gb_error *err)
{
    return col <= shape->cols - 1 ? GB_OK : outside("column", col, shape->cols, err);
}

void gb_layout_plan(gb_layout *layout, const gb_shape *shape, uint64_t object, uint32_t shard_count,
                    uint64_t block)
{
    shard_count = GB_MAX(shard_count, 1);
    const uint64_t blocks = GB_MAX(shape->cols / block, 1);
    const uint32_t parts = shape->sparse ? shard_count : (uint32_t)GB_MIN(blocks, shard_count);
    *layout = (gb_layout){.shape = *shape, .object = object, .version = 1, .part_count = parts};
    /* Matrices too narrow for every shard take turns, so that shard 0 doesn't get them all. */
    const uint64_t first_shard = parts < shard_count ? object - 1 : 0;
    for (uint32_t part = 0; part < parts; part++)
        layout->shards[part] = (uint32_t)((first_shard + part) % shard_count);
    if (shape->sparse) {
        for (uint32_t slot = 0; slot < GB_SLOTS; slot++)
            layout->slots[slot] = (uint8_t)(slot % parts);
        return;
    }
    for (uint32_t part = 0; part < parts; part++)
        layout->bounds[part] = (blocks / parts * part + GB_MIN(part, blocks % parts)) * block;
    layout->bounds[parts] = shape->cols;
}

static bool is_consistent(const gb_layout *layout)
{
    const uint32_t parts = layout->part_count;
    bool valid = true;
    for (uint32_t part = 0; part < parts; part++)
        valid &= layout->shards[part] < GB_MAX_SHARDS &&
                 gb_layout_part_on(layout, layout->shards[part]) == (int)part;
    if (layout->shape.sparse) {
        for (uint32_t slot = 0; slot < GB_SLOTS; slot++)
            valid &= layout->slots[slot] < parts;
        return valid;
    }
    for (uint32_t part = 0; part < parts; part++)
        valid &= layout->bounds[part] < layout->bounds[part + 1];
    return valid && layout->bounds[0] == 0 && layout->bounds[parts] == layout->shape.cols;
}

gb_status gb_layout_read(gb_node map, gb_layout *layout, gb_error *err)
{
    gb_shape shape;
    GB_TRY(gb_shape_read(map, &shape, err));
    return gb_layout_read_map(map, &shape, layout, err);
}

gb_status gb_layout_read_map(gb_node map, const gb_shape *shape, gb_layout *layout, gb_error *err)
{
    *layout = (gb_layout){*shape};
    const bool sparse = layout->shape.sparse;
    gb_reader in = gb_read(map, err);
    layout->object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    in.map = gb_need_map(&in, "map");
    layout->version = gb_need_u64(&in, "version", 1, UINT64_MAX);
    const gb_array shards = gb_need_array(&in, "shards", GB_UINT32);
    const gb_array split =
        sparse ? gb_need_array(&in, "slots", GB_UINT8) : gb_need_array(&in, "bounds", GB_UINT64);
    GB_TRY(in.status);
    if (shards.count >= 1 && shards.count <= GB_MAX_SHARDS &&
        split.count == (sparse ? GB_SLOTS : shards.count + 1)) {
        layout->part_count = (uint32_t)shards.count;
        memcpy(layout->shards, shards.data, shards.count * sizeof *layout->shards);
        memcpy(sparse ? (void *)layout->slots : layout->bounds, split.data,
               split.count * gb_dtype_size(split.dtype));
        if (is_consistent(layout))
            return GB_OK;
    }
    return gb_fail(err, GB_INVALID_ARGUMENT, "the map does not give each column to one shard");
}

void gb_layout_write(const gb_layout *layout, gb_node map)
{
    gb_shape_write(&layout->shape, map);
    gb_layout_write_map(layout, map);
}

void gb_layout_write_map(const gb_layout *layout, gb_node map)
{
    gb_put_u64(map, "object", layout->object);
    const gb_node split = gb_put_map(map, "map");
    gb_put_u64(split, "version", layout->version);
    gb_put_plain_array(split, "shards", (gb_array){GB_UINT32, layout->part_count, layout->shards});
    if (layout->shape.sparse)
        gb_put_plain_array(split, "slots", (gb_array){GB_UINT8, GB_SLOTS, layout->slots});
    else
        gb_put_plain_array(split, "bounds",
                           (gb_array){GB_UINT64, layout->part_count + 1, layout->bounds});
}

uint32_t gb_layout_part_of(const gb_layout *layout, uint64_t col)
{
    if (layout->shape.sparse)
        return layout->slots[gb_slot_of(col)];
    uint32_t part = 0;
    for (uint32_t span = layout->part_count; span > 1; span -= span / 2)
        if (layout->bounds[part + span / 2] <= col)
            part += span / 2;
    return part;
}

int gb_layout_part_on(const gb_layout *layout, uint32_t shard)
{
    for (uint32_t part = 0; part < layout->part_count; part++)
        if (layout->shards[part] == shard)
            return (int)part;
    return -1;
}

gb_msg *gb_layout_request(const gb_layout *layout, uint32_t part, uint64_t cluster, const char *op)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "cluster", cluster);
    gb_put_u64(gb_root(request), "shard", layout->shards[part]);
    gb_put_u64(gb_root(request), "object", layout->object);
    gb_put_u64(gb_root(request), "map_version", layout->version);
    return request;
}
