#include "trainers/mlp/sample_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Small files are read a row at a time, and the system calls would cost more than the training. */
enum { MOST_HELD_BYTES = 8 << 20 };
/* Of a larger one, each of many workers reads only a little. */
enum { MOST_CACHED_BYTES = 1 << 30 };

struct gb_sample_file {
    job_series series;
    gb_sample_head head;
    uint64_t rows;
    char *all; /* or NULL */
};

uint64_t gb_sample_copies(const gb_sample_head *head, double weight)
{
    enum { HEAVIEST = 4 };
    const double copies = weight / head->mean_weight / HEAVIEST;
    return head->splits && copies > 1 ? (uint64_t)ceil(fmin(copies, 0x1p40)) : 1;
}

gb_status gb_sample_file_finish(job_files *files, const char *name, const gb_sample_head *head,
                                const uint64_t *sizes, size_t parts, gb_error *err)
{
    GB_AUTO(gb_free) char *head_name = gb_format("%s-head", name);
    GB_TRY(job_files_put(files, head_name, head, sizeof *head, err));
    return job_series_save(files, name, sizes, parts, err);
}

gb_status gb_sample_file_open(job_files *files, const char *name, size_t features,
                              gb_sample_file **file, gb_error *err)
{
    GB_AUTO(gb_sample_file_destroy) gb_sample_file *fresh = gb_alloc(1, sizeof *fresh);
    GB_AUTO(gb_free) char *head_name = gb_format("%s-head", name);
    job_read head = {.size = sizeof fresh->head, &fresh->head};
    strncpy(head.name.text, head_name, sizeof head.name.text - 1);
    GB_TRY(job_files_read(files, &head, 1, err));
    GB_TRY(job_series_open(files, name, &fresh->series, err));
    const uint64_t bytes = job_series_size(&fresh->series);
    fresh->rows = bytes / gb_sample_size(fresh->head.layout);
    if (!fresh->rows || fresh->head.layout.features != features || !(fresh->head.mean_weight > 0))
        return gb_fail(err, GB_MALFORMED, "the file '%s' does not hold this job's rows", name);
    if (bytes <= MOST_HELD_BYTES) {
        fresh->all = gb_resize(NULL, bytes, 1);
        GB_TRY(job_series_read(&fresh->series, &(job_range){0, bytes}, 1, fresh->all, err));
    }
    *file = GB_MOVE(fresh);
    return GB_OK;
}

void gb_sample_file_destroy(gb_sample_file **filep)
{
    if (!*filep)
        return;
    job_series_close(&(*filep)->series);
    free((*filep)->all);
    gb_free(filep);
}

gb_sample_layout gb_sample_file_layout(const gb_sample_file *file)
{
    return file->head.layout;
}

uint64_t gb_sample_file_rows(const gb_sample_file *file)
{
    return file->rows;
}

static gb_status fetch(const gb_sample_file *file, const job_range *runs, size_t count, bool once,
                       gb_sample *samples, gb_error *err)
{
    const size_t size = gb_sample_size(file->head.layout);
    GB_AUTO(gb_free) job_range *ranges = gb_resize(NULL, count + 1, sizeof *ranges);
    for (size_t i = 0; i < count; i++)
        ranges[i] = (job_range){runs[i].offset * size, runs[i].size * size};
    job_series series = file->series;
    series.keeps = !once && job_series_size(&series) <= MOST_CACHED_BYTES;
    return job_series_read(&series, ranges, count, samples, err);
}

gb_status gb_sample_file_gather(const gb_sample_file *file, const job_range *runs, size_t count,
                                bool once, gb_sample *samples, gb_error *err)
{
    const gb_sample_head *head = &file->head;
    const size_t size = gb_sample_size(head->layout);
    size_t rows = 0;
    for (const job_range *run = runs; run < runs + count; rows += run++->size) {
        if (run->offset > file->rows || run->size > file->rows - run->offset)
            return gb_fail(err, GB_OUT_OF_RANGE, "the job's file has fewer rows than the job");
        if (file->all)
            memcpy((char *)samples + rows * size, file->all + run->offset * size, run->size * size);
    }
    if (!file->all)
        GB_TRY(fetch(file, runs, count, once, samples, err));
    for (size_t i = 0; i < rows; i++) {
        double *weight = &gb_sample_at(samples, head->layout, i)->weight;
        *weight /= head->mean_weight * (double)gb_sample_copies(head, *weight);
    }
    return GB_OK;
}
