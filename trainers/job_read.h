/* The name of one of a job's files, and a range to read from it. */
#pragma once

#include "protocol/constants.h"

#include <stdbool.h>
#include <stddef.h>

/* A name has letters, digits, dots, dashes and underscores, and starts with a letter. */
typedef struct {
    char text[GB_MAX_FILE_NAME_BYTES + 1];
} job_file_name;

typedef struct {
    job_file_name name;
    uint64_t offset;
    size_t size;
    void *data;
    bool keeps; /* what lies around it will be read too, so a worker fetches and caches that */
} job_read;
