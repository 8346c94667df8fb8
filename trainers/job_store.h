/* Where a job's files are: in a folder, or on the shards. Only those two implement this. */
#pragma once

#include "common/base/error.h"
#include "common/base/list.h"
#include "trainers/job_read.h"

#include <pthread.h>

enum { JOB_BLOCK_BYTES = GB_FILE_BLOCK_BYTES };

typedef struct job_files job_files;
typedef struct job_writer job_writer;

struct job_writer {
    job_files *files;
    job_file_name name;
    uint64_t size;
    char *block; /* the last `size % JOB_BLOCK_BYTES` bytes */
    int fd;      /* the store's own, or -1 */
};

/* The first member of a store's state. Its functions get only valid names. */
struct job_files {
    /* Blocks come in order. All are full but the last, which may be empty. */
    gb_status (*write)(job_writer *writer, uint64_t block, const void *data, size_t size,
                       gb_error *err);
    /* Optional. For a writer that is destroyed with its `fd` open. */
    void (*discard)(job_writer *writer);
    gb_status (*read)(job_files *files, const job_read *reads, size_t count, gb_error *err);
    /* With room for one more byte. The caller frees `*data`, also after a failure. */
    gb_status (*get)(job_files *files, const char *name, void **data, size_t *size, gb_error *err);
    /* A descriptor of the file, or of a copy. */
    gb_status (*open)(job_files *files, const char *name, int *fd, gb_error *err);
    void (*remove)(job_files *files, const char *name);
    void (*destroy)(job_files *files);

    uint64_t generation; /* how many undos there have been */
    pthread_mutex_t lock;
    gb_list written; /* names, since the mark; under the lock */
};
