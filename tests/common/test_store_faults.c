/* What the store makes of files that are torn, damaged, missing or someone else's. */
#include "tests/common/store_fixture.h"

#include "common/storage/journal.h"

static const char zeros[4096];

static void assert_damaged(const char *path)
{
    assert_refused(tally_open(&service, &err), GB_MALFORMED, path);
    assert_non_null(strstr(err.text, "touch"));
}

static void assert_recovers_with(uint64_t count)
{
    ask_for_recovery();
    assert_reopens_with(count);
    add(1, 10);
    assert_reopens_with(count + 1);
}

/* Ends the segment with a snapshot that fails. */
static void begin_another_segment(void)
{
    limit_file_size(1000);
    assert_refused(gb_store_save(service.store, &err), GB_DISK_FULL, "snapshot.part");
    limit_file_size(RLIM_INFINITY);
}

STORE_TEST(cuts_a_last_record_torn_at_any_byte)
{
    add(2, 10);
    GB_AUTO(gb_free) char *path = file_of(GB_JOURNAL, 0);
    const off_t sound = size_of(path);
    add(1, 10);
    for (off_t size = size_of(path) - 1; size >= sound; size--) {
        assert_int_equal(truncate(path, size), 0);
        assert_reopens_with(2);
        assert_int_equal(size_of(path), sound);
        add(1, 10);
    }
    assert_reopens_with(3);
}

STORE_TEST(cuts_zeros_and_stale_bytes_after_the_last_record)
{
    add(2, 10);
    GB_AUTO(gb_free) char *path = file_of(GB_JOURNAL, 0);
    overwrite(path, size_of(path), zeros, sizeof zeros);
    assert_reopens_with(2);
    char stale[300];
    memset(stale, 0x5A, sizeof stale);
    overwrite(path, size_of(path), stale, sizeof stale);
    assert_reopens_with(2);
    add(1, 3000);
    overwrite(path, size_of(path) - 1000, zeros, 1000);
    assert_reopens_with(2);
}

STORE_TEST(stops_at_any_changed_byte_of_the_journal_and_destroys_nothing)
{
    add(3, 10);
    GB_AUTO(gb_free) char *path = file_of(GB_JOURNAL, 0);
    for (off_t offset = 0; offset < size_of(path); offset++) {
        flip(path, offset);
        assert_damaged(path);
        assert_non_null(strstr(err.text, "at byte"));
        flip(path, offset);
    }
    assert_reopens_with(3);
}

STORE_TEST(takes_a_hole_for_damage_when_no_power_was_lost)
{
    add(2, 10);
    GB_AUTO(gb_free) char *path = file_of(GB_JOURNAL, 0);
    const off_t sound = size_of(path);
    add(3, 3000);
    overwrite(path, 1024, zeros, 1024);
    GB_AUTO(gb_free) char *place = gb_format("%s is damaged at byte %ld", path, (long)sound);
    assert_damaged(place);
    const off_t size = size_of(path);
    assert_recovers_with(2);
    GB_AUTO_POSITIONS folders = {0};
    assert_ok(gb_dir_list(directory, "damaged", &folders, &err));
    GB_AUTO(gb_free) char *folder = gb_dir_path(directory, "damaged", folders.at[0]);
    assert_int_equal(gb_dir_file_bytes(folder, GB_JOURNAL, 0), size);
}

STORE_TEST(recovers_all_from_a_damaged_newest_snapshot)
{
    add(3, 10);
    assert_ok(gb_store_save(service.store, &err));
    add(2, 10);
    GB_AUTO(gb_free) char *path = file_of(GB_SNAPSHOT, 0);
    for (off_t offset = 0; offset < size_of(path); offset += 3) {
        flip(path, offset);
        assert_damaged(path);
        flip(path, offset);
    }
    for (off_t size = size_of(path) - 1; size >= 0; size -= 47) {
        assert_int_equal(truncate(path, size), 0);
        assert_damaged(path);
        assert_non_null(strstr(err.text, "truncated"));
    }
    assert_recovers_with(5);
}

STORE_TEST(never_starts_empty_when_no_good_snapshot_is_left)
{
    add(3, 10);
    GB_AUTO(gb_free) char *path = file_of(GB_SNAPSHOT, 0);
    flip(path, 200);
    assert_refused(tally_open(&service, &err), GB_MALFORMED, "restore a checkpoint");
    ask_for_recovery();
    assert_refused(tally_open(&service, &err), GB_MALFORMED, "restore a checkpoint");
    unlink(path);
    assert_refused(tally_open(&service, &err), GB_MALFORMED, "its snapshot is missing");
}

STORE_TEST(notices_any_missing_segment)
{
    for (int i = 0; i < 2; i++) {
        add(2, 10);
        begin_another_segment();
    }
    add(2, 10);
    GB_AUTO(gb_free) char *away = gb_format("%s/away", directory);
    for (size_t age = 0; age < 3; age++) {
        GB_AUTO(gb_free) char *path = file_of(GB_JOURNAL, age);
        GB_AUTO(gb_free) char *complaint = gb_format("%s is missing", path);
        assert_int_equal(rename(path, away), 0);
        assert_damaged(complaint);
        assert_int_equal(rename(away, path), 0);
    }
    assert_reopens_with(6);
    GB_AUTO(gb_free) char *middle = file_of(GB_JOURNAL, 1);
    unlink(middle);
    assert_recovers_with(2);
}

STORE_TEST(takes_a_short_segment_for_damage_when_another_follows)
{
    add(2, 10);
    begin_another_segment();
    GB_AUTO(gb_free) char *path = file_of(GB_JOURNAL, 1);
    assert_int_equal(truncate(path, size_of(path) - 60), 0);
    assert_damaged(path);
    assert_recovers_with(1);
}

STORE_TEST(refuses_appends_to_a_full_disk_and_then_recovers)
{
    add(2, 1000);
    limit_file_size(3000);
    assert_refused(tally_add(&service, 1000, &err), GB_DISK_FULL, "journal-");
    add(1, 10);
    limit_file_size(RLIM_INFINITY);
    add(1, 1000);
    assert_reopens_with(4);
}

STORE_TEST(refuses_a_directory_in_use_or_of_another_owner)
{
    tally other = {.options = service.options};
    assert_refused(tally_open(&other, &err), GB_ALREADY_EXISTS, "in use");
    gb_store_destroy(&service.store);
    other.options.owner = "shard 1";
    ask_for_recovery();
    assert_refused(tally_open(&other, &err), GB_WRONG_CLUSTER, "belongs to shard 0");
}

STORE_TEST(refuses_a_journal_from_another_directory)
{
    add(1, 10);
    GB_AUTO(gb_free) char *elsewhere = gb_format("%s/elsewhere", directory);
    tally other = {.options = {.directory = elsewhere, .owner = "shard 0"}};
    assert_ok(tally_open(&other, &err));
    gb_store_destroy(&other.store);
    GB_AUTO(gb_free) char *theirs = gb_dir_path(elsewhere, GB_JOURNAL, 0);
    GB_AUTO(gb_free) char *ours = file_of(GB_JOURNAL, 0);
    assert_int_equal(rename(theirs, ours), 0);
    assert_damaged("another data directory");
}

STORE_TEST(refuses_a_newer_format_even_when_asked_to_recover)
{
    const char *const kinds[][2] = {{GB_JOURNAL, GB_JOURNAL_MAGIC}, {GB_SNAPSHOT, "GBSTREAM"}};
    ask_for_recovery();
    for (size_t i = 0; i < GB_COUNT(kinds); i++) {
        const gb_preamble newer = gb_preamble_of(kinds[i][1], GB_LATEST_FORMAT + 1);
        GB_AUTO(gb_free) char *path = file_of(kinds[i][0], 0);
        overwrite(path, 0, &newer, sizeof newer);
        assert_refused(tally_open(&service, &err), GB_UNSUPPORTED_VERSION, path);
    }
}
