#include "formats/sources/source.h"

#include "common/base/memory.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The length of "scheme://", or 0. */
static size_t scheme_size(const char *path)
{
    size_t size = 0;
    while (isalnum((unsigned char)path[size]))
        size++;
    return size > 1 && strncmp(path + size, "://", 3) == 0 ? size + 3 : 0;
}

bool gb_is_url(const char *path)
{
    return scheme_size(path) > 0;
}

bool gb_is_s3(const char *path)
{
    return strncasecmp(path, "s3://", 5) == 0 || strncasecmp(path, "s3a://", 6) == 0;
}

bool gb_is_stdin(const char *path)
{
    return strcmp(path, "-") == 0;
}

/* What follows a URL's scheme and user, up to its query. */
static const char *public_part(const char *url, size_t *size)
{
    const char *rest = url + scheme_size(url);
    /* A password is often pasted with a '/', '?' or '#' in it. It then follows a colon that no
     * port number does. */
    const char *end = rest + strcspn(rest, "/?#");
    const char *at = memrchr(rest, '@', (size_t)(end - rest));
    const char *host = at ? at + 1 : rest;
    const char *colon = *host == '[' ? NULL : memchr(host, ':', (size_t)(end - host));
    if (colon && (colon + 1 == end || colon + 1 + strspn(colon + 1, "0123456789") != end))
        at = strrchr(rest, '@');
    rest = at ? at + 1 : rest;
    /* In a key, '?' is a wildcard, unless it starts what looks like a query. */
    const char *query = rest + strcspn(rest, gb_is_s3(url) ? "?" : "?#");
    if (gb_is_s3(url) && *query && !strcasestr(query, "signature=") && !strcasestr(query, "key="))
        query += strlen(query);
    *size = (size_t)(query - rest);
    return rest;
}

bool gb_path_is_secret(const char *path)
{
    size_t size = 0;
    return gb_is_url(path) && (public_part(path, &size), scheme_size(path) + size != strlen(path));
}

const char *gb_input_name_of(const char *path)
{
    if (!gb_path_is_secret(path))
        return gb_is_stdin(path) ? "standard input" : path;
    static _Thread_local char name[2048];
    size_t size;
    const char *rest = public_part(path, &size);
    snprintf(name, sizeof name, "%.*s%.*s", (int)scheme_size(path), path, (int)size, rest);
    return name;
}

gb_status gb_model_check_path(const char *path, gb_error *err)
{
    if (gb_is_url(path))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is a URL, but a model must be a file; download it first",
                       gb_input_name_of(path));
    return GB_OK;
}

/* Hive writes awkward bytes as %XX. */
static char *unescape(const char *text, const char *end)
{
    char *plain = gb_alloc((size_t)(end - text) + 1, 1);
    for (char *to = plain; text < end; to++) {
        const bool escaped = *text == '%' && end - text > 2 && isxdigit((unsigned char)text[1]) &&
                             isxdigit((unsigned char)text[2]) && strncmp(text, "%00", 3) != 0;
        *to = (char)(escaped ? strtol((char[]){text[1], text[2], '\0'}, NULL, 16) : *text);
        text += escaped ? 3 : 1;
    }
    return plain;
}

static void add_partition(gb_source *source, gb_partition partition)
{
    source->partitions =
        gb_resize(source->partitions, source->partition_count + 1, sizeof *source->partitions);
    source->partitions[source->partition_count++] = partition;
}

static void drop_partitions(gb_source *source, size_t kept)
{
    while (source->partition_count > kept) {
        free(source->partitions[--source->partition_count].key);
        free(source->partitions[source->partition_count].value);
    }
}

void gb_source_add_partitions(gb_source *source, const char *path, size_t base)
{
    const size_t before = source->partition_count;
    for (const char *folder = path, *end; (end = strchr(folder, '/')); folder = end + 1) {
        const char *equals = memchr(folder, '=', (size_t)(end - folder));
        if (equals && equals > folder) {
            gb_partition partition = {unescape(folder, equals), unescape(equals + 1, end)};
            if (strcmp(partition.value, "__HIVE_DEFAULT_PARTITION__") == 0)
                gb_free(&partition.value);
            add_partition(source, partition);
        } else if (end > folder && folder < path + base) {
            drop_partitions(source, before);
        }
    }
}

static char *copy(const char *text)
{
    return text ? gb_strdup(text) : NULL;
}

gb_source gb_source_copy(const gb_source *source)
{
    gb_source fresh = *source;
    fresh.name = gb_strdup(source->name ? source->name : gb_input_name_of(source->path));
    fresh.path = gb_strdup(source->path ? source->path : source->name);
    fresh.version = copy(source->version);
    fresh.partitions = NULL;
    fresh.partition_count = 0;
    for (size_t i = 0; i < source->partition_count; i++)
        add_partition(&fresh, (gb_partition){copy(source->partitions[i].key),
                                             copy(source->partitions[i].value)});
    return fresh;
}

static gb_status read_text(void *text, void *data, size_t size, uint64_t offset, gb_error *err)
{
    (void)err;
    memcpy(data, (const char *)text + offset, size);
    return GB_OK;
}

gb_source gb_source_of_text(const char *name, const char *text, size_t size)
{
    char *own = (char *)name;
    return (gb_source){own, own, own, size, .read_at = read_text, (char *)text};
}

void gb_source_release(gb_source *source)
{
    drop_partitions(source, 0);
    free(source->partitions);
    free(source->path);
    free(source->name);
    free(source->version);
    *source = (gb_source){0};
}
