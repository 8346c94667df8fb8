/* Works out from the start of a file how it holds its table or list. */
#pragma once

#include "formats/tabular/csv_names.h"
#include "formats/tabular/head.h"

/* With the file's columns and notation, it is all that reading needs. */
typedef struct {
    gb_dialect dialect;
    gb_text_place top; /* before the first row */
    gb_csv_names names;
    bool *numeric;      /* by column */
    bool has_long_rows; /* some row has several lines, or one that ends in CR alone */
    gb_head head;       /* of a list, until its first row is read */
} gb_csv_survey;

/* Only peeks. Sets what a format's `open` must. */
gb_status gb_csv_survey_take(gb_row_file *file, gb_csv_survey *survey, gb_error *err);
void gb_csv_survey_release(gb_csv_survey *survey);

/* Whether a table's line that starts with # is a comment, and not a row such as "# 1 pick,2.5". */
bool gb_csv_is_comment(const gb_csv_survey *survey, size_t width, const gb_record *record,
                       gb_view text);
