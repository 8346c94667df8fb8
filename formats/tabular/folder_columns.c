#include "formats/tabular/folder_columns.h"

#include "common/base/text.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum {
    PROFILED_FILES = 1000,
    ROWS_A_FILE = 16, /* counted once, a folder's value would look like the id of a row */
};

static gb_view padded_copy(const char *text)
{
    const size_t size = text ? strlen(text) : 0;
    const gb_view copy = {gb_alloc(size + GB_INPUT_PADDING, 1), size};
    memcpy(copy.data, text ? text : "", size);
    if (!gb_text_is_utf8(copy.data, size))
        gb_text_make_printable(copy.data);
    return copy;
}

static size_t find(const gb_folder_columns *folders, const char *key)
{
    size_t i = 0;
    while (i < folders->count && strcmp(folders->profiles[i].name, key) != 0)
        i++;
    return i;
}

static void add(gb_folder_columns *folders, const char *key, const char *value)
{
    if (find(folders, key) < folders->count)
        return;
    const size_t i = folders->count++;
    folders->profiles = gb_resize(folders->profiles, folders->count, sizeof *folders->profiles);
    folders->values = gb_resize(folders->values, folders->count, sizeof *folders->values);
    folders->profiles[i] = (gb_profile){padded_copy(key).data, .named = true, .from_folder = true};
    folders->values[i] = padded_copy(value);
}

static void drop(gb_folder_columns *folders, size_t i)
{
    free((char *)folders->profiles[i].name);
    free(folders->values[i].data);
    const size_t after = --folders->count - i;
    memmove(&folders->profiles[i], &folders->profiles[i + 1], after * sizeof *folders->profiles);
    memmove(&folders->values[i], &folders->values[i + 1], after * sizeof *folders->values);
}

void gb_folder_columns_take(gb_folder_columns *folders, const gb_source *source)
{
    for (size_t i = 0; i < source->partition_count; i++)
        add(folders, source->partitions[i].key, source->partitions[i].value);
}

void gb_folder_columns_release(gb_folder_columns *folders)
{
    while (folders->count > 0)
        drop(folders, 0);
    gb_free(&folders->profiles);
    gb_free(&folders->values);
}

void gb_folder_columns_yield(gb_folder_columns *folders, const gb_row_file *file)
{
    if (file->is_list && !file->has_header)
        gb_folder_columns_release(folders);
    for (size_t i = 0; i < file->width; i++) {
        const size_t same = find(folders, file->columns[i].name);
        if (same < folders->count)
            drop(folders, same);
    }
}

static void count_value(gb_profile *column, gb_view value, const gb_read_options *options)
{
    const gb_datum cell = {GB_DATUM_TEXT, .text = value};
    for (size_t i = 0; i < ROWS_A_FILE && !gb_read_is_missing(options, cell); i++)
        gb_profile_add(column, cell, (gb_notation){'.', true});
}

void gb_folder_columns_profile(gb_folder_columns *folders, gb_sources sources,
                               const gb_read_options *options)
{
    for (size_t i = 0; i < folders->count; i++)
        count_value(&folders->profiles[i], folders->values[i], options);
    for (size_t i = 0; folders->count > 0 && i < sources.count;
         i += 1 + sources.count / PROFILED_FILES) {
        const gb_source *source = &sources.items[i];
        for (size_t j = 0; j < source->partition_count; j++) {
            const size_t column = find(folders, source->partitions[j].key);
            const gb_view value = padded_copy(source->partitions[j].value);
            if (column < folders->count)
                count_value(&folders->profiles[column], value, options);
            free(value.data);
        }
    }
}

gb_columns gb_folder_columns_strip(const gb_folder_columns *folders, const gb_columns *columns)
{
    gb_columns stored = *columns;
    while (stored.count > 1 && find(folders, stored.items[stored.count - 1].name) < folders->count)
        stored.count--;
    stored.label = GB_MIN(stored.label, stored.count);
    return stored;
}

void gb_folder_columns_write(const gb_folder_columns *folders, gb_node map)
{
    const gb_node list = gb_put_list(map, "folders");
    for (size_t i = 0; i < folders->count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "key", folders->profiles[i].name);
        gb_put_str(item, "value", folders->values[i].data);
    }
}

gb_status gb_folder_columns_read(gb_node map, gb_folder_columns *folders, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_node list = gb_need_list(&in, "folders");
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(list); i++) {
        gb_reader item = gb_read(gb_item(list, i), err);
        const char *key = gb_need_str(&item, "key"), *value = gb_need_str(&item, "value");
        GB_TRY(item.status);
        add(folders, key, value);
    }
    return GB_OK;
}
