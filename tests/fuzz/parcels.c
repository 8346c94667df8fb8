/* What a shard is sent in a move. The parts are JSON: the merger's order for shard 1, and then
 * parcels from shard 0. */
#include "common/system/json.h"
#include "engine/move/move.h"
#include "protocol/reader.h"
#include "tests/fuzz/fuzz.h"

enum { SOURCE, SHARD, MOST_BYTES = 16 << 20 };

static gb_msg *next_part(gb_bytes *rest)
{
    const gb_bytes part = fuzz_split(rest, FUZZ_NEXT_PART);
    gb_msg *parsed = NULL;
    gb_json_parse(part.data, part.size, &parsed, &(gb_error){0});
    return parsed;
}

static void touch_message(gb_sink *sink, gb_msg *message)
{
    (void)sink, (void)message;
}

static void touch_block(gb_sink *sink, const void *data, size_t size)
{
    (void)sink;
    fuzz_touch(data, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static gb_psf_table *functions;
    functions = functions ? functions : gb_psf_table_new();
    gb_pages_set_limit(MOST_BYTES);
    gb_pages_enforce_limit(true);
    gb_bytes rest = {data, size};
    gb_error err;
    GB_AUTO_MSG *order = next_part(&rest);
    GB_AUTO(gb_part_move_destroy) gb_part_move *move = NULL;
    if (!order ||
        gb_part_move_new(gb_root(order), SHARD, (gb_part){0}, functions, &move, &err) != GB_OK)
        return 0;
    while (rest.data) {
        GB_AUTO_MSG *parcel = next_part(&rest);
        if (parcel)
            gb_part_move_take(move, SOURCE, gb_root(parcel), &err);
    }
    gb_part_move_save(move, &(gb_sink){touch_message, touch_block});
    gb_part next = gb_part_move_finish(move, (gb_node){0});
    gb_slice_destroy(&next.slice);
    gb_table_part_destroy(&next.table);
    return 0;
}
