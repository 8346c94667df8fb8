/* What `train` and `attach` print. Progress goes to stderr: one line that is redrawn on a terminal,
 * and plain lines now and then elsewhere. */
#pragma once

#include "jobs/job.h"

typedef struct {
    double shown_at; /* 0 before the first time */
    bool line_open;
    /* The first report of training, from which its rate is measured. */
    double first_at, first_share;
    /* A stream's rows a second, and where they were last measured. */
    double stream_speed, stream_rows, stream_seconds;
    char stream_line[160]; /* the last that was shown */
} progress;

/* Call before the work, with a `display` of zeros. */
void job_command_begin(training_job *job, progress *display);

/* Prints the error or the result, releases the job, and returns the exit code. */
int job_command_end(training_job *job, bool json, gb_status status, const gb_error *err);
