/* The first records of delimited text, from which its layout is told. */
#pragma once

#include "formats/tabular/cell.h"
#include "formats/tabular/dialect.h"

/* About the first megabyte of a file. It lasts until the input is next peeked at. */
typedef struct {
    gb_view text;
    size_t limit; /* no record that starts here or later is read */
    bool whole_file;
} gb_window;

gb_status gb_window_peek(gb_input *input, gb_window *window, gb_error *err);

/* A place between records. */
typedef struct {
    size_t bytes, lines;
} gb_text_place;

/* Reads the next record that holds anything, and gives its text. A fault ends the window, for the
 * reader to report. */
bool gb_window_next(const gb_window *window, const gb_dialect *dialect, gb_text_place *at,
                    gb_record *record, gb_view *text);

typedef struct {
    gb_record record;
    gb_view text;
    gb_text_place start, end;
    unsigned char *kinds; /* a gb_cell_kind for each cell */
    size_t numbers, texts;
    uint64_t words; /* a hash of its cells in any order, or 0 if one is a number */
} gb_head_row;

typedef struct {
    gb_head_row *rows;
    size_t count;
    size_t width, rows_of_width; /* the most usual number of cells */
} gb_head;

/* The rows point into the window. */
gb_head gb_head_take(const gb_window *window, const gb_dialect *dialect);
void gb_head_release(gb_head *head);

/* A cell that the row lacks is empty. */
gb_view gb_head_cell(const gb_head_row *row, size_t column);
gb_cell_kind gb_head_kind(const gb_head_row *row, size_t column);
/* NAN if the cell is no number. */
double gb_head_number(const gb_head_row *row, size_t column);

bool gb_head_rows_equal(const gb_head_row *a, const gb_head_row *b);
