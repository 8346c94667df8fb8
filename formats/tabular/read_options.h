/* What the user said about how to read rows. `train`, `eval` and `predict` have the same flags. */
#pragma once

#include "common/system/options.h"
#include "formats/tabular/datum.h"
#include "protocol/message.h"

/* The flags' own texts, which their checks have passed. All zeros means: tell by the content. */
typedef struct {
    const char *format, *encoding, *separator, *decimal, *header;
    gb_strings missing; /* more words for a missing cell */
    uint64_t max_bad_rows;
} gb_read_options;

enum { GB_LONGEST_SEPARATOR = 8 };

typedef enum { GB_HEADER_GUESS, GB_HEADER_PRESENT, GB_HEADER_ABSENT } gb_header_choice;

gb_header_choice gb_read_header(const gb_read_options *options);
/* '.', ',' or 0. */
char gb_read_decimal(const gb_read_options *options);
/* NULL if none was given. " " stands for any run of spaces and tabs. */
const char *gb_read_separator(const gb_read_options *options);

/* Whether --missing names the cell, in any letter case or as the same number. */
bool gb_read_is_missing(const gb_read_options *options, gb_datum cell);

gb_status gb_read_check_separator(const char *text, gb_error *err);
gb_status gb_read_check_decimal(const char *text, gb_error *err);
gb_status gb_read_check_header(const char *text, gb_error *err);

/* As the field "reading" of `map`, for a job's settings. What is read lasts as long as the map. */
void gb_read_options_write(const gb_read_options *options, gb_node map);
gb_status gb_read_options_read(gb_node map, gb_read_options *options, gb_error *err);
