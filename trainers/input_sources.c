#include "trainers/input_sources.h"

#include "common/system/file.h"
#include "protocol/reader.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static gb_status read_copy(void *context, void *data, size_t size, uint64_t offset, gb_error *err)
{
    const held_source *held = context;
    return job_files_read(held->files, &(job_read){held->copy, offset, size, data}, 1, err);
}

void held_source_use_copy(held_source *held, job_files *files, const char *name)
{
    held->files = files;
    snprintf(held->copy.text, sizeof held->copy.text, "%s", name);
    held->source.read_at = read_copy;
    held->source.context = held;
    if (!held->source.version)
        held->source.version = gb_strdup("copy");
}

void held_source_release(held_source *held)
{
    gb_source_release(&held->source);
    if (held->fd > 0)
        close(held->fd);
    held->fd = 0;
}

/* Paths need not be UTF-8, as a message's texts must, so each byte goes as one of Latin-1. */
static void put_bytes(gb_node map, const char *key, const char *bytes)
{
    if (!bytes)
        return;
    GB_AUTO(gb_free) char *text = gb_alloc(2 * strlen(bytes) + 1, 1);
    char *to = text;
    for (const unsigned char *at = (const unsigned char *)bytes; *at; at++) {
        if (*at >= 0x80)
            *to++ = (char)(0xC0 | *at >> 6);
        *to++ = (char)(*at & (*at >= 0x80 ? 0xBF : 0xFF));
    }
    gb_put_str(map, key, text);
}

/* NULL if it is absent. */
static char *take_bytes(gb_reader *in, const char *key)
{
    const char *text = gb_opt_str(in, key, NULL);
    char *bytes = text ? gb_strdup(text) : NULL, *to = bytes;
    for (const unsigned char *at = (const unsigned char *)text; text && *at; at++) {
        const unsigned high = *at >= 0xC0 ? (*at++ & 1U) << 6 : 0;
        *to++ = (char)(*at | high);
    }
    if (to)
        *to = '\0';
    return bytes;
}

void input_source_describe(const gb_source *source, gb_node map)
{
    put_bytes(map, "name", source->name);
    put_bytes(map, "version", source->version);
    gb_put_u64(map, "size", source->size);
    gb_put_bool(map, "is_part", source->is_part);
    const gb_node partitions = gb_put_list(map, "partitions");
    for (size_t i = 0; i < source->partition_count; i++) {
        const gb_node item = gb_put_map(partitions, NULL);
        put_bytes(item, "key", source->partitions[i].key);
        put_bytes(item, "value", source->partitions[i].value);
    }
}

/* With a file's size and time, its two ends tell it from another machine's file of that name. */
static bool digest_ends(const char *path, uint64_t size, uint64_t *digest)
{
    enum { END_BYTES = 16384 };
    char ends[2 * END_BYTES];
    const size_t each = GB_MIN(size, END_BYTES);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    gb_error ignored;
    const bool known = fd >= 0 && gb_read_at(fd, path, ends, each, 0, &ignored) == GB_OK &&
                       gb_read_at(fd, path, ends + each, each, size - each, &ignored) == GB_OK;
    if (fd >= 0)
        close(fd);
    *digest = known ? XXH3_64bits(ends, 2 * each) : 0;
    return known;
}

bool input_source_locate(const gb_source *source, gb_node map)
{
    if (gb_is_url(source->path)) {
        if (!gb_path_is_secret(source->path))
            put_bytes(map, "path", source->path);
        return gb_has(map, "path");
    }
    GB_AUTO(gb_free)
    char *absolute = gb_is_stdin(source->path) ? NULL : realpath(source->path, NULL);
    uint64_t digest;
    if (!absolute || !digest_ends(absolute, source->size, &digest))
        return false;
    put_bytes(map, "path", absolute);
    gb_put_u64(map, "digest", digest);
    return true;
}

void input_source_set_copy(gb_node map, const char *name)
{
    gb_put_str(map, "copy", name);
}

/* By their spelling alone. A place is within itself. */
static bool is_within(const char *path, const char *place)
{
    size_t length = strlen(place);
    length -= length && place[length - 1] == '/';
    return strncmp(path, place, length) == 0 && (path[length] == '/' || !path[length]);
}

/* Whether a client or a server might resolve it to something outside its apparent folder. */
static bool may_climb(const char *url)
{
    static const char *const marks[] = {"..", "\\", "%2e", "%2f", "%5c", "%25"};
    for (size_t i = 0; i < GB_COUNT(marks); i++)
        if (strcasestr(url, marks[i]))
            return true;
    for (const char *at = url; *at; at++)
        if (iscntrl((unsigned char)*at))
            return true;
    return false;
}

gb_status input_place_check(const char *place, gb_error *err)
{
    const char *host = gb_is_url(place) ? strstr(place, "://") + 3 : NULL;
    if (!*place || (host && (!*host || *host == '/' || gb_path_is_secret(place))))
        return gb_fail(
            err, GB_INVALID_ARGUMENT,
            "takes a directory, or a URL with a host or bucket and no password or query");
    return GB_OK;
}

static bool vet_url(gb_strings allowed, held_source *held, gb_input_watcher watcher)
{
    gb_source *source = &held->source;
    bool within = false;
    for (size_t i = 0; i < allowed.count; i++)
        within |= gb_is_url(allowed.items[i]) && is_within(source->path, allowed.items[i]);
    if (!within || may_climb(source->path) || gb_path_is_secret(source->path))
        return false;
    source->no_redirects = true;
    GB_AUTO(gb_file_destroy) gb_file *file = NULL;
    gb_error ignored;
    return gb_file_open(source, watcher, &file, &ignored) == GB_OK &&
           gb_file_read_at(file, &(char){0}, 1, 0, &ignored) == GB_OK;
}

static bool vet_file(gb_strings allowed, held_source *held, uint64_t digest)
{
    gb_source *source = &held->source;
    /* It is held first, so that what is checked can't be exchanged for another file. */
    struct stat info;
    if (*source->path != '/' || (held->fd = open(source->path, O_PATH | O_CLOEXEC)) < 0 ||
        fstat(held->fd, &info) != 0 || !S_ISREG(info.st_mode) ||
        (uint64_t)info.st_size != source->size)
        return false;
    free(source->path);
    source->path = gb_format("/proc/self/fd/%d", held->fd);
    GB_AUTO(gb_free) char *resolved = realpath(source->path, NULL);
    bool within = false;
    for (size_t i = 0; resolved && i < allowed.count; i++) {
        GB_AUTO(gb_free) char *directory = realpath(allowed.items[i], NULL);
        within |= directory && is_within(resolved, directory);
    }
    uint64_t own;
    GB_AUTO(gb_file_destroy) gb_file *file = NULL;
    return within && digest_ends(source->path, source->size, &own) && own == digest &&
           gb_file_open(source, (gb_input_watcher){0}, &file, &(gb_error){0}) == GB_OK;
}

static gb_status read_description(gb_node map, gb_source *source, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    gb_need_str(&in, "name");
    gb_need_str(&in, "version");
    source->name = take_bytes(&in, "name");
    source->version = take_bytes(&in, "version");
    source->path = take_bytes(&in, "path");
    source->size = gb_need_u64(&in, "size", 0, INT64_MAX);
    source->is_part = gb_need_bool(&in, "is_part");
    const gb_node partitions = gb_need_list(&in, "partitions");
    source->partition_count = gb_length(partitions);
    source->partitions = gb_alloc(source->partition_count, sizeof *source->partitions);
    for (size_t i = 0; i < source->partition_count; i++) {
        in.map = gb_item(partitions, i);
        gb_need_str(&in, "key");
        source->partitions[i] = (gb_partition){take_bytes(&in, "key"), take_bytes(&in, "value")};
    }
    return in.status;
}

gb_status input_source_open(const stage_task *given, gb_node map, held_source *held, gb_error *err)
{
    gb_source *source = &held->source;
    GB_TRY(read_description(map, source, err));
    gb_reader in = gb_read(map, err);
    const char *copy = gb_opt_str(&in, "copy", NULL);
    const uint64_t digest = gb_opt_u64(&in, "digest", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    if (copy) {
        free(source->path);
        source->path = gb_strdup("");
        held_source_use_copy(held, given->files, copy);
        return GB_OK;
    }
    const gb_strings allowed = given->access.allowed;
    if (allowed.count && source->path &&
        (gb_is_url(source->path) ? vet_url(allowed, held, given->watcher)
                                 : vet_file(allowed, held, digest)))
        return GB_OK;
    return gb_fail(err, GB_PERMISSION_DENIED, "a worker can't read %s itself", source->name);
}
