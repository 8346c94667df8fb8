/* What the readers of an input's parts have to say, as one reader of it all would say it. */
#pragma once

#include "trainers/input_part.h"
#include "trainers/trainer.h"

/* Start with the run and zeros. */
typedef struct {
    training *run;
    gb_list said;
    uint64_t skipped, shown_rows;
    /* The lines in the bytes before this, which were counted last. */
    const gb_source *counted;
    uint64_t counted_bytes, counted_lines;
} input_notes;

void input_notes_release(input_notes *notes);

/* Tells the user, unless that has been done. `context` is an input_notes. */
void input_notes_say(void *context, const char *text);

/* Takes in the result of one task after another. `source` is the first of the task's span. */
gb_status input_notes_add(input_notes *notes, const gb_source *source, input_span span,
                          gb_node result, uint64_t max_bad_rows, gb_error *err);
/* After the last. */
void input_notes_conclude(input_notes *notes);

/* A part counts lines from its own start. This makes `fault` count them from the file's. */
void input_notes_place(input_notes *notes, const gb_source *source, input_span span,
                       gb_error *fault);
