/* A format of rows, as an entry of registry.c. It reads one file, or one part of it; row_reader.h
 * makes one table of many. */
#pragma once

#include "formats/tabular/example.h"
#include "formats/tabular/head.h"
#include "formats/tabular/profile.h"
#include "formats/tabular/read_options.h"
#include "formats/tabular/schema.h"

/* It lasts until the next row. */
typedef struct {
    bool ended; /* there is no row, and will be no more */

    /* A table has either `cells` or `data`. Cells are UTF-8 without quotes or padding, don't end in
     * NUL, and are padded like any view. */
    const gb_view *cells;
    const gb_datum *data;
    size_t count;

    /* A sparse format has these. `example.label` is left to the caller. */
    gb_example example;
    double label;  /* NAN if the row has none */
    double weight; /* 1 unless the row has one */
} gb_row;

/* Some bytes of a file. Of a text format, a part holds the lines that start in them, and of Parquet
 * the row groups that do. All zeros is the whole file. */
typedef struct {
    uint64_t offset, size;
    gb_node layout; /* what the format's `layout` wrote for this file */
    /* For messages. If it is 0, the reader counts them, unless `own_lines` is set. */
    uint64_t lines_before;
    bool own_lines;
} gb_row_part;

typedef struct {
    /* The reader sets these before `open`. */
    const char *path;
    gb_input *input; /* peeked at only; in a part of a text, it gives just the part's lines */
    gb_input_watcher watcher;
    const gb_read_options *options;
    gb_row_part part;
    const gb_columns *known; /* optional: the columns that a model or an earlier file has */
    gb_sources all; /* if it decides the columns: the input's files, where they are known */
    bool is_later;  /* an earlier file or a model has settled the roles, so its profiles matter
                       little */
    bool keeps_empty_rows; /* predictions are matched to rows by their order */
    bool is_list;          /* of edges or the like, whose rows may differ in length */
    bool (*usual_names)(const gb_view *cells, size_t count); /* optional: knows a list's header */
    void (*note)(void *context, const char *text);           /* optional */
    void *context;

    /* The format sets these. A sparse one needs only `state` and `line`. */
    void *state;
    gb_profile *columns; /* with names that differ; the reader frees both */
    size_t width;
    bool has_header; /* the columns have names, and not just numbers */
    bool is_empty;   /* it has no rows, so its columns don't count */
    gb_notation notation;
    uint64_t line; /* of the last row, from 1 in this part; or its number in a binary format */
    bool renamed;  /* `next` has changed `columns` or `width`, from the row that it gives on */

    char manner[96];         /* optional, for the user: "commas, a header" */
    const char *separator;   /* optional, for the user: "commas" */
    const gb_head_row *head; /* optional: a list's first rows, until `next` */
    size_t head_count;
    bool is_bipartite;         /* a list says that its two columns number different things */
    const char *header_advice; /* optional: ends errors that a header, taken for a row, explains */

    /* For gb_row_file_fail. */
    uint64_t rows; /* before the last */
    bool counts_rows, bad_row;
} gb_row_file;

typedef enum {
    GB_FIT_NONE,
    GB_FIT_POSSIBLE, /* a table would fit too, as with one number a line; a model may settle it */
    GB_FIT_SURE,     /* also for a near miss, whose fault `next` will then name */
} gb_fit;

typedef struct {
    const char *name;  /* for --format */
    const char *title; /* "LIBSVM" */
    bool sparse;       /* its rows are examples, and not cells */
    bool binary;       /* errors count rows and not lines, and it finds its parts itself */

    /* `head` is the first 64 KiB or more, so it may end inside a line. */
    gb_fit (*recognise)(gb_view head);
    /* Names the columns, and profiles them on a sample. `close` follows even if it fails. */
    gb_status (*open)(gb_row_file *file, gb_error *err);
    /* Optional. Comes before the first row, with a role for each of the file's columns. The cells
     * of ignored ones may be left missing. */
    gb_status (*use)(gb_row_file *file, const gb_column_role *roles, gb_error *err);
    /* `row` comes as zeros, with the weight 1. A table's has a cell for each of the file's columns.
     * After gb_row_file_fail, the next call must go on with the row after the bad one. */
    gb_status (*next)(gb_row_file *file, gb_row *row, gb_error *err);
    void (*close)(gb_row_file *file);
    /* Optional. Notes what `open` settled and a part can't see, in a map that comes back as
     * `part.layout`. False if the file can't be read in parts. */
    bool (*layout)(const gb_row_file *file, gb_node map);
} gb_row_format;

#define GB_NO_COLUMN SIZE_MAX

void gb_row_file_forget_columns(gb_row_file *file);

/* Fails for a fault in the last row, which --max-bad-rows may skip. The sentence comes after "FILE,
 * line L, column C (NAME): ". `place` counts from 0, and may be GB_NO_COLUMN. In a sparse format it
 * is a byte of the line. */
gb_status gb_row_file_fail(gb_row_file *file, size_t place, gb_error *err, const char *format, ...)
    GB_PRINTF(4);

/* Tells the user of a guess about a line, which counts as `file->line` does. */
void gb_row_file_note(const gb_row_file *file, uint64_t line, const char *sentence);
