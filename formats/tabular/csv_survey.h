/* Works out from the start of a file how it holds its table. */
#pragma once

#include "formats/tabular/record.h"
#include "formats/tabular/row_format.h"

typedef struct {
    char separator;
    gb_notation notation;
    bool has_header, has_rows;
    bool has_empty_rows;                 /* right at the top; `has_rows` does not count them */
    size_t skipped_bytes, skipped_lines; /* before the first row */
    size_t width;
    gb_profile *columns;      /* with names that differ */
    uint64_t name_sizes[256]; /* by first letter, a bit for each length that a name has */
} gb_csv_survey;

/* Only peeks. `known`, which may be NULL, helps to recognise the header. */
gb_status gb_csv_survey_take(gb_input *input, const gb_read_options *options,
                             const gb_columns *known, gb_csv_survey *survey, gb_error *err);
void gb_csv_survey_clear(gb_csv_survey *survey);

/* Gives the first `width` columns their names from `header`, or their numbers if it is NULL. */
void gb_csv_survey_name(gb_csv_survey *survey, const gb_record *header);

/* Whether the record holds the names of the header again, in any order. */
bool gb_csv_survey_is_header(const gb_csv_survey *survey, const gb_record *record);
