#include "tests/support/unit.h"
#include "trainers/line/blocks.h"
#include "trainers/line/sweep.h"

enum { PARTS = 3, RECORDS = 200, EPOCHS = 7 };

TEST(every_row_is_the_member_of_one_part)
{
    for (uint32_t parts = 1; parts <= GB_MOST_PARTS; parts++)
        for (uint32_t row = 0; row < 1000; row++)
            assert_int_equal(gb_part_member(parts, gb_part_of(parts, row), row / parts), row);
}

static void visit(gb_visits visits, uint64_t bucket_start, unsigned *times)
{
    assert_int_equal(visits.start, bucket_start);
    for (uint64_t i = 0; i < visits.count; i++)
        times[visits.start + (visits.first + i) % visits.length]++;
}

TEST(a_job_visits_each_record_once_an_epoch_in_each_direction)
{
    uint64_t starts[] = {0, 10, 10, 13, 20, 160, 170, 171, 171, RECORDS};
    const gb_graph graph = {.length = RECORDS, .parts = PARTS, .bucket_starts = starts};
    for (int directed = 0; directed < 2; directed++) {
        for (uint64_t round = 5; round < 1000; round *= 3) {
            GB_AUTO(gb_sweep_release)
            gb_sweep sweep = {&graph, directed, (2 - directed) * RECORDS * EPOCHS, round};
            gb_sweep_plan(&sweep);
            unsigned forward[RECORDS] = {0}, turned[RECORDS] = {0};
            for (uint64_t task = 0; task < gb_sweep_tasks(&sweep); task++) {
                const gb_block_task block = gb_sweep_task(&sweep, task);
                visit(block.forward, starts[block.source_part * PARTS + block.target_part],
                      forward);
                if (!directed)
                    visit(block.turned, starts[block.target_part * PARTS + block.source_part],
                          turned);
                assert_true(block.forward.count + block.turned.count <= 2 * round + 2);
            }
            for (size_t i = 0; i < RECORDS; i++) {
                assert_int_equal(forward[i], EPOCHS);
                assert_int_equal(turned[i], directed ? 0 : EPOCHS);
            }
        }
    }
}

TEST(tasks_that_run_side_by_side_have_different_parts)
{
    uint64_t starts[] = {0, 10, 20, 30, 40, 50, 60, 70, 80, 90};
    const gb_graph graph = {.length = 90, .parts = PARTS, .bucket_starts = starts};
    GB_AUTO(gb_sweep_release) gb_sweep sweep = {&graph, true, 180, 10};
    gb_sweep_plan(&sweep);
    assert_int_equal(gb_sweep_tasks(&sweep), 2 * PARTS * PARTS);
    for (uint64_t first = 0; first < gb_sweep_tasks(&sweep); first += PARTS) {
        unsigned sources = 0, targets = 0;
        for (uint64_t task = first; task < first + PARTS; task++) {
            sources |= 1U << gb_sweep_task(&sweep, task).source_part;
            targets |= 1U << gb_sweep_task(&sweep, task).target_part;
        }
        assert_int_equal(sources & targets, (1U << PARTS) - 1);
    }
}
