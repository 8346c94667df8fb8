/* Samples as files of the job: a series with those of each part of the input, and a note of their
 * layout and mean weight. */
#pragma once

#include "trainers/job_series.h"
#include "trainers/mlp/samples.h"

typedef struct {
    gb_sample_layout layout;
    double mean_weight; /* reading divides by it */
    /* A heavy row is divided into lighter copies, since the one long step that it calls for would
     * be clipped, or would wreck the network. Each copy is stored with the row's whole weight. */
    uint64_t splits;
} gb_sample_head;

uint64_t gb_sample_copies(const gb_sample_head *head, double weight);

/* Once the parts NAME.0, NAME.1 and so on are written, with these sizes. */
gb_status gb_sample_file_finish(job_files *files, const char *name, const gb_sample_head *head,
                                const uint64_t *sizes, size_t parts, gb_error *err);

typedef struct gb_sample_file gb_sample_file;

/* Refuses one that is empty, or has another number of features. */
gb_status gb_sample_file_open(job_files *files, const char *name, size_t features,
                              gb_sample_file **file, gb_error *err);
void gb_sample_file_destroy(gb_sample_file **filep);

gb_sample_layout gb_sample_file_layout(const gb_sample_file *file);
uint64_t gb_sample_file_rows(const gb_sample_file *file);

/* Runs of rows, one after another and in one round trip. Unless they are read only `once`, a file
 * that is not too large is cached. */
gb_status gb_sample_file_gather(const gb_sample_file *file, const job_range *runs, size_t count,
                                bool once, gb_sample *samples, gb_error *err);

static inline gb_status gb_sample_file_read(const gb_sample_file *file, uint64_t first,
                                            size_t count, gb_sample *samples, gb_error *err)
{
    return gb_sample_file_gather(file, &(job_range){first, count}, 1, false, samples, err);
}
