/* The files that a job's command and its workers share, such as its parsed input. On a cluster they
 * are spread over the shards' disks, and each worker caches what it writes and reads. A job with a
 * cluster of its own keeps them in its scratch directory. They go when the job does.
 *
 * A file is written once, and may be read from the next stage on. A task can run twice, so it must
 * write the same bytes each time. The tasks of a stage may share a `job_files`. In training it
 * uses the worker's client, so only the thread that may use that may read. */
#pragma once

#include "protocol/message.h"
#include "trainers/job_read.h"

typedef struct job_files job_files;

gb_status job_files_in_folder(const char *path, job_files **files, gb_error *err);
void job_files_destroy(job_files **filesp);

/* "stem.number", for the file of one task. */
job_file_name job_file_numbered(const char *stem, uint64_t number);

typedef struct job_writer job_writer;

gb_status job_writer_open(job_files *files, const char *name, job_writer **writer, gb_error *err);
/* Buffered. */
gb_status job_writer_add(job_writer *writer, const void *data, size_t size, gb_error *err);
uint64_t job_writer_size(const job_writer *writer);
gb_status job_writer_commit(job_writer *writer, gb_error *err);
void job_writer_destroy(job_writer **writerp);

/* Reads that are made together share one round trip. A file that ends early is GB_MALFORMED. */
gb_status job_files_read(job_files *files, const job_read *reads, size_t count, gb_error *err);

static inline gb_status job_file_damaged(const char *name, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "the job's file '%s' is damaged", name);
}

/* Whole files. The caller frees `*data`, which has a NUL after it. A file that is not there is
 * GB_NOT_FOUND. */
gb_status job_files_put(job_files *files, const char *name, const void *data, size_t size,
                        gb_error *err);
gb_status job_files_get(job_files *files, const char *name, void **data, size_t *size,
                        gb_error *err);
/* A map, which may hold arrays. */
gb_status job_files_put_msg(job_files *files, const char *name, gb_msg *msg, gb_error *err);
gb_status job_files_get_msg(job_files *files, const char *name, gb_msg **msg, gb_error *err);

/* Frees the room of the file NAME, or else of all files NAME.0, NAME.1 and so on, if it can.
 * It is for the command, between stages. */
void job_files_remove(job_files *files, const char *name);

/* For a stage that turns out to be void. After an undo, the files that have been written since the
 * mark may be written again, with other bytes. */
void job_files_mark(job_files *files);
void job_files_undo(job_files *files);

/* A path to open the file by, for readers that take one. On a cluster it fetches the whole file.
 * Use: `GB_AUTO(job_file_unpin) char *path = NULL`. */
gb_status job_file_pin(job_files *files, const char *name, char **path, gb_error *err);
void job_file_unpin(char **path);
