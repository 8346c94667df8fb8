#include "common/base/pace.h"
#include "engine/memory/pages.h"
#include "engine/memory/prefault.h"
#include "tests/support/unit.h"

#include <sys/mman.h>

enum { PAGES = 40 };

#define BYTES (PAGES * GB_HUGE_PAGE)

static size_t pauses;

static void count_pause(gb_pacer *pacer)
{
    (void)pacer;
    pauses++;
}

static bool is_resident(char *block, size_t page)
{
    unsigned char state;
    assert_int_equal(mincore(block + page * GB_HUGE_PAGE, 1, &state), 0);
    return state & 1;
}

TEST(only_a_long_call_prefaults_and_it_changes_no_byte)
{
    gb_error err;
    char *block = gb_pages_alloc(BYTES, &err);
    block[4 * GB_HUGE_PAGE] = 7;
    gb_prefault(block, BYTES, 0, BYTES);
    assert_false(is_resident(block, 0));

    gb_pace_with(&(gb_pacer){count_pause});
    gb_prefault(block, BYTES, 2 * GB_HUGE_PAGE + 1, 4 * GB_HUGE_PAGE);
    gb_prefault(block, BYTES, 10 * GB_HUGE_PAGE - 1, 2);
    gb_prefault(block, BYTES, BYTES - GB_HUGE_PAGE, 5 * GB_HUGE_PAGE);
    gb_pace_with(NULL);
    for (size_t page = 0; page < PAGES; page++) {
        const bool written = (page >= 2 && page <= 6) || page == 10 || page == PAGES - 1;
        assert_int_equal(is_resident(block, page), written);
        assert_int_equal(block[page * GB_HUGE_PAGE], page == 4 ? 7 : 0);
    }
    gb_pages_free(block, BYTES);
}

TEST(a_large_block_shrinks_with_pauses_and_keeps_its_start)
{
    gb_error err;
    const size_t kept = GB_HUGE_PAGE + 5;
    const uint64_t before = gb_pages_used();
    char *block = gb_pages_alloc(BYTES, &err);
    block[kept - 1] = 7;
    pauses = 0;
    gb_pace_with(&(gb_pacer){count_pause});
    block = gb_pages_resize(block, BYTES, kept, &err);
    gb_pace_with(NULL);
    assert_true(pauses > 0);
    assert_int_equal(block[kept - 1], 7);
    assert_int_equal(gb_pages_used() - before, kept);
    gb_pages_free(block, kept);
    assert_int_equal(gb_pages_used(), before);
}
