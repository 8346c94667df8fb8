/* Passes data from every task of a stage to every task of the next. Each of the first sorts its
 * data into buckets, in one file, and each of the second gathers one bucket from all those files.
 */
#pragma once

#include "trainers/job_files.h"

enum { JOB_MOST_BUCKETS = 1 << 20 };

typedef struct {
    char *data;
    size_t size, capacity;
} job_bucket;

/* Start with zeros. It holds some tens of megabytes at most. */
typedef struct {
    job_writer *file;
    job_bucket *buckets;
    size_t count, held;
} bucket_writer;

gb_status bucket_writer_open(job_files *files, const char *stem, uint64_t task, size_t buckets,
                             bucket_writer *writer, gb_error *err);
gb_status bucket_writer_commit(bucket_writer *writer, gb_error *err);
void bucket_writer_close(bucket_writer *writer);

/* For the next function. */
gb_status bucket_writer_make_room(bucket_writer *writer, size_t bucket, size_t size, gb_error *err);

static inline gb_status bucket_writer_add(bucket_writer *writer, size_t bucket, const void *data,
                                          size_t size, gb_error *err)
{
    job_bucket *into = &writer->buckets[bucket];
    if (into->capacity - into->size < size)
        GB_TRY(bucket_writer_make_room(writer, bucket, size, err));
    __builtin_memcpy(into->data + into->size, data, size);
    into->size += size;
    return GB_OK;
}

/* What the tasks put into one bucket, in their order. */
typedef struct {
    char *data;       /* padded with zeros, like a view */
    uint64_t *starts; /* of each task's share, and then the size of all */
} bucket_contents;

gb_status job_bucket_read(job_files *files, const char *stem, uint64_t tasks, size_t bucket,
                          bucket_contents *contents, gb_error *err);
void bucket_contents_release(bucket_contents *contents);
