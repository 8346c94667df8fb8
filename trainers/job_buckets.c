/* A file is one run after another. A run has an entry for each bucket, and then their data. */
#include "trainers/job_buckets.h"

#include "formats/text/input.h"

#include <stdlib.h>
#include <string.h>

enum { RUN_BYTES = 48 << 20, LEAST_CAPACITY = 1024, MOST_TASKS = 1 << 20 };

typedef struct {
    uint64_t offset, size;
    uint64_t next_run; /* its offset, or 0 */
} entry;

gb_status bucket_writer_open(job_files *files, const char *stem, uint64_t task, size_t buckets,
                             bucket_writer *writer, gb_error *err)
{
    writer->buckets = gb_alloc(buckets, sizeof *writer->buckets);
    writer->count = buckets;
    return job_writer_open(files, job_file_numbered(stem, task).text, &writer->file, err);
}

static void empty_buckets(bucket_writer *writer)
{
    for (size_t i = 0; i < writer->count; i++) {
        free(writer->buckets[i].data);
        writer->buckets[i] = (job_bucket){0};
    }
    writer->held = 0;
}

static gb_status write_run(bucket_writer *writer, bool is_last, gb_error *err)
{
    uint64_t offset = job_writer_size(writer->file) + writer->count * sizeof(entry), end = offset;
    for (size_t i = 0; i < writer->count; i++)
        end += writer->buckets[i].size;
    for (size_t i = 0; i < writer->count; offset += writer->buckets[i++].size) {
        const entry each = {offset, writer->buckets[i].size, is_last ? 0 : end};
        GB_TRY(job_writer_add(writer->file, &each, sizeof each, err));
    }
    for (size_t i = 0; i < writer->count; i++)
        GB_TRY(job_writer_add(writer->file, writer->buckets[i].data, writer->buckets[i].size, err));
    empty_buckets(writer);
    return GB_OK;
}

gb_status bucket_writer_make_room(bucket_writer *writer, size_t bucket, size_t size, gb_error *err)
{
    if (writer->held > GB_MAX(RUN_BYTES, 2 * writer->count * LEAST_CAPACITY))
        GB_TRY(write_run(writer, false, err));
    job_bucket *into = &writer->buckets[bucket];
    const size_t capacity = GB_MAX(into->size + into->size / 2 + size, LEAST_CAPACITY);
    if (!gb_try_resize(&into->data, capacity, 1))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to sort the input");
    writer->held += capacity - into->capacity;
    into->capacity = capacity;
    return GB_OK;
}

gb_status bucket_writer_commit(bucket_writer *writer, gb_error *err)
{
    GB_TRY(write_run(writer, true, err));
    return job_writer_commit(writer->file, err);
}

void bucket_writer_close(bucket_writer *writer)
{
    empty_buckets(writer);
    free(writer->buckets);
    job_writer_destroy(&writer->file);
    *writer = (bucket_writer){0};
}

/* The bucket's entry in one run of one task's file. */
typedef struct {
    uint64_t task, run;
    entry found;
} share;

typedef struct {
    share *items;
    size_t count;
} shares;

static void release_shares(shares *all)
{
    free(all->items);
}

/* One round trip for the first runs of all files, one for the second runs, and so on. */
static gb_status find_shares(job_files *files, const char *stem, size_t bucket, shares *all,
                             gb_error *err)
{
    GB_AUTO(gb_free) job_read *reads = gb_alloc(all->count, sizeof *reads);
    for (size_t first = 0, end; (end = all->count) > first; first = end) {
        for (size_t i = first; i < end; i++)
            reads[i - first] = (job_read){job_file_numbered(stem, all->items[i].task),
                                          all->items[i].run + bucket * sizeof(entry), sizeof(entry),
                                          &all->items[i].found};
        GB_TRY(job_files_read(files, reads, end - first, err));
        all->items = gb_resize(all->items, 2 * end - first, sizeof *all->items);
        for (const share *each = all->items + first; each < all->items + end; each++)
            if (each->found.next_run > each->run)
                all->items[all->count++] = (share){each->task, each->found.next_run};
    }
    return GB_OK;
}

static int by_place(const void *left, const void *right)
{
    const share *a = left, *b = right;
    return (a->task == b->task ? a->run < b->run : a->task < b->task) ? -1 : 1;
}

gb_status job_bucket_read(job_files *files, const char *stem, uint64_t tasks, size_t bucket,
                          bucket_contents *contents, gb_error *err)
{
    if (tasks < 1 || tasks > MOST_TASKS)
        return gb_fail(err, GB_OUT_OF_RANGE, "a stage has 1 to %d tasks", MOST_TASKS);
    GB_AUTO(release_shares) shares all = {gb_alloc(tasks, sizeof(share)), tasks};
    for (size_t i = 0; i < tasks; i++)
        all.items[i].task = i;
    GB_TRY(find_shares(files, stem, bucket, &all, err));
    qsort(all.items, all.count, sizeof *all.items, by_place);
    uint64_t *starts = contents->starts = gb_alloc(tasks + 1, sizeof *starts);
    gb_wide total = 0;
    for (const share *each = all.items; each < all.items + all.count; each++)
        starts[each->task + 1] = (uint64_t)(total += each->found.size);
    if (total > INT64_MAX || !(contents->data = malloc((size_t)total + GB_INPUT_PADDING)))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for a share of the job's files '%s'",
                       stem);
    memset(contents->data + starts[tasks], 0, GB_INPUT_PADDING);
    GB_AUTO(gb_free) job_read *reads = gb_alloc(all.count, sizeof *reads);
    for (size_t i = 0, at = 0; i < all.count; at += all.items[i++].found.size)
        reads[i] = (job_read){job_file_numbered(stem, all.items[i].task), all.items[i].found.offset,
                              all.items[i].found.size, contents->data + at};
    return job_files_read(files, reads, all.count, err);
}

void bucket_contents_release(bucket_contents *contents)
{
    gb_free(&contents->data);
    gb_free(&contents->starts);
}
