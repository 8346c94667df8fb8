#include "formats/sources/sources.h"

#include "common/base/memory.h"
#include "formats/sources/disk.h"
#include "formats/sources/remote.h"
#include "formats/sources/s3.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    gb_sources sources;
    size_t capacity;
    gb_input_watcher watcher;
    bool is_one_of_several; /* so a shell may have expanded a pattern */
    bool is_listing;
    size_t base;      /* of the listing */
    size_t reports;   /* of the current path, with those left out */
    gb_error no_file; /* why the current path is no object in its bucket */
} search;

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void add(void *context, const char *path, const char *version, uint64_t size)
{
    search *own = context;
    gb_sources *sources = &own->sources;
    const char *name = gb_input_name_of(path);
    const bool swept_up = own->is_one_of_several && !own->is_listing;
    const bool is_part = own->is_listing || (swept_up && strncmp(file_name(name), "part-", 5) == 0);
    own->reports++;
    if ((is_part && version && size == 0) || (swept_up && strcmp(file_name(name), "_SUCCESS") == 0))
        return;
    if (sources->count == own->capacity) {
        own->capacity = 2 * own->capacity + 1;
        sources->items = gb_resize(sources->items, own->capacity, sizeof *sources->items);
    }
    gb_source *source = &sources->items[sources->count++];
    *source = gb_source_copy(&(gb_source){(char *)path, NULL, (char *)version, size, is_part});
    if (is_part)
        gb_source_add_partitions(source, source->name,
                                 own->is_listing ? own->base : strlen(source->name));
}

/* part.2 comes before part.10. */
static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const gb_source *)a)->name, ((const gb_source *)b)->name);
}

static gb_status list(search *own, const char *path, bool is_pattern, gb_error *err)
{
    const size_t first = own->sources.count;
    const size_t base = is_pattern ? gb_pattern_base(path) : strlen(path);
    GB_AUTO(gb_free)
    char *folder = gb_format("%.*s%s", (int)base, path, base && path[base - 1] != '/' ? "/" : "");
    own->is_listing = true;
    own->base = strlen(folder);
    GB_TRY((gb_is_url(path) ? gb_remote_list : gb_disk_list)(folder, path + base, own->watcher,
                                                             (gb_finder){add, own}, err));
    if (own->sources.count == first && own->reports > 0)
        return gb_fail(err, GB_MALFORMED, "%s has only empty files", path);
    if (own->sources.count == first && !is_pattern && gb_is_url(path))
        return (*err = own->no_file).code;
    if (own->sources.count == first)
        return gb_fail(err, GB_IO_ERROR,
                       is_pattern ? "no file matches %s"

                                  : "%s has no files of data",
                       path);
    qsort(own->sources.items + first, own->sources.count - first, sizeof(gb_source), compare_names);
    return GB_OK;
}

static gb_status find(search *own, const char *path, gb_error *err)
{
    const size_t first = own->sources.count;
    own->is_listing = false;
    own->reports = 0;
    if (gb_is_stdin(path))
        add(own, path, NULL, 0);
    else if (gb_is_url(path))
        GB_TRY(gb_remote_find(path, own->watcher, (gb_finder){add, own}, &own->no_file, err));
    else if (gb_is_pattern(path) && access(path, F_OK) != 0)
        return list(own, path, true, err);
    else
        GB_TRY(gb_disk_find(path, (gb_finder){add, own}, err));
    if (own->reports == 0)
        return list(own, path, gb_is_url(path) && gb_is_pattern(path + gb_s3_key_offset(path)),
                    err);
    const gb_source *found = own->sources.count > first ? &own->sources.items[first] : NULL;
    if (found && found->version && found->size == 0)
        return gb_fail(err, GB_MALFORMED, "%s is empty", found->name);
    return GB_OK;
}

gb_status gb_sources_find(const char *const *paths, size_t count, gb_input_watcher watcher,
                          gb_sources *sources, gb_error *err)
{
    search own = {.watcher = watcher, .is_one_of_several = count > 1};
    gb_status status = count ? GB_OK : gb_fail(err, GB_INVALID_ARGUMENT, "no input was given");
    for (size_t i = 0, stdin_uses = 0; i < count && status == GB_OK; i++) {
        stdin_uses += gb_is_stdin(paths[i]);
        status = stdin_uses > 1
                     ? gb_fail(err, GB_INVALID_ARGUMENT, "standard input (-) can be read only once")
                     : find(&own, paths[i], err);
    }
    if (status == GB_OK && own.sources.count == 0)
        status = gb_fail(err, GB_MALFORMED, "%s and the other inputs are empty",
                         gb_input_name_of(paths[0]));
    if (status != GB_OK)
        gb_sources_release(&own.sources);
    *sources = own.sources;
    return status;
}

void gb_sources_release(gb_sources *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        gb_source_release(&sources->items[i]);
    free(sources->items);
    *sources = (gb_sources){0};
}

gb_status gb_input_check(const char *const *paths, size_t count, gb_error *err)
{
    GB_AUTO(gb_free) const char **local = gb_alloc(count + 1, sizeof *local);
    size_t local_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!gb_is_url(paths[i]))
            local[local_count++] = paths[i];
    GB_AUTO(gb_sources_release) gb_sources sources = {0};
    return local_count ? gb_sources_find(local, local_count, (gb_input_watcher){0}, &sources, err)
                       : GB_OK;
}
