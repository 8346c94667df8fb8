/* What a row reader is to read. */
#pragma once

#include "formats/tabular/registry.h"
#include "formats/text/inputs.h"

typedef struct {
    const char *const *paths; /* borrowed until the reader is destroyed */
    size_t path_count;
    gb_sources sources; /* instead of paths, files that were found before; also borrowed */
    gb_input *opened;   /* instead of either, one file, peeked at only; the reader destroys it */
    gb_inputs *further; /* optional: the files after `opened`; the reader destroys these too */
    gb_input_watcher watcher;
    gb_read_options options;
    /* Optional and borrowed: a model's columns. Rows then have these, in this order, whatever the
     * files' order. Ignored ones, and the label unless `needs_label`, may be absent, and are then
     * missing. Without it, rows have the first file's columns. */
    const gb_columns *columns;
    bool needs_label;   /* else, with `columns`, a row of empty cells counts too */
    gb_row_shape shape; /* that the caller can take; a file of the other is an error */
    gb_row_part part;   /* of the only path; `opened` may give a text's lines in it */
    bool may_be_empty;  /* having no rows is no error; a part may always have none */
    bool trains;        /* the rows are a job's own input, and not for --valid or scoring */
    bool
        chooses_roles; /* for columns that `columns` lacks, so the first file is profiled in full */
    bool (*usual_names)(const gb_view *cells, size_t count); /* optional: knows a list's header */
    uint64_t *skipped; /* optional: bad rows are added to this, and the caller tells their total */
    /* Optional. Hears of rows that were skipped, and of guesses that may be wrong. */
    void (*note)(void *context, const char *text);
    void *context;
    bool counts_rows; /* errors name rows, and not lines */
    /* Optional. A format that is not in the registry, and the `state` that its file starts with. */
    const gb_row_format *format;
    void *format_state;
} gb_row_source;
