#include "jobs/origin.h"

#include "common/system/process.h"
#include "formats/sources/source.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

void origin_put_text(gb_node map, const char *key, const char *text)
{
    gb_error ignored;
    gb_put_str(map, key, text);
    if (gb_node_str(gb_field(map, key), &(const char *){NULL}, &ignored) == GB_OK)
        return;
    GB_AUTO(gb_free) char *escaped = gb_alloc(4 * strlen(text) + 1, 1);
    for (char *end = escaped; *text; text++)
        end += snprintf(end, sizeof "\\xff", *text & 0x80 ? "\\x%02x" : "%c", (uint8_t)*text);
    gb_put_str(map, key, escaped);
}

/* `*digest` is also its seed. */
static gb_status digest_file(const char *path, uint64_t *digest, gb_error *err)
{
    enum { BLOCK_BYTES = 1 << 18 };
    FILE *file = fopen(path, "re");
    if (!file)
        return gb_fail_errno(err, "can't read %s", path);
    GB_AUTO(gb_free) char *block = gb_alloc(BLOCK_BYTES, 1);
    gb_status status = GB_OK;
    while (status == GB_OK && !feof(file)) {
        *digest = XXH3_64bits_withSeed(block, fread(block, 1, BLOCK_BYTES, file), *digest);
        status = ferror(file) ? gb_fail_errno(err, "can't read %s", path)
                              : gb_check_interrupt(NULL, err);
    }
    fclose(file);
    return status;
}

/* A file that is parsed into the prepared data is known by that. Any other needs `by_contents`.
 * What is wrong with a file is left for its reader to report. */
static void add_file(gb_msg *origin, const char *name, const char *path, bool by_contents)
{
    const gb_node file = gb_put_map(gb_field(gb_root(origin), "files"), name);
    const bool standard = strcmp(path, "-") == 0;
    origin_put_text(file, "path", gb_input_name_of(path));
    struct stat info;
    if (stat(standard ? "/dev/stdin" : path, &info) != 0 || !S_ISREG(info.st_mode))
        return;
    gb_put_u64(file, "bytes", (uint64_t)info.st_size);
    gb_put_u64(file, "modified_ns",
               (uint64_t)info.st_mtim.tv_sec * 1000000000 + (uint64_t)info.st_mtim.tv_nsec);
    uint64_t digest = 0;
    gb_error ignored;
    if (by_contents && digest_file(path, &digest, &ignored) == GB_OK)
        gb_put_u64(file, "digest", digest);
}

static char *joined(gb_strings texts)
{
    char *all = NULL;
    for (size_t i = 0; i < texts.count; i++) {
        GB_AUTO(gb_free) char *earlier = all;
        all = gb_format("%s%s%s", i ? earlier : "", i ? "," : "", texts.items[i]);
    }
    return all;
}

/* NULL if it has none. Below its range, a number stands for one that the data chooses. */
static char *value_of(const gb_option *flag)
{
    const uint64_t *whole = flag->integer ? flag->integer : flag->bytes;
    if (whole)
        return (double)*whole >= flag->least ? gb_format("%" PRIu64, *whole) : NULL;
    if (flag->real)
        return *flag->real >= flag->least ? gb_format("%.15g", *flag->real) : NULL;
    if (flag->on)
        return *flag->on ? gb_strdup("on") : NULL;
    if (flag->texts)
        return joined(*flag->texts);
    return *flag->text ? gb_strdup(*flag->text) : NULL;
}

static void add_flag(gb_msg *origin, const gb_option *flag)
{
    GB_AUTO(gb_free) char *name = gb_format("--%s", flag->name);
    GB_AUTO(gb_free) char *value = value_of(flag);
    if (!value)
        return;
    const bool model = flag->text && strcmp(flag->value, "MODEL") == 0;
    if (model || (flag->text && strstr(flag->value, "FILE")))
        add_file(origin, name, value, model);
    else
        origin_put_text(gb_field(gb_root(origin), "settings"), name, value);
}

gb_msg *origin_new(const training *run)
{
    gb_msg *origin = gb_msg_new();
    gb_put_str(gb_root(origin), "kind", run->kind->name);
    gb_put_map(gb_root(origin), "settings");
    gb_put_map(gb_root(origin), "files");
    for (size_t i = 0; i < run->inputs.count; i++) {
        GB_AUTO(gb_free) char *name = gb_format("input %zu", i + 1);
        add_file(origin, name, run->inputs.items[i], false);
    }
    for (const gb_option *flag = run->flags; flag->name; flag++)
        add_flag(origin, flag);
    return origin;
}

static void close_directory(DIR **directory)
{
    if (*directory)
        closedir(*directory);
}

gb_status origin_add_prepared(gb_msg *origin, const char *folder, gb_error *err)
{
    if (gb_has(gb_root(origin), "prepared"))
        return GB_OK;
    GB_AUTO(close_directory) DIR *directory = opendir(folder);
    if (!directory)
        return gb_fail_errno(err, "can't read %s", folder);
    uint64_t sum = 0; /* which doesn't depend on their order */
    for (const struct dirent *item; (item = readdir(directory));) {
        if (item->d_name[0] == '.')
            continue;
        GB_AUTO(gb_free) char *path = gb_format("%s/%s", folder, item->d_name);
        uint64_t digest = XXH3_64bits(item->d_name, strlen(item->d_name));
        GB_TRY(digest_file(path, &digest, err));
        sum += digest;
    }
    gb_put_u64(gb_root(origin), "prepared", sum);
    return GB_OK;
}

static const char *name_at(gb_node map, size_t index)
{
    const char *name = "";
    gb_error ignored;
    gb_node_str(gb_key(map, index), &name, &ignored);
    return name;
}

/* In two maps that both have the key. */
static bool differs(gb_node one, gb_node other, const char *key)
{
    return gb_has(one, key) && gb_has(other, key) &&
           !gb_node_equal(gb_field(one, key), gb_field(other, key));
}

static const char *first_not_in(gb_node map, gb_node other)
{
    for (size_t i = 0; i < gb_length(map); i++)
        if (!gb_has(other, name_at(map, i)))
            return name_at(map, i);
    return NULL;
}

static gb_status compare_names(gb_node saved, gb_node now, gb_error *err)
{
    if (first_not_in(saved, now))
        return gb_fail(err, GB_INVALID_ARGUMENT, "it had %s, which this run lacks",
                       first_not_in(saved, now));
    if (first_not_in(now, saved))
        return gb_fail(err, GB_INVALID_ARGUMENT, "it had no %s", first_not_in(now, saved));
    return GB_OK;
}

static gb_status compare_settings(gb_node saved, gb_node now, gb_error *err)
{
    GB_TRY(compare_names(saved, now, err));
    gb_reader before = gb_read(saved, err), after = gb_read(now, err);
    for (size_t i = 0; i < gb_length(now); i++) {
        const char *name = name_at(now, i);
        const char *old = gb_need_str(&before, name), *value = gb_need_str(&after, name);
        GB_TRY(before.status);
        if (strcmp(old, value) != 0)
            return gb_fail(err, GB_INVALID_ARGUMENT, "it had %s %.100s, not %.100s", name, old,
                           value);
    }
    return GB_OK;
}

typedef struct {
    const char *path;
    uint64_t bytes; /* which a pipe lacks */
} noted_file;

static gb_status read_file(gb_node map, noted_file *file, gb_error *err)
{
    static const gb_member schema[] = {
        GB_REQUIRED(noted_file, path), GB_OPTIONAL(noted_file, bytes), {0}};
    *file = (noted_file){""};
    return gb_decode(map, schema, file, err);
}

static gb_status compare_files(gb_node saved, gb_node now, gb_error *err)
{
    GB_TRY(compare_names(saved, now, err));
    for (size_t i = 0; i < gb_length(now); i++) {
        const char *name = name_at(now, i);
        const gb_node before = gb_field(saved, name), file = gb_item(now, i);
        noted_file old, given;
        GB_TRY(read_file(before, &old, err));
        GB_TRY(read_file(file, &given, err));
        if (differs(before, file, "bytes") || differs(before, file, "digest"))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "%s (%.150s, %" PRIu64 " bytes) is not what it had (%.150s, %" PRIu64
                           " bytes)",
                           name, given.path, given.bytes, old.path, old.bytes);
    }
    return GB_OK;
}

gb_status origin_compare(gb_node saved, gb_node now, gb_error *err)
{
    gb_reader before = gb_read(saved, err), after = gb_read(now, err);
    const char *old = gb_need_str(&before, "kind"), *kind = gb_need_str(&after, "kind");
    GB_TRY(before.status);
    if (strcmp(old, kind) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "it was 'train %s', not 'train %s'", old, kind);
    GB_TRY(compare_settings(gb_field(saved, "settings"), gb_field(now, "settings"), err));
    return compare_files(gb_field(saved, "files"), gb_field(now, "files"), err);
}

/* The files that have another time than they had, and with `pipes` those that have none. */
static char *list_changed(gb_node saved, gb_node now, bool pipes)
{
    const gb_node files = gb_field(now, "files");
    char *list = NULL;
    for (size_t i = 0; i < gb_length(files); i++) {
        const gb_node file = gb_item(files, i);
        const gb_node before = gb_field(gb_field(saved, "files"), name_at(files, i));
        const bool timed = gb_has(before, "modified_ns") && gb_has(file, "modified_ns");
        noted_file given;
        if (gb_has(file, "digest") || (timed ? !differs(before, file, "modified_ns") : !pipes) ||
            read_file(file, &given, &(gb_error){0}) != GB_OK)
            continue;
        GB_AUTO(gb_free) char *earlier = list;
        list = gb_format("%s%s%s (%s)", earlier ? earlier : "", earlier ? " or " : "",
                         name_at(files, i), given.path);
    }
    return list;
}

gb_status origin_compare_prepared(gb_node saved, gb_node now, gb_error *err)
{
    if (gb_node_equal(gb_field(saved, "prepared"), gb_field(now, "prepared")))
        return GB_OK;
    GB_AUTO(gb_free) char *changed = list_changed(saved, now, true);
    if (changed)
        return gb_fail(err, GB_INVALID_ARGUMENT, "it had other data in %.300s", changed);
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "it had other data in its inputs, or another release or CPU prepared them");
}

gb_status origin_compare_times(gb_node saved, gb_node now, bool *unchecked, gb_error *err)
{
    GB_AUTO(gb_free) char *changed = list_changed(saved, now, false);
    GB_AUTO(gb_free) char *doubtful = list_changed(saved, now, true);
    *unchecked = doubtful != NULL;
    return changed ? gb_fail(err, GB_INVALID_ARGUMENT, "%.300s has changed since", changed) : GB_OK;
}
