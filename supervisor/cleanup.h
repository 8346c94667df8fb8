/* A small process that cleans up after its parent, however that ends: even kill -9 closes the pipe
 * that it is waiting on. */
#pragma once

#include "common/base/error.h"

#include <gradbus/client.h>
#include <limits.h>
#include <stdint.h>
#include <sys/types.h>

enum { CLEANUP_MOST_OBJECTS = 8 };

/* What the parent would leave behind, in memory that both processes share. 0 is none. */
typedef struct {
    bool cancelled; /* leave everything */
    uint64_t cluster, job, files, view, restore;
    bool is_export; /* whose view it is */
    uint64_t objects[CLEANUP_MOST_OBJECTS];
    char draft[32];      /* the name of one more object, or empty */
    char path[PATH_MAX]; /* to remove, if the options name none */
} cleanup_list;

typedef struct {
    cleanup_list *list;
    pid_t pid;
    int pipe;
} cleanup_process;

/* Any of them may be NULL. The functions run in the cleanup process. */
typedef struct {
    const char *merger; /* NULL for a cluster that ends with the parent */
    const char *path;
    void (*remove)(const char *path);
    void (*warn)(const char *text); /* of what may be left in the cluster */
    /* In place of cleanup_job_and_objects. */
    gb_status (*clean_cluster)(gb_client *client, const cleanup_list *list, gb_error *err);
} cleanup_options;

/* It forks, so call it before there are threads or sockets. */
gb_status cleanup_start(cleanup_process *self, const cleanup_options *options, gb_error *err);

/* A fresh name to create an object under. Whatever still has it at the end is dropped, so nothing
 * is left even if the parent ends before it hears the object's id. */
const char *cleanup_name_draft(cleanup_process *self, gb_client *client);

/* The same for a list that has no process. */
const char *cleanup_list_name_draft(cleanup_list *list);

/* Cancels the list's job, closes its files, and drops its objects and its draft. */
gb_status cleanup_job_and_objects(gb_client *client, const cleanup_list *list, gb_error *err);

/* Has it clean up now, and waits for it. */
void cleanup_finish(cleanup_process *self);
