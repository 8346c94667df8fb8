#include "trainers/stream/lineage.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { MOST_FOREBEARS = 8, COMPARED_BYTES = 1024 };

uint64_t lineage_key(const char *name, size_t size)
{
    return XXH3_64bits(name, size) | 1;
}

/* Of the place in the file that had a name before. */
static uint64_t former_key(uint64_t key)
{
    return XXH3_64bits(&key, sizeof key) | 1;
}

/* With the time of its birth, since a new file often gets the number of one that was removed. It is
 * 0 where that is not known. */
static uint64_t inode_of(const char *path)
{
    struct statx info;
    if (gb_is_url(path) || statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &info) != 0 ||
        !(info.stx_mask & STATX_BTIME))
        return 0;
    const uint64_t numbers[] = {info.stx_ino, (uint64_t)info.stx_btime.tv_sec,
                                info.stx_btime.tv_nsec};
    return XXH3_64bits(numbers, sizeof numbers);
}

/* Only this thread changes the places, so it reads them without the lock. */
static file_place place_of(const file_places *places, uint64_t key)
{
    const file_place *known = places_find(places, key);
    return known ? *known : (file_place){key};
}

static bool has_begun(file_place place)
{
    return place.member > 0 || place.at.bytes > 0;
}

static bool is_same_spot(file_place one, file_place other)
{
    return one.member == other.member && memcmp(&one.at, &other.at, sizeof one.at) == 0;
}

/* The file that had the name may yet turn up under another. */
static gb_status keep_as_former(file_places *places, file_place place, gb_error *err)
{
    place.key = former_key(place.key);
    const file_place kept = place_of(places, place.key);
    const bool is_news = place.inode || !is_same_spot(place, kept);
    return has_begun(place) && is_news ? places_set(places, place, err) : GB_OK;
}

/* Gives a name the place of its inode. No two places have the same inode. */
static gb_status move_to_name(file_places *places, uint64_t inode, file_place *place, gb_error *err)
{
    const file_place *found = places_find_inode(places, inode);
    file_place renamed = found ? *found : (file_place){0};
    GB_TRY(keep_as_former(places, *place, err));
    if (found) {
        renamed.inode = 0;
        /* Unless it was the former file of this very name, whose entry has just been reused. */
        if (place_of(places, renamed.key).inode == inode)
            GB_TRY(places_set(places, renamed, err));
        renamed.key = place->key;
        *place = renamed;
    }
    place->inode = inode;
    return has_begun(*place) ? places_set(places, *place, err) : GB_OK;
}

static ssize_t read_top(const char *path, char top[COMPARED_BYTES], off_t *size)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return -1;
    *size = lseek(fd, 0, SEEK_END);
    const ssize_t got = pread(fd, top, COMPARED_BYTES, 0);
    close(fd);
    return got;
}

/* Half of a copy is too short to be known by its original's place. */
static bool is_being_copied(const file_reader *reader, const gb_source *copy, size_t ending)
{
    if (!file_may_grow(reader, copy))
        return false;
    GB_AUTO(gb_free)
    char *original = gb_format("%.*s", (int)(strlen(copy->path) - ending), copy->path);
    char tops[2][COMPARED_BYTES];
    off_t sizes[2] = {0};
    const ssize_t got = read_top(copy->path, tops[0], &sizes[0]);
    return got > 0 && read_top(original, tops[1], &sizes[1]) >= got && sizes[0] < sizes[1] &&
           memcmp(tops[0], tops[1], (size_t)got) == 0;
}

typedef struct {
    file_place items[MOST_FOREBEARS + 1]; /* the last is the start of the file */
    size_t count;
    bool must_wait;
} forebears;

static void add_forebear(forebears *all, file_place place)
{
    if (has_begun(place) && all->count < MOST_FOREBEARS)
        all->items[all->count++] = place;
}

static int farthest_first(const void *a, const void *b)
{
    const file_place *one = a, *other = b;
    return one->member != other->member
               ? (one->member < other->member) - (one->member > other->member)
               : (one->at.bytes < other->at.bytes) - (one->at.bytes > other->at.bytes);
}

/* log.1.gz may be what was called log.1 or log. */
static forebears find_forebears(const file_reader *reader, const gb_source *source,
                                const char *name)
{
    const file_places *places = &reader->intake->places;
    forebears all = {0};
    const size_t whole = strlen(name);
    for (size_t size = whole; size-- > 1 && name[size] != '/';) {
        const uint64_t key = strchr("._-", name[size]) ? lineage_key(name, size) : 0;
        if (!key || !places_find(places, key))
            continue;
        all.must_wait |= is_being_copied(reader, source, whole - size);
        add_forebear(&all, place_of(places, key));
        add_forebear(&all, place_of(places, former_key(key)));
    }
    qsort(all.items, all.count++, sizeof *all.items, farthest_first);
    return all;
}

gb_status lineage_read(file_reader *reader, gb_source source, const char *name, file_place *place,
                       bool *is_fatal, gb_error *err)
{
    stream_intake *intake = reader->intake;
    *place = place_of(&intake->places, lineage_key(name, strlen(name)));
    const uint64_t inode = inode_of(source.path);
    gb_status status = GB_OK;
    if (inode && inode != place->inode) {
        intake_lock(intake);
        status = move_to_name(&intake->places, inode, place, err);
        intake_unlock(intake, false);
    }
    if (status != GB_OK || place->done == file_stamp(&source))
        return status;
    bool is_other = !has_begun(*place);
    if (!is_other)
        GB_TRY(file_read(reader, source, place, &is_other, is_fatal, err));
    if (!is_other)
        return GB_OK;

    place->done = 0;
    intake_lock(intake);
    status = keep_as_former(&intake->places,
                            (file_place){place->key, .member = place->member, place->at}, err);
    intake_unlock(intake, false);
    const forebears all = find_forebears(reader, &source, name);
    for (size_t i = 0; status == GB_OK && is_other && !all.must_wait && i < all.count; i++) {
        place->member = all.items[i].member;
        place->at = all.items[i].at;
        status = file_read(reader, source, place, &is_other, is_fatal, err);
    }
    return status;
}
