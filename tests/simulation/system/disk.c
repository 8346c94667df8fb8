#include "tests/simulation/system/disk.h"

#include "tests/simulation/run.h"

#include <stdlib.h>
#include <string.h>

enum { SECTOR = 512 };

typedef struct {
    const char *name, *old_name;
    inode *target;
} change;

inode *inode_new(bool is_directory)
{
    static uint64_t last_number;
    inode *node = gb_alloc(1, sizeof *node);
    node->is_directory = is_directory;
    node->number = ++last_number;
    return node;
}

static void resize(contents *bytes, size_t size)
{
    if (size > bytes->room || !bytes->data)
        bytes->data = gb_resize(bytes->data, bytes->room = size + size / 2, 1);
    if (size > bytes->size)
        memset(bytes->data + bytes->size, 0, size - bytes->size);
    bytes->size = size;
}

void file_truncate(inode *file, size_t size)
{
    file->dirty_from = GB_MIN(file->dirty_from, size);
    resize(&file->now, size);
}

void file_write(inode *file, const void *data, size_t size, size_t offset)
{
    file->dirty_from = GB_MIN(file->dirty_from, offset);
    resize(&file->now, GB_MAX(file->now.size, offset + size));
    if (size)
        memcpy(file->now.data + offset, data, size);
}

static directory_entry *find(const gb_list *entries, const char *name)
{
    for (size_t i = 0; name && i < entries->count; i++)
        if (strcmp(((directory_entry *)entries->items[i])->name, name) == 0)
            return entries->items[i];
    return NULL;
}

inode *directory_find(const inode *directory, const char *name)
{
    const directory_entry *found = find(&directory->entries, name);
    return found ? found->target : NULL;
}

static void add_entry(gb_list *entries, directory_entry entry)
{
    gb_list_append(entries, memcpy(gb_alloc(1, sizeof entry), &entry, sizeof entry));
}

static void apply(gb_list *entries, const change *step)
{
    const char *const names[] = {step->name, step->old_name};
    for (size_t i = 0; i < GB_COUNT(names); i++) {
        GB_AUTO(gb_free) directory_entry *gone = find(entries, names[i]);
        gb_list_remove(entries, gone);
    }
    if (step->name)
        add_entry(entries, (directory_entry){step->name, step->target});
}

void directory_change(inode *directory, const char *name, inode *target, const char *old_name)
{
    change *step = gb_alloc(1, sizeof *step);
    *step = (change){name ? gb_strdup(name) : NULL, old_name ? gb_strdup(old_name) : NULL, target};
    apply(&directory->entries, step);
    gb_list_append(&directory->changes, step);
    directory->changes_ever++;
}

uint64_t inode_begin_sync(const inode *node)
{
    return node->is_directory ? node->changes_ever : node->now.size;
}

static void settle_change(inode *directory, bool kept)
{
    GB_AUTO(gb_free) change *step = gb_list_remove_at(&directory->changes, 0);
    if (kept)
        apply(&directory->synced_entries, step);
}

void inode_end_sync(inode *node, uint64_t beginning)
{
    if (node->is_directory) {
        while (node->changes_ever - node->changes.count < beginning)
            settle_change(node, true);
        return;
    }
    const size_t from = node->dirty_from, to = GB_MAX(from, GB_MIN(beginning, node->now.size));
    resize(&node->synced, to);
    if (to > from)
        memcpy(node->synced.data + from, node->now.data + from, to - from);
    node->dirty_from = to;
}

static void tear_file(inode *file, int percent_kept)
{
    contents *now = &file->now, *synced = &file->synced;
    if (file->dirty_from == now->size && now->size == synced->size)
        return;
    count("disk", "a file with unsynced changes lost power");
    size_t size = chance(percent_kept) ? now->size : synced->size;
    if (percent_kept % 100 && chance(30))
        size = (size_t)random_in((int64_t)file->dirty_from, (int64_t)now->size);
    resize(now, size);
    resize(synced, size);
    for (size_t at = file->dirty_from / SECTOR * SECTOR; at < size; at += SECTOR)
        if (!chance(percent_kept))
            memcpy(now->data + at, synced->data + at, GB_MIN(SECTOR, size - at));
    file->dirty_from = GB_MIN(file->dirty_from, size);
    inode_end_sync(file, size);
}

static void tear(inode *node, int percent_kept)
{
    if (!node->is_directory) {
        tear_file(node, percent_kept);
        return;
    }
    while (node->changes.count)
        settle_change(node, chance(percent_kept));
    gb_list_clear(&node->entries, free);
    for (size_t i = 0; i < node->synced_entries.count; i++) {
        const directory_entry *entry = node->synced_entries.items[i];
        add_entry(&node->entries, *entry);
        tear(entry->target, percent_kept);
    }
}

void disk_lose_power(inode *root)
{
    static const int percents_kept[] = {0, 0, 50, 80, 100};
    tear(root, percents_kept[random_in(0, GB_COUNT(percents_kept) - 1)]);
}
