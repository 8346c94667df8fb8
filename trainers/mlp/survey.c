#include "trainers/mlp/survey.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* All of a column's categories get an input if they are few, and else only the frequent ones. */
enum { FEW_CATEGORIES = 64, FREQUENT = 10, MOST_CATEGORIES = 1000, CATEGORY_BUDGET = 4096 };

/* The sums are of distances from the first value, or a timestamp would lose its variance. */
typedef struct {
    uint64_t count;
    double first, sum, squares, least, most;
    bool skips; /* a value was not the one before plus 1 */
} spread;

struct gb_survey {
    gb_sample_reader *reader;
    uint64_t rows;
    bool extends; /* the encoding is an earlier model's */
    spread label, *spreads;
    bool fractional_label;
    gb_counter *counters;
    uint64_t *byte_sums, *byte_squares; /* several times faster than spreads */
};

gb_survey *gb_survey_new(gb_sample_reader *reader)
{
    const size_t count = reader->encoding->feature_count;
    gb_survey *survey = gb_alloc(1, sizeof *survey);
    *survey = (gb_survey){reader, .extends = reader->encoding->inputs > 0,
                          .spreads = gb_alloc(count, sizeof(spread)),
                          .counters = gb_alloc(count, sizeof(gb_counter)),
                          .byte_sums = gb_alloc(2 * count, sizeof(uint64_t))};
    survey->byte_squares = survey->byte_sums + count;
    return survey;
}

void gb_survey_destroy(gb_survey **surveyp)
{
    gb_survey *survey = *surveyp;
    if (!survey)
        return;
    for (size_t i = 0; i < survey->reader->layout.features; i++)
        gb_counter_clear(&survey->counters[i]);
    free(survey->spreads);
    free(survey->counters);
    free(survey->byte_sums);
    gb_free(surveyp);
}

static void add_number(spread *seen, double value)
{
    if (isnan(value))
        return;
    if (seen->count == 0)
        seen->first = seen->least = seen->most = value;
    const double distance = value - seen->first;
    seen->skips |= distance != (double)seen->count++;
    seen->sum += distance;
    seen->squares += distance * distance;
    seen->least = GB_MIN(seen->least, value);
    seen->most = GB_MAX(seen->most, value);
}

static void add_bytes(const uint8_t *restrict bytes, size_t count, uint64_t *restrict sums,
                      uint64_t *restrict squares)
{
    for (size_t i = 0; i < count; i++) {
        sums[i] += bytes[i];
        squares[i] += (uint16_t)(bytes[i] * bytes[i]);
    }
}

void gb_survey_add(gb_survey *survey)
{
    const gb_sample_reader *reader = survey->reader;
    const gb_sample *sample = reader->sample;
    survey->rows++;
    add_number(&survey->label, sample->label);
    survey->fractional_label |= sample->label != floor(sample->label);
    if (reader->layout.has_bytes) {
        add_bytes((const uint8_t *)sample->cells, reader->layout.features, survey->byte_sums,
                  survey->byte_squares);
        return;
    }
    for (size_t i = 0; i < reader->layout.features; i++) {
        const gb_feature *feature = &reader->encoding->features[i];
        if (!feature->categorical)
            add_number(&survey->spreads[i], sample->cells[i].number);
        else if (!gb_counter_count(&survey->counters[i], sample->cells[i].category))
            gb_counter_add(&survey->counters[i], gb_row_category(reader->csv, feature->column));
    }
}

static double variance(const spread *seen)
{
    const double count = (double)GB_MAX(seen->count, 1);
    return fmax(seen->squares / count - pow(seen->sum / count, 2), 0);
}

static gb_feature_scaling scaling_of(const spread *seen, bool to_unit_range)
{
    const double mean = seen->first + seen->sum / (double)GB_MAX(seen->count, 1);
    const double scale = to_unit_range ? seen->most - seen->least : sqrt(variance(seen));
    return (gb_feature_scaling){to_unit_range ? seen->least : mean, scale > 0 ? scale : 1};
}

bool gb_survey_is_constant(const gb_survey *survey, size_t feature)
{
    return !survey->reader->encoding->features[feature].categorical &&
           variance(&survey->spreads[feature]) == 0;
}

/* Scaled on its own, a pixel that is nearly always dark would drown the others when it isn't. */
static void scale_pixels(const gb_survey *survey, bool to_unit_range)
{
    const gb_encoding *encoding = survey->reader->encoding;
    spread all = survey->spreads[0];
    double variances = 0;
    for (size_t i = 0; i < encoding->feature_count; i++) {
        all.least = fmin(all.least, survey->spreads[i].least);
        all.most = fmax(all.most, survey->spreads[i].most);
        variances += variance(&survey->spreads[i]);
    }
    for (size_t i = 0; i < encoding->feature_count; i++) {
        if (to_unit_range)
            encoding->features[i].scaling = scaling_of(&all, true);
        else if (variances > 0)
            encoding->features[i].scaling.scale = sqrt(variances / (double)encoding->feature_count);
    }
}

/* In a file that is sorted by label, a row's number gives the label away. */
static bool numbers_the_rows(const spread *seen, const char *name, gb_strings vouched)
{
    static const char *const endings[] = {"id", "index", "idx", "row", "number", "no"};
    for (size_t i = 0; i < vouched.count; i++)
        if (strcasestr(vouched.items[i], name))
            return false;
    const size_t size = strlen(name);
    for (size_t i = 0; i < GB_COUNT(endings) && !seen->skips && seen->count > FREQUENT; i++)
        if (size >= strlen(endings[i]) && !strcasecmp(name + size - strlen(endings[i]), endings[i]))
            return true;
    return false;
}

static void conclude_feature(gb_survey *survey, size_t index, gb_survey_rules rules,
                             size_t most_categories)
{
    gb_encoding *encoding = survey->reader->encoding;
    gb_feature *feature = &encoding->features[index];
    gb_column *column = survey->reader->csv ? &encoding->columns.items[feature->column] : NULL;
    const spread *seen = &survey->spreads[index];
    if (feature->categorical) {
        const gb_counter *counter = &survey->counters[index];
        const bool few = counter->used <= GB_MIN(GB_MAX(survey->rows / 2, 3), FEW_CATEGORIES);
        gb_counter_choose(counter, few ? 1 : FREQUENT, gb_feature_width(feature) + most_categories,
                          &feature->categories);
    } else if (feature->scaling.scale == 0) {
        feature->scaling =
            scaling_of(seen, rules.bounded_outputs && encoding->task == GB_AUTOENCODE);
        feature->categorical = column && numbers_the_rows(seen, column->name, rules.numeric);
    }
    feature->marks_missing |= !feature->categorical && seen->count < survey->rows;
    if (column && !gb_feature_width(feature))
        column->role = GB_COLUMN_IGNORED;
}

static gb_status conclude_label(const gb_survey *survey, gb_survey_rules rules, gb_error *err)
{
    gb_encoding *encoding = survey->reader->encoding;
    const uint32_t classes = gb_classes_count(encoding->classes);
    if (encoding->task == GB_TASK_UNDECIDED)
        encoding->task = classes <= 2 || (!survey->fractional_label && classes <= survey->rows / 2)
                             ? GB_CLASSIFY
                             : GB_REGRESS;
    if (survey->extends || encoding->task == GB_AUTOENCODE)
        return GB_OK;
    if (encoding->task == GB_REGRESS) {
        encoding->target = scaling_of(&survey->label, rules.bounded_outputs);
        return GB_OK;
    }
    if (classes < 2)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "every row has the label '%.60s', so there is nothing to tell apart",
                       gb_classes_name(encoding->classes, 0));
    GB_AUTO(gb_free) uint32_t *new_ids = gb_alloc(classes, sizeof *new_ids);
    gb_classes_sort(encoding->classes, new_ids);
    return GB_OK;
}

gb_status gb_survey_conclude(gb_survey *survey, gb_survey_rules rules, gb_error *err)
{
    const gb_sample_reader *reader = survey->reader;
    gb_encoding *encoding = reader->encoding;
    GB_TRY(conclude_label(survey, rules, err));
    size_t categorical = 0;
    for (size_t i = 0; i < encoding->feature_count; i++) {
        categorical += encoding->features[i].categorical;
        if (reader->layout.has_bytes)
            survey->spreads[i] =
                (spread){survey->rows, .sum = (double)survey->byte_sums[i],
                         .squares = (double)survey->byte_squares[i], .most = UINT8_MAX};
    }
    const size_t share = CATEGORY_BUDGET / GB_MAX(categorical, 1);
    for (size_t i = 0; i < encoding->feature_count; i++)
        conclude_feature(survey, i, rules, GB_MIN(GB_MAX(share, FEW_CATEGORIES), MOST_CATEGORIES));
    if (!survey->extends && (reader->layout.has_bytes || reader->values.rank > 2))
        scale_pixels(survey, rules.bounded_outputs && encoding->task == GB_AUTOENCODE);
    gb_encoding_finish(encoding);
    if (encoding->inputs == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "no column to learn from: all hold ids or free text");
    return GB_OK;
}
