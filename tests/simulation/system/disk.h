/* Files and directories in memory, each as it is now and as it was last synced. */
#pragma once

#include "common/base/list.h"

typedef struct {
    char *data;
    size_t size, room;
} contents;

typedef struct inode {
    bool is_directory;
    uint64_t number;
    /* Of a file. */
    contents now, synced;
    size_t dirty_from;
    /* Of a directory. */
    gb_list entries, synced_entries, changes;
    uint64_t changes_ever;
} inode;

typedef struct {
    const char *name;
    inode *target;
} directory_entry;

inode *inode_new(bool is_directory);

void file_write(inode *file, const void *data, size_t size, size_t offset);
void file_truncate(inode *file, size_t size);

inode *directory_find(const inode *directory, const char *name);
/* In one step, gives `name` to `target` and removes `old_name`. Either name may be NULL. */
void directory_change(inode *directory, const char *name, inode *target, const char *old_name);

/* A sync takes time, and covers only what was done before its beginning. */
uint64_t inode_begin_sync(const inode *node);
void inode_end_sync(inode *node, uint64_t beginning);

/* Keeps none, some or all of what was not synced below `root`: any sectors of a file, any of its
 * sizes, and any of a directory's changes. */
void disk_lose_power(inode *root);
