#include "trainers/mlp/survey.h"

#include "protocol/reader.h"

#include <math.h>
#include <stdlib.h>

/* All of a column's categories get an input if they are few, and else only the frequent ones. */
enum { FEW_CATEGORIES = 64, FREQUENT = 10, MOST_CATEGORIES = 1000, CATEGORY_BUDGET = 4096 };

struct gb_survey {
    gb_sample_reader *reader;
    size_t features;
    uint64_t rows;
    bool extends; /* the encoding is an earlier model's */
    gb_histogram label;
    bool fractional_label;
    /* By feature. */
    gb_histogram *numbers;
    gb_categories *categories;
    uint64_t *byte_sums, *byte_squares; /* several times faster than histograms */
};

gb_survey *gb_survey_new(gb_sample_reader *reader)
{
    const size_t count = reader->encoding->feature_count;
    gb_survey *survey = gb_alloc(1, sizeof *survey);
    *survey = (gb_survey){reader,
                          count,
                          .extends = reader->encoding->inputs > 0,
                          .numbers = gb_alloc(count, sizeof(gb_histogram)),
                          .categories = gb_alloc(count, sizeof(gb_categories)),
                          .byte_sums = gb_alloc(2 * count, sizeof(uint64_t))};
    survey->byte_squares = survey->byte_sums + count;
    return survey;
}

void gb_survey_destroy(gb_survey **surveyp)
{
    gb_survey *survey = *surveyp;
    if (!survey)
        return;
    for (size_t i = 0; i < survey->features; i++) {
        gb_histogram_clear(&survey->numbers[i]);
        gb_categories_clear(&survey->categories[i]);
    }
    gb_histogram_clear(&survey->label);
    free(survey->numbers);
    free(survey->categories);
    free(survey->byte_sums);
    gb_free(surveyp);
}

static void add_bytes(const uint8_t *restrict bytes, size_t count, uint64_t *restrict sums,
                      uint64_t *restrict squares)
{
    for (size_t i = 0; i < count; i++) {
        sums[i] += bytes[i];
        squares[i] += (uint16_t)(bytes[i] * bytes[i]);
    }
}

static void add_category(gb_survey *survey, size_t feature, size_t item, uint64_t key)
{
    gb_categories *counted = &survey->categories[feature];
    gb_category *known = gb_categories_get(counted, key);
    if (known)
        known->count++;
    else
        gb_categories_count_new(counted, key,
                                gb_sample_reader_category(survey->reader, feature, item), 1);
}

void gb_survey_add(gb_survey *survey)
{
    const gb_sample_reader *reader = survey->reader;
    const gb_sample *sample = reader->sample;
    const gb_sample_cell *cells = sample->cells;
    survey->rows++;
    gb_histogram_add(&survey->label, sample->label, 1);
    survey->fractional_label |= sample->label != floor(sample->label);
    if (reader->layout.has_bytes) {
        add_bytes((const uint8_t *)cells, survey->features, survey->byte_sums,
                  survey->byte_squares);
        return;
    }
    for (size_t i = 0; i < survey->features; cells += reader->encoding->features[i++].cells) {
        const gb_feature *feature = &reader->encoding->features[i];
        if (!feature->categorical && !isnan(cells->number))
            gb_histogram_add(&survey->numbers[i], cells->number, 1);
        for (size_t item = 0; feature->categorical && item < feature->cells && cells[item].category;
             item++)
            add_category(survey, i, item, cells[item].category);
    }
}

/* The slice after the one that starts at this feature starts at the result. */
static size_t slice_end(const gb_survey *survey, size_t first)
{
    enum { SLICE_NUMBERS = 2048, NUMBERS_A_CATEGORY = 128 };
    for (size_t used = 0; first < survey->features && used < SLICE_NUMBERS; first++)
        used += survey->reader->encoding->features[first].categorical ? NUMBERS_A_CATEGORY : 1;
    return first;
}

size_t gb_survey_slices(const gb_survey *survey)
{
    size_t slices = 1;
    for (size_t at = 0; (at = slice_end(survey, at)) < survey->features;)
        slices++;
    return slices;
}

void gb_survey_write(const gb_survey *survey, size_t slice, gb_node map)
{
    const gb_encoding *encoding = survey->reader->encoding;
    size_t first = 0;
    for (size_t i = 0; i < slice; i++)
        first = slice_end(survey, first);
    gb_put_u64(map, "first", first);
    const gb_node features = gb_put_list(map, "features");
    for (size_t i = first, end = slice_end(survey, first); i < end; i++) {
        if (encoding->features[i].categorical)
            gb_categories_write_counts(&survey->categories[i], gb_put_map(features, NULL));
        else
            gb_histogram_write(&survey->numbers[i], gb_put_map(features, NULL));
    }
    if (first > 0)
        return;
    gb_put_u64(map, "rows", survey->rows);
    gb_classes_write(encoding->classes, map);
    gb_histogram_write(&survey->label, gb_put_map(map, "label"));
    gb_put_bool(map, "fractional_label", survey->fractional_label);
}

static gb_status merge_labels(gb_survey *survey, gb_node map, gb_error *err)
{
    GB_AUTO(gb_classes_destroy) gb_classes *classes = NULL;
    GB_TRY(gb_classes_read(map, &classes, err));
    GB_TRY(gb_sample_reader_add_classes(survey->reader, classes, err));
    gb_reader in = gb_read(map, err);
    survey->rows += gb_need_u64(&in, "rows", 0, INT64_MAX);
    survey->fractional_label |= gb_need_bool(&in, "fractional_label");
    GB_TRY(in.status);
    return gb_histogram_merge(&survey->label, gb_field(map, "label"), err);
}

gb_status gb_survey_merge(gb_survey *survey, gb_node map, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const size_t first = gb_need_u64(&in, "first", 0, survey->features);
    const gb_node features = gb_need_list(&in, "features");
    GB_TRY(in.status);
    if (gb_length(features) != slice_end(survey, first) - first)
        return gb_fail(err, GB_MALFORMED, "a part's survey does not fit the job's features");
    for (size_t i = first; i < first + gb_length(features); i++)
        GB_TRY(survey->reader->encoding->features[i].categorical
                   ? gb_categories_merge_counts(&survey->categories[i],
                                                gb_item(features, i - first), err)
                   : gb_histogram_merge(&survey->numbers[i], gb_item(features, i - first), err));
    return first == 0 ? merge_labels(survey, map, err) : GB_OK;
}

static gb_summary summary_of(const gb_survey *survey, size_t feature)
{
    if (!survey->reader->layout.has_bytes)
        return gb_summarise(&survey->numbers[feature]);
    const double mean = (double)survey->byte_sums[feature] / (double)survey->rows;
    const double square = (double)survey->byte_squares[feature] / (double)survey->rows;
    return (gb_summary){survey->rows, 0, UINT8_MAX, mean, sqrt(fmax(square - mean * mean, 0))};
}

static gb_scaler plain_scaler(gb_summary seen, bool to_unit_range)
{
    const double scale = to_unit_range ? seen.most - seen.least : seen.deviation;
    return (gb_scaler){to_unit_range ? seen.least : seen.mean, scale > 0 ? scale : 1};
}

bool gb_survey_is_constant(const gb_survey *survey, size_t feature)
{
    return !survey->reader->encoding->features[feature].categorical &&
           summary_of(survey, feature).deviation == 0;
}

static bool has_pixels(const gb_survey *survey)
{
    return survey->reader->layout.has_bytes || survey->reader->values.rank > 2;
}

/* Scaled on its own, a pixel that is nearly always dark would drown the others when it isn't. */
static void scale_pixels(const gb_survey *survey, bool to_unit_range)
{
    const gb_encoding *encoding = survey->reader->encoding;
    gb_summary all = summary_of(survey, 0);
    double variances = 0;
    for (size_t i = 0; i < survey->features; i++) {
        const gb_summary own = summary_of(survey, i);
        all.least = fmin(all.least, own.least);
        all.most = fmax(all.most, own.most);
        variances += own.deviation * own.deviation;
    }
    for (size_t i = 0; i < survey->features; i++) {
        if (to_unit_range)
            encoding->features[i].scaling = plain_scaler(all, true);
        else if (variances > 0)
            encoding->features[i].scaling.scale = sqrt(variances / (double)survey->features);
    }
}

static void conclude_number(const gb_survey *survey, size_t index, bool to_unit_range)
{
    const gb_encoding *encoding = survey->reader->encoding;
    gb_feature *feature = &encoding->features[index];
    const gb_summary seen = summary_of(survey, index);
    if (feature->scaling.scale == 0)
        feature->scaling =
            to_unit_range || has_pixels(survey)
                ? plain_scaler(seen, to_unit_range)
                : gb_scaler_fit(&survey->numbers[index],
                                (gb_scaler_rules){.linear = encoding->task == GB_AUTOENCODE});
    feature->marks_missing |= seen.count < survey->rows || feature->scaling.has_sentinel;
}

static void note_variants(const gb_survey *survey, gb_variants variants, size_t column)
{
    const gb_sample_reader *reader = survey->reader;
    if (!variants.first)
        return;
    GB_AUTO(gb_free)
    char *advice = gb_variants_advice(variants, reader->encoding->columns.items[column].name);
    gb_row_note(reader->table.reader, "%s", advice);
}

static void conclude_categories(const gb_survey *survey, size_t index, size_t most_new)
{
    gb_encoding *encoding = survey->reader->encoding;
    gb_feature *feature = &encoding->features[index];
    gb_column *column = &encoding->columns.items[feature->column];
    gb_categories *counted = &survey->categories[index];
    const size_t count = counted->in_order.count, most = gb_feature_width(feature) + most_new;
    const uint64_t least =
        count <= GB_MIN(GB_MAX(survey->rows / 2, 3), FEW_CATEGORIES) ? 1 : FREQUENT;
    gb_categories_rank(counted, SIZE_MAX);
    for (size_t place = 0; place < count && gb_feature_width(feature) < most &&
                           gb_categories_at(counted, place)->count >= least;
         place++)
        gb_categories_add(&feature->categories, gb_categories_at(counted, place)->name);
    if (gb_feature_width(feature))
        note_variants(survey, gb_spelling_learn(&column->spelling, counted), feature->column);
    else if (!column->has_placeholders)
        column->role = GB_COLUMN_IGNORED;
}

static gb_status order_classes(const gb_survey *survey, const char *positive, gb_error *err)
{
    const gb_encoding *encoding = survey->reader->encoding;
    const gb_match match = gb_label_match(&encoding->columns);
    const uint32_t classes = gb_classes_count(encoding->classes);
    if (classes < 2)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "every row has the label '%.60s', so there is nothing to tell apart",
                       gb_classes_name(encoding->classes, 0));
    GB_AUTO(gb_free) uint32_t *new_ids = gb_alloc(classes, sizeof *new_ids);
    if (!survey->extends)
        gb_classes_sort(encoding->classes, new_ids);
    if (match == GB_MATCH_KNOWN)
        note_variants(survey, gb_classes_variants(encoding->classes), encoding->columns.label);
    uint32_t id = 1;
    if (positive)
        GB_TRY(gb_classes_positive(encoding->classes, positive, match, &id, err));
    if (id != 1 && survey->extends)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--init-from keeps the model's positive class, '%.60s'",
                       gb_classes_name(encoding->classes, 1));
    if (id != 1)
        gb_classes_swap(encoding->classes);
    return GB_OK;
}

static gb_status conclude_label(const gb_survey *survey, gb_survey_rules rules, gb_error *err)
{
    gb_encoding *encoding = survey->reader->encoding;
    const uint32_t classes = gb_classes_count(encoding->classes);
    if (encoding->task == GB_TASK_UNDECIDED)
        encoding->task = classes <= 2 || (!survey->fractional_label && classes <= survey->rows / 2)
                             ? GB_CLASSIFY
                             : GB_REGRESS;
    if (encoding->task == GB_CLASSIFY)
        return order_classes(survey, rules.positive, err);
    if (rules.positive)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--positive names a class, but the task is to %s",
                       gb_task_names[encoding->task]);
    if (encoding->task == GB_REGRESS && !survey->extends)
        encoding->target = plain_scaler(gb_summarise(&survey->label), rules.bounded_outputs);
    return GB_OK;
}

gb_status gb_survey_conclude(gb_survey *survey, gb_survey_rules rules, gb_error *err)
{
    gb_encoding *encoding = survey->reader->encoding;
    if (survey->rows == 0)
        return gb_fail(err, GB_MALFORMED, "no row is left to learn from: all are bad or weigh 0");
    GB_TRY(conclude_label(survey, rules, err));
    size_t categorical = 0;
    for (size_t i = 0; i < survey->features; i++)
        categorical += encoding->features[i].categorical;
    const size_t share = CATEGORY_BUDGET / GB_MAX(categorical, 1);
    const bool to_unit_range = rules.bounded_outputs && encoding->task == GB_AUTOENCODE;
    for (size_t i = 0; i < survey->features; i++) {
        if (encoding->features[i].categorical)
            conclude_categories(survey, i, GB_MIN(GB_MAX(share, FEW_CATEGORIES), MOST_CATEGORIES));
        else
            conclude_number(survey, i, to_unit_range);
    }
    if (!survey->extends && has_pixels(survey))
        scale_pixels(survey, to_unit_range);
    encoding->is_unfinished = false;
    gb_encoding_finish(encoding);
    if (encoding->inputs == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "no column to learn from: all hold ids or free text");
    return GB_OK;
}
