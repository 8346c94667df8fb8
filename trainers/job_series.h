/* The files STEM.0, STEM.1 and so on, which the tasks of a stage have written, read as if they were
 * one. What is read then does not depend on how the input was cut into parts. */
#pragma once

#include "trainers/job_files.h"

/* Start with zeros. */
typedef struct {
    job_files *files;
    job_file_name stem;
    size_t parts;
    uint64_t *starts; /* of each part, and then the size of all */
    bool keeps;       /* for its reads; see job_read */
} job_series;

/* Notes the parts' sizes, in the file STEM. */
gb_status job_series_save(job_files *files, const char *stem, const uint64_t *sizes, size_t parts,
                          gb_error *err);

gb_status job_series_open(job_files *files, const char *stem, job_series *series, gb_error *err);
void job_series_close(job_series *series);

static inline uint64_t job_series_size(const job_series *series)
{
    return series->starts[series->parts];
}

typedef struct {
    uint64_t offset;
    size_t size;
} job_range;

/* The ranges land one after another in `data`, and share one round trip. */
gb_status job_series_read(const job_series *series, const job_range *ranges, size_t count,
                          void *data, gb_error *err);
