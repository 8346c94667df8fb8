/* Samples from CSV, TSV or IDX files, whichever their content shows them to be. */
#pragma once

#include "formats/tensors/idx.h"
#include "trainers/mlp/encoding.h"

typedef struct {
    const char *const *paths;
    size_t path_count;
    const char *labels;      /* an IDX file, or NULL */
    const char *labels_flag; /* what errors call it */
    gb_read_options format;
    gb_input_watcher watcher;
} gb_row_files;

/* Either `csv` or `values` is open. */
typedef struct {
    gb_encoding *encoding;
    gb_row_reader *csv;
    gb_idx values, labels;
    gb_sample_layout layout;
    gb_sample *sample;
    bool needs_label, adds_classes;
} gb_sample_reader;

/* For training. Gives the encoding, which has its task and may be an earlier model's, the files'
 * columns and a feature for each that is new. Reading adds classes. */
gb_status gb_sample_reader_learn(gb_sample_reader *reader, const gb_row_files *files,
                                 gb_column_choices choices, gb_encoding *encoding, gb_error *err);

/* For a finished encoding, which it doesn't change. */
gb_status gb_sample_reader_open(gb_sample_reader *reader, const gb_row_files *files,
                                gb_encoding *encoding, bool needs_label, gb_error *err);
void gb_sample_reader_close(gb_sample_reader *reader);

/* `sample` lasts until the next call, and is NULL at the end. */
gb_status gb_sample_reader_next(gb_sample_reader *reader, const gb_sample **sample, gb_error *err);
