/* Samples from tables or IDX files, whichever their content shows them to be. */
#pragma once

#include "formats/tabular/row_values.h"
#include "formats/tensors/idx.h"
#include "trainers/mlp/encoding.h"

typedef struct {
    const char *const *paths;
    size_t path_count;
    const char *labels;      /* an IDX file, or NULL */
    const char *labels_flag; /* what errors call it */
    gb_read_options format;
    gb_input_watcher watcher;
    void (*note)(void *context, const char *text); /* as in gb_row_source */
    void *context;
    gb_sources sources; /* optional: what the paths were found to be */
} gb_row_files;

/* Either `table.reader` or `values` is open. */
typedef struct {
    gb_encoding *encoding;
    gb_row_values table;
    size_t weight_column;
    gb_idx values, labels;
    gb_sample_layout layout;
    gb_sample *sample;
    bool needs_label, weighs, adds_classes, predicts;

    uint64_t rows, weightless; /* that it has given, and passed over for a weight of 0 */
    uint64_t strangers;        /* given rows whose class the encoding lacks */
    char *first_stranger;      /* the error that the first would be */
    gb_row_files files;
} gb_sample_reader;

/* For training. Gives the encoding, which has its task and may be an earlier model's, the files'
 * columns and a feature for each that is new. Reading adds classes. */
gb_status gb_sample_reader_learn(gb_sample_reader *reader, const gb_row_files *files,
                                 gb_column_choices choices, gb_encoding *encoding, gb_error *err);

/* Only to an unfinished encoding, as for a part of the rows of training, does reading add classes.
 */
gb_status gb_sample_reader_open(gb_sample_reader *reader, const gb_row_files *files,
                                gb_encoding *encoding, bool needs_label, gb_error *err);
/* For rows that are to be predicted, and are in no file. */
gb_status gb_sample_reader_open_rows(gb_sample_reader *reader, gb_row_source rows,
                                     gb_encoding *encoding, gb_error *err);
/* For a part of a table of training. */
gb_status gb_sample_reader_open_part(gb_sample_reader *reader, gb_row_source part,
                                     gb_encoding *encoding, gb_error *err);
void gb_sample_reader_close(gb_sample_reader *reader);

/* `sample` lasts until the next call, and is NULL at the end. Where labels are needed, it passes
 * over bad rows and those of weight 0; elsewhere a bad row comes with the weight 0. */
gb_status gb_sample_reader_next(gb_sample_reader *reader, const gb_sample **sample, gb_error *err);
/* The name of a category in the last sample: that in this one of a feature's cells. */
gb_view gb_sample_reader_category(gb_sample_reader *reader, size_t feature, size_t item);

/* Adds the classes that another reader has met in a part of the rows. */
gb_status gb_sample_reader_add_classes(gb_sample_reader *reader, const gb_classes *classes,
                                       gb_error *err);
