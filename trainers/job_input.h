/* A job's input, cut into parts for the tasks of a stage, which open them with input_part.h.
 *
 *     GB_AUTO(job_input_destroy) job_input *input = NULL;
 *     GB_TRY(job_input_open(run, "train", run->inputs, reading, &input, err));
 *     gb_row_source rows = job_input_rows(input);
 *     ...open a reader on `rows`, choose its columns, and put them into `settings`...
 *     rows.columns = &columns;
 *     GB_TRY(job_input_spread(input, input_cutter_of_rows(&rows), "parse", settings, results,
 * err));
 *
 * The parts are in the input's order. Where they are cut depends on the cluster. */
#pragma once

#include "formats/tabular/row_source.h"
#include "trainers/trainer.h"

typedef struct job_input job_input;

/* Finds the files. It copies pipes, and unpacks large files, to job files whose names start with
 * `stem`, so that all can be read more than once. `reading` is borrowed. */
gb_status job_input_open(training *run, const char *stem, gb_strings paths, gb_read_options reading,
                         job_input **input, gb_error *err);
/* Removes those copies. */
void job_input_destroy(job_input **inputp);

/* All of the input, for the command to look at its start. */
gb_row_source job_input_rows(job_input *input);

/* Tells whether one large file can be read in parts, and fills the `layout` that they will get. */
typedef struct {
    gb_status (*inspect)(const void *context, gb_row_source file, gb_node layout, bool *splits,
                         gb_error *err);
    const void *context;
    bool cuts_at_spaces; /* see gb_source */
} input_cutter;

/* `like` has the columns, the shape and `needs_label`, and is borrowed. */
input_cutter input_cutter_of_rows(const gb_row_source *like);

/* As training_spread, with a task for each part. It shows what the parts' readers noted, and holds
 * them to --max-bad-rows together. `settings` may be absent; its field "input" is taken. */
gb_status job_input_spread(job_input *input, input_cutter cutter, const char *stage,
                           gb_node settings, gb_node results, gb_error *err);
