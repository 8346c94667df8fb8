/* What the rows of training hold, and the encoding that follows from it. Parts of the input can be
 * surveyed on their own. Merging them in order gives the same wherever the input was cut, unless a
 * column has more than GB_COUNTED_CATEGORIES. */
#pragma once

#include "trainers/mlp/reader.h"

typedef struct gb_survey gb_survey;

/* The reader has an unfinished encoding, and outlives the survey. */
gb_survey *gb_survey_new(gb_sample_reader *reader);
void gb_survey_destroy(gb_survey **surveyp);

/* Takes in the reader's last sample. */
void gb_survey_add(gb_survey *survey);

/* As fields of `map`. A message can't hold all of a wide table, so there are several slices, the
 * first with the reader's classes. Merging adds one to the survey and its encoding, and needs no
 * row to have been read. */
size_t gb_survey_slices(const gb_survey *survey);
void gb_survey_write(const gb_survey *survey, size_t slice, gb_node map);
gb_status gb_survey_merge(gb_survey *survey, gb_node map, gb_error *err);

typedef struct {
    bool bounded_outputs; /* targets are scaled to lie between 0 and 1 */
    const char *positive; /* the one of two classes that must come second, or NULL */
} gb_survey_rules;

/* Finishes the reader's encoding, and keeps all that an earlier model has put there. A column that
 * only tells rows apart takes no input, and gets the role of an ignored one. */
gb_status gb_survey_conclude(gb_survey *survey, gb_survey_rules rules, gb_error *err);

/* Whether the feature is a number that never changed. */
bool gb_survey_is_constant(const gb_survey *survey, size_t feature);
