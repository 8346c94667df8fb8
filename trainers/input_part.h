/* The part of a job's input that one task of job_input_spread reads. */
#pragma once

#include "formats/tabular/row_source.h"
#include "trainers/input_sources.h"

/* Some files in a row, or with an `end`, a range of one. */
typedef struct {
    uint64_t first, count;
    uint64_t start, end;
} input_span;

enum { INPUT_SPAN_FILES = 64, INPUT_SPAN_NUMBERS = sizeof(input_span) / sizeof(uint64_t) };

/* Start with zeros. It must not move once it is open. */
typedef struct {
    /* Add the columns, the shape and `needs_label`. For text, take its `sources`. */
    gb_row_source rows;

    held_source *held;
    gb_node result; /* the task's */
    uint64_t skipped;
} input_part;

gb_status input_part_open(const stage_task *given, input_part *part, gb_error *err);
/* How many the input has. */
uint64_t input_part_count(const stage_task *given);
/* After its reader. It completes the field "input" of the task's result. */
void input_part_close(input_part *part);
