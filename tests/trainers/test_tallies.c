/* What is gathered over rows must not depend on where the input was cut. */
#include "tests/support/unit.h"

#include "common/system/json.h"
#include "protocol/reader.h"
#include "trainers/click/tally.h"
#include "trainers/mlp/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { ROWS = 3000 };

static double uniform(gb_random *random)
{
    return (double)(gb_random_next(random) >> 11) * 0x1p-53;
}

/* Later rows start with the other class, and spell it in another way. */
static void print_table_row(FILE *file, size_t row)
{
    static const char *const cities[] = {"Oslo", "Lima", "Bern"};
    gb_random random = gb_random_stream(1, row);
    const double plain = uniform(&random) - 0.5, tail = exp(12 * uniform(&random));
    const double time = 1.7e9 + 100 * uniform(&random);
    fprintf(file, "%.6f,%.3f,%.2f,%s,%s\n", row == 2000 ? 9e4 : plain, tail, row % 9 ? time : -999,
            cities[row * row % 7 % 3],
            row % 2          ? "ham"
            : row < ROWS / 2 ? "Spam"
                             : "spam");
}

/* More keys than have histograms, and a dense one beyond those. */
static void print_sparse_row(FILE *file, size_t row)
{
    gb_random random = gb_random_stream(2, row);
    fprintf(file, "%zu 1:%.4f 900000:%.3f", row % 2, exp(12 * uniform(&random)),
            5 + 0.01 * (double)row);
    for (size_t i = 0; i < 4; i++)
        fprintf(file, " %zu:%.4f", 2 + 2000 * i + row % 2000, 0.01 + uniform(&random));
    fputc('\n', file);
}

static void remove_part(char **path)
{
    unlink(*path);
    free(*path);
}

static char *write_part(bool sparse, size_t first, size_t end)
{
    char *path = gb_format("%s/gradbus-tally-XXXXXX", P_tmpdir);
    FILE *file = fdopen(mkstemp(path), "w");
    assert_non_null(file);
    fputs(sparse ? "" : "plain,tail,time,city,label\n", file);
    for (size_t row = first; row < end; row++)
        (sparse ? print_sparse_row : print_table_row)(file, row);
    assert_int_equal(fclose(file), 0);
    return path;
}

static void tally_part(gb_node settings, const char *path, gb_node result)
{
    gb_error err;
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_AUTO(gb_click_tally_clear) gb_click_tally tally = {0};
    assert_ok(gb_click_schema_read(settings, &schema, &err));
    assert_ok(gb_click_log_open((gb_row_source){&path, 1, .needs_label = true}, NULL, &schema, &log,
                                &err));
    gb_click_tally_begin(&tally, log);
    for (gb_example example;;) {
        assert_ok(gb_click_log_next(log, &example, &err));
        if (!example.keys)
            break;
        assert_ok(gb_click_tally_add(&tally, &example, &err));
    }
    gb_click_tally_write(&tally, &schema, result);
}

static char *click_outcome(bool sparse, const size_t *cuts)
{
    gb_error err;
    GB_AUTO(remove_part) char *whole = write_part(sparse, 0, ROWS);
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    const gb_row_source source = {(const char *[]){whole}, 1, .needs_label = true};
    assert_ok(gb_click_log_open(source, NULL, &schema, &log, &err));
    GB_AUTO_MSG *settings = gb_msg_new(), *outcome = gb_msg_new();
    gb_click_schema_write(&schema, gb_root(settings));
    GB_AUTO(gb_click_tally_clear) gb_click_tally tally = {0};
    for (; *cuts < ROWS; cuts++) {
        GB_AUTO(remove_part) char *path = write_part(sparse, cuts[0], cuts[1]);
        GB_AUTO_MSG *result = gb_msg_new();
        bool swapped = false;
        tally_part(gb_root(settings), path, gb_root(result));
        assert_ok(gb_click_tally_merge(&tally, &schema, gb_root(result), &swapped, &err));
        assert_int_equal(swapped, cuts[0] % 2);
    }
    assert_int_equal(tally.rows[0], ROWS / 2);
    GB_AUTO(gb_scaling_clear) gb_scaling scaling = {0};
    assert_ok(gb_value_tally_set_scales(&tally.values, &(gb_key_set){0}, &scaling, &err));
    assert_int_equal(scaling.scaler_count, sparse ? 1 : 2);
    for (size_t i = 0; i < schema.columns.count; i++)
        gb_spelling_learn(&schema.columns.items[i].spelling, &tally.words[i]);
    const gb_node map = gb_root(outcome);
    gb_click_schema_write(&schema, map);
    gb_scaling_write_scalers(&scaling, map);
    gb_put_array(map, "keys", (gb_array){GB_UINT64, scaling.keys.count, scaling.keys.keys});
    gb_put_array(map, "scales", (gb_array){GB_FLOAT32, 2 * scaling.keys.count, scaling.scales});
    return gb_json_text(map);
}

static const size_t uncut[] = {0, ROWS}, cut[] = {0, 13, 1200, 1701, 2990, ROWS};

TEST(a_click_tally_is_the_same_in_parts)
{
    for (int sparse = 0; sparse < 2; sparse++) {
        GB_AUTO(gb_free)
        char *whole = click_outcome(sparse, uncut), *parts = click_outcome(sparse, cut);
        assert_string_equal(whole, parts);
    }
}

/* Also notes the key of the part's first class, which must be one of the final encoding's. */
static void survey_part(gb_node settings, const char *path, gb_node result, gb_node keys)
{
    gb_error err;
    GB_AUTO(gb_encoding_clear) gb_encoding encoding = {0};
    GB_AUTO(gb_sample_reader_close) gb_sample_reader reader = {0};
    assert_ok(gb_encoding_read(settings, &encoding, &err));
    assert_ok(gb_sample_reader_open(&reader, &(gb_row_files){&path, 1}, &encoding, true, &err));
    GB_AUTO(gb_survey_destroy) gb_survey *survey = gb_survey_new(&reader);
    for (const gb_sample *sample;; gb_survey_add(survey)) {
        assert_ok(gb_sample_reader_next(&reader, &sample, &err));
        if (!sample)
            break;
        if (reader.rows <= 2)
            gb_put_u64(keys, NULL, sample->class_key);
    }
    gb_survey_write(survey, 0, result);
}

static char *network_outcome(const size_t *cuts)
{
    gb_error err;
    GB_AUTO(remove_part) char *whole = write_part(false, 0, ROWS);
    GB_AUTO(gb_encoding_clear) gb_encoding encoding = {GB_TASK_UNDECIDED};
    GB_AUTO(gb_sample_reader_close) gb_sample_reader reader = {0};
    const gb_row_files files = {(const char *[]){whole}, 1};
    assert_ok(gb_sample_reader_learn(&reader, &files, (gb_column_choices){0}, &encoding, &err));
    GB_AUTO_MSG *settings = gb_msg_new(), *outcome = gb_msg_new();
    gb_encoding_write(&encoding, gb_root(settings));
    const gb_node keys = gb_put_list(gb_root(settings), "keys");
    GB_AUTO(gb_survey_destroy) gb_survey *survey = gb_survey_new(&reader);
    for (; *cuts < ROWS; cuts++) {
        GB_AUTO(remove_part) char *path = write_part(false, cuts[0], cuts[1]);
        GB_AUTO_MSG *result = gb_msg_new();
        survey_part(gb_root(settings), path, gb_root(result), keys);
        assert_ok(gb_survey_merge(survey, gb_root(result), &err));
    }
    assert_ok(gb_survey_conclude(survey, (gb_survey_rules){0}, &err));
    assert_int_equal(gb_classes_count(encoding.classes), 2);
    gb_array seen;
    assert_ok(gb_node_array(keys, GB_UINT64, &seen, &err));
    for (size_t i = 0; i < seen.count; i++)
        assert_non_null(gb_categories_get(&encoding.class_keys, ((const uint64_t *)seen.data)[i]));
    gb_encoding_write(&encoding, gb_root(outcome));
    return gb_json_text(gb_root(outcome));
}

TEST(a_survey_is_the_same_in_parts)
{
    GB_AUTO(gb_free) char *whole = network_outcome(uncut), *parts = network_outcome(cut);
    assert_string_equal(whole, parts);
    assert_non_null(strstr(whole, "\"sentinels\": [-999"));
}

TEST(a_histogram_keeps_the_mean_and_deviation_of_any_range)
{
    static const double offsets[] = {0, -3, 1.7e12}, ranges[] = {1e-30, 1, 1e6};
    for (size_t i = 0; i < GB_COUNT(offsets); i++) {
        GB_AUTO(gb_histogram_clear) gb_histogram histogram = {0};
        for (size_t step = 0; step <= 100000; step++)
            gb_histogram_add(&histogram, offsets[i] + ranges[i] * (double)step / 100000, 1);
        const gb_summary summary = gb_summarise(&histogram);
        assert_true(histogram.used <= GB_MOST_BINS && summary.least == offsets[i]);
        assert_true(fabs((summary.mean - offsets[i]) / ranges[i] - 0.5) < 1e-6);
        assert_true(fabs(summary.deviation / ranges[i] - sqrt(1.0 / 12)) < 1e-4);
    }
}
