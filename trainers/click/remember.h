/* Gathers a job's history (history.h). Where one is wanted, a stage reads the input once more, so
 * that other jobs pay nothing for it. */
#pragma once

#include "trainers/click/history.h"
#include "trainers/job_input.h"

/* Refuses a --remember that does not fit the columns. */
gb_status click_remember_check(const training *run, const gb_columns *columns, gb_error *err);
/* Once the input's `rows` have been parsed, and the schema is final. */
gb_status click_remember(training *run, job_input *input, const gb_click_schema *schema,
                         uint64_t rows, gb_error *err);

/* Puts what it left into a model's `metadata`, and fills in the tensors; or neither, if the model
 * remembers nothing. */
gb_status click_history_header(job_files *files, gb_node metadata, gb_tensor *tensors,
                               gb_error *err);
/* The elements of one of those. */
gb_status click_history_write(job_files *files, const gb_tensor *tensor, gb_output *output,
                              gb_error *err);
