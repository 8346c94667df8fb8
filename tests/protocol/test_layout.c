#include "protocol/cells.h"
#include "protocol/reader.h"
#include "protocol/replan.h"
#include "tests/support/unit.h"

TEST(slots_never_change)
{
    assert_int_equal(gb_mix(0), 0);
    assert_int_equal(gb_mix(UINT64_C(0x9E3779B97F4A7C15)), UINT64_C(0xE220A8397B1DCDAF));
    assert_int_equal(gb_slot_of(2), 2);
    assert_int_equal(gb_slot_of(1024), 485);
}

TEST(each_run_of_keys_covers_every_slot)
{
    for (uint64_t run = 0; run < 50; run++) {
        bool seen[GB_SLOTS] = {0};
        for (uint64_t i = 0; i < GB_SLOTS; i++)
            seen[gb_slot_of(gb_mix(run) / GB_SLOTS * GB_SLOTS + i)] = true;
        assert_null(memchr(seen, false, sizeof seen));
    }
}

TEST(plans_survive_the_wire_and_respect_the_block)
{
    gb_error err;
    for (uint64_t cols = 1; cols < 150; cols++) {
        for (uint32_t shards = 1; shards < 12; shards++) {
            gb_layout planned;
            gb_layout read;
            gb_layout_plan(&planned, &(gb_shape){.rows = 1, .cols = cols}, cols, shards, 16);
            GB_AUTO_MSG *msg = gb_msg_new();
            gb_layout_write(&planned, gb_root(msg));
            assert_ok(gb_layout_read(gb_root(msg), &read, &err));
            for (uint32_t part = 0; part < read.part_count; part++) {
                assert_true(read.bounds[part + 1] - read.bounds[part] >= GB_MIN(cols, 16));
                assert_int_equal(gb_layout_part_of(&read, read.bounds[part]), part);
                assert_int_equal(gb_layout_part_of(&read, read.bounds[part + 1] - 1), part);
            }
        }
    }
}

TEST(replanned_slots_are_even_and_only_those_move_that_must)
{
    gb_layout old, next;
    gb_layout_plan(&old, &(gb_shape){.sparse = true, .rows = 1}, 1, 1, 1);
    for (uint64_t turn = 1; turn < 300; turn++) {
        const uint32_t from = old.part_count, to = gb_mix(turn) % (turn % 2 ? 9 : 256) + 1;
        assert_int_equal(gb_layout_replan(&old, from, to, 0, &next), from != to);
        uint32_t held[GB_MAX_SHARDS] = {0};
        for (size_t slot = 0; slot < GB_SLOTS; slot++) {
            held[next.slots[slot]]++;
            assert_true(next.slots[slot] == old.slots[slot] || next.slots[slot] >= from ||
                        old.slots[slot] >= to);
        }
        for (uint32_t part = 0; part < to; part++)
            assert_true(held[part] == GB_SLOTS / to || held[part] == GB_SLOTS / to + 1);
        old = next;
    }
}

static uint64_t columns_kept(const gb_layout *old, const gb_layout *next, uint32_t part,
                             uint32_t shard)
{
    const int had = gb_layout_part_on(old, shard);
    uint64_t first;
    return had < 0 ? 0 : gb_layout_overlap(old, (uint32_t)had, next, part, &first);
}

/* Tries each order of the shards that are not `used`, for the parts from `part` on. */
static uint64_t most_kept(const gb_layout *old, const gb_layout *next, uint32_t part, unsigned used)
{
    uint64_t most = 0;
    for (uint32_t shard = 0; part < next->part_count && shard < next->part_count; shard++) {
        if (used >> shard & 1)
            continue;
        const uint64_t kept = columns_kept(old, next, part, shard) +
                              most_kept(old, next, part + 1, used | 1U << shard);
        most = GB_MAX(most, kept);
    }
    return most;
}

TEST(replanned_ranges_keep_as_much_as_any_order_of_shards)
{
    gb_layout old, next;
    gb_layout_plan(&old, &(gb_shape){.rows = 1, .cols = 1000}, 1, 1, 16);
    for (uint64_t turn = 1; turn < 200; turn++) {
        const uint32_t to = gb_mix(turn) % 6 + 1;
        gb_layout_replan(&old, old.part_count, to, 16, &next);
        uint64_t kept = 0;
        for (uint32_t part = 0; part < to; part++) {
            assert_int_equal(next.bounds[part] % 16, 0);
            assert_true(gb_layout_part_on(&next, part) >= 0);
            kept += columns_kept(&old, &next, part, next.shards[part]);
        }
        assert_int_equal(kept, most_kept(&old, &next, 0, 0));
        old = next;
    }
}

TEST(narrow_matrices_spread_over_new_shards)
{
    uint32_t held[4] = {0}, moved = 0;
    for (uint64_t object = 1; object <= 100; object++) {
        gb_layout old, next;
        gb_layout_plan(&old, &(gb_shape){.rows = 1, .cols = 1}, object, 2, 1);
        moved += gb_layout_replan(&old, 2, 4, 0, &next);
        held[next.shards[0]]++;
    }
    assert_int_equal(moved, 50);
    assert_memory_equal(held, ((uint32_t[]){25, 25, 25, 25}), sizeof held);
}

TEST(gather_undoes_scatter)
{
    gb_error err;
    gb_layout layout;
    gb_layout_plan(&layout, &(gb_shape){GB_INT32, false, 2, 10}, 1, 3, 1);
    const uint64_t rows[] = {1, 0};
    const uint64_t cols[] = {9, 0, 4, 0, 7};
    const int32_t values[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
    const gb_cells selections[] = {{rows, 2, cols, 0, 5}, {rows, 2, NULL, 3, 5}};
    for (size_t i = 0; i < GB_COUNT(selections); i++) {
        GB_AUTO(gb_split_destroy) gb_split *split = gb_split_new(&selections[i], &layout);
        int32_t back[10] = {0};
        for (uint32_t part = 0; part < 3; part++) {
            GB_AUTO_MSG *msg = gb_msg_new();
            gb_cells share;
            gb_split_scatter(split, part, values, gb_root(msg));
            assert_ok(gb_cells_read(gb_root(msg), &layout.shape, &share, NULL, &err));
            assert_ok(gb_cells_check_part(&share, &layout, part, &err));
            assert_ok(gb_split_gather(split, part, gb_root(msg), back, &err));
        }
        assert_memory_equal(back, values, sizeof values);
        assert_refused(gb_cells_check_part(&selections[i], &layout, 0, &err), GB_OUT_OF_RANGE,
                       "is on shard 2");
    }
}
