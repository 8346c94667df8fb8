/* Turns a job's input into its files of samples. */
#pragma once

#include "trainers/job_input.h"
#include "trainers/mlp/survey.h"

extern const stage_kind mlp_stages[];

/* The rows of training, from a table that `reader` has learned from. Its parts are read in stages,
 * and their surveys are merged into `survey`. */
gb_status mlp_store_table(training *run, job_input *input, const gb_sample_reader *reader,
                          gb_survey *survey, gb_error *err);

/* All that the reader gives, in this process: an IDX file has nothing to parse, and the labels of
 * --valid are judged together. `survey` is NULL for those. */
gb_status mlp_store_samples(training *run, gb_sample_reader *reader, gb_survey *survey,
                            const char *name, gb_error *err);
