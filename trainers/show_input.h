/* Tells the user how an input was read, since a guess can be wrong. */
#pragma once

#include "formats/tabular/row_reader.h"
#include "trainers/trainer.h"

/* A gb_row_source's `note`, whose context is the run. */
void training_hear(void *run, const char *text);

/* Shows the format of the file at hand and the columns' roles, and adds them to the run's result
 * as "input". `roles` has a word or a phrase for each column; without it, the reader's are used. */
void training_show_rows(training *run, const gb_row_reader *reader);
void training_show_columns(training *run, const gb_row_reader *reader, const char *const *roles);
