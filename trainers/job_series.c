#include "trainers/job_series.h"

#include <inttypes.h>
#include <stdio.h>

gb_status job_series_save(job_files *files, const char *stem, const uint64_t *sizes, size_t parts,
                          gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *starts = gb_alloc(parts + 1, sizeof *starts);
    for (size_t i = 0; i < parts; i++)
        starts[i + 1] = starts[i] + sizes[i];
    return job_files_put(files, stem, starts, (parts + 1) * sizeof *starts, err);
}

gb_status job_series_open(job_files *files, const char *stem, job_series *series, gb_error *err)
{
    void *starts = NULL;
    size_t size;
    GB_TRY(job_files_get(files, stem, &starts, &size, err));
    *series = (job_series){files, .parts = size / sizeof(uint64_t) - 1, starts};
    snprintf(series->stem.text, sizeof series->stem.text, "%s", stem);
    bool sound = size >= sizeof(uint64_t) && series->starts[0] == 0;
    for (size_t i = 0; sound && i < series->parts; i++)
        sound = series->starts[i] <= series->starts[i + 1];
    return sound ? GB_OK : job_file_damaged(stem, err);
}

void job_series_close(job_series *series)
{
    gb_free(&series->starts);
}

/* The byte must be within the series. */
static size_t part_at(const job_series *series, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = series->parts; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;
        *(series->starts[middle] <= offset ? &low : &high) = middle;
    }
    return low;
}

gb_status job_series_read(const job_series *series, const job_range *ranges, size_t count,
                          void *data, gb_error *err)
{
    const uint64_t total = job_series_size(series);
    GB_AUTO(gb_free) job_read *reads = NULL;
    size_t used = 0, room = 0;
    char *to = data;
    for (const job_range *range = ranges; range < ranges + count; range++) {
        if (range->offset > total || range->size > total - range->offset)
            return gb_fail(err, GB_OUT_OF_RANGE,
                           "%zu bytes from %" PRIu64 " on are outside the job's file '%s'",
                           range->size, range->offset, series->stem.text);
        for (uint64_t at = range->offset, end = at + range->size; at < end;) {
            const size_t part = part_at(series, at);
            const size_t size = GB_MIN(end, series->starts[part + 1]) - at;
            if (used == room)
                reads = gb_resize(reads, room = 2 * room + count, sizeof *reads);
            reads[used++] = (job_read){job_file_numbered(series->stem.text, part),
                                       at - series->starts[part], size, to, series->keeps};
            at += size;
            to += size;
        }
    }
    return job_files_read(series->files, reads, used, err);
}
