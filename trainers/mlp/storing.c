#include "trainers/mlp/storing.h"

#include "trainers/exact_sum.h"
#include "trainers/input_part.h"
#include "trainers/mlp/plan.h"

#include <inttypes.h>

#define SURVEYS "survey"

/* Fills the result with the file's `bytes`, its `rows`, and the `weighted` among them with their
 * `weight`. `run` is NULL in a task. */
static gb_status write_samples(training *run, job_writer *file, gb_sample_reader *reader,
                               gb_survey *survey, gb_node result, gb_error *err)
{
    enum { ROWS_BETWEEN_REPORTS = 4096 };
    uint64_t weighted = 0;
    exact_sum weight = {0};
    for (const gb_sample *sample;;) {
        GB_TRY(gb_sample_reader_next(reader, &sample, err));
        if (!sample)
            break;
        GB_TRY(job_writer_add(file, sample, gb_sample_size(reader->layout), err));
        if (survey)
            gb_survey_add(survey);
        weighted += sample->weight != 1;
        if (sample->weight != 1)
            exact_sum_add(&weight, sample->weight);
        if (run && reader->rows % ROWS_BETWEEN_REPORTS == 0)
            training_update(run, "Reading: %" PRIu64 " rows", reader->rows);
    }
    gb_put_u64(result, "bytes", job_writer_size(file));
    gb_put_u64(result, "rows", reader->rows);
    gb_put_u64(result, "weightless", reader->weightless);
    gb_put_u64(result, "weighted", weighted);
    exact_sum_put(result, "weight", weight);
    return job_writer_commit(file, err);
}

static gb_status parse(const stage_task *given, gb_error *err)
{
    GB_AUTO(gb_encoding_clear) gb_encoding encoding = {0};
    GB_TRY(gb_encoding_read(gb_field(given->settings, "encoding"), &encoding, err));
    GB_AUTO(input_part_close) input_part part = {0};
    GB_TRY(input_part_open(given, &part, err));
    GB_AUTO(gb_sample_reader_close) gb_sample_reader reader = {0};
    GB_TRY(gb_sample_reader_open_part(&reader, part.rows, &encoding, err));
    GB_AUTO(gb_survey_destroy) gb_survey *survey = gb_survey_new(&reader);
    GB_AUTO(job_writer_destroy) job_writer *file = NULL;
    GB_TRY(job_writer_open(given->files, job_file_numbered(GB_MLP_ROWS_FILE, given->number).text,
                           &file, err));
    GB_TRY(write_samples(NULL, file, &reader, survey, given->result, err));
    for (size_t slices = gb_survey_slices(survey), i = 0; i < slices; i++) {
        GB_AUTO_MSG *found = gb_msg_new();
        gb_survey_write(survey, i, gb_root(found));
        const job_file_name name = job_file_numbered(SURVEYS, given->number * slices + i);
        GB_TRY(job_files_put_msg(given->files, name.text, found, err));
    }
    return GB_OK;
}

/* The copies of a part's heavy rows follow those of all parts. */
static gb_status split(const stage_task *given, gb_error *err)
{
    enum { BUFFER_BYTES = 1 << 20, MOST_FEATURES = 1 << 26 };
    uint64_t rows;
    GB_TRY(stage_number_of_task(given, "rows", &rows, err));
    gb_reader in = gb_read(given->settings, err);
    const uint64_t parts = gb_need_u64(&in, "parts", 1, UINT32_MAX);
    const gb_sample_head head = {{(uint32_t)gb_need_u64(&in, "features", 0, MOST_FEATURES)},
                                 gb_need_f64(&in, "mean_weight"),
                                 true};
    GB_TRY(in.status);
    const size_t size = gb_sample_size(head.layout), most = BUFFER_BYTES / size + 1;
    GB_AUTO(gb_free) gb_sample *block = gb_resize(NULL, most, size);
    GB_AUTO(job_writer_destroy) job_writer *file = NULL;
    GB_TRY(job_writer_open(
        given->files, job_file_numbered(GB_MLP_ROWS_FILE, parts + given->number).text, &file, err));
    for (uint64_t first = 0; first < rows; first += most) {
        const size_t count = GB_MIN(rows - first, most);
        const job_read read = {job_file_numbered(GB_MLP_ROWS_FILE, given->number), first * size,
                               count * size, block};
        GB_TRY(stage_check(given, err));
        GB_TRY(job_files_read(given->files, &read, 1, err));
        for (size_t i = 0; i < count; i++) {
            const gb_sample *sample = gb_sample_at(block, head.layout, i);
            for (uint64_t copies = gb_sample_copies(&head, sample->weight); copies > 1; copies--)
                GB_TRY(job_writer_add(file, sample, size, err));
        }
    }
    gb_put_u64(given->result, "bytes", job_writer_size(file));
    return job_writer_commit(file, err);
}

const stage_kind mlp_stages[] = {{"parse", parse}, {"split", split}, {0}};

static gb_status finish(training *run, const char *name, gb_sample_head head, gb_node parts,
                        gb_error *err)
{
    const uint64_t rows = stage_total(parts, "rows"), weighted = stage_total(parts, "weighted");
    exact_sum weight = {0};
    for (size_t i = 0; i < gb_length(parts); i++)
        GB_TRY(exact_sum_take(gb_item(parts, i), "weight", &weight, err));
    head.mean_weight =
        ((double)(rows - weighted) + exact_sum_value(weight)) / (double)GB_MAX(rows, 1);
    if (rows == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data%s",
                       gb_input_name_of(head.splits ? run->inputs.items[0] : run->valid),
                       stage_total(parts, "weightless") ? " with a weight above 0" : "");
    GB_AUTO_MSG *settings = gb_msg_new();
    if (head.splits && weighted) {
        gb_put_u64(gb_root(settings), "parts", gb_length(parts));
        gb_put_u64(gb_root(settings), "features", head.layout.features);
        gb_put_f64(gb_root(settings), "mean_weight", head.mean_weight);
        stage_pass_on(parts, "rows", gb_root(settings));
        GB_TRY(training_spread(run, "split", gb_root(settings), gb_length(parts), parts, err));
    }
    const gb_array sizes = stage_pass_on(parts, "bytes", gb_root(settings));
    return gb_sample_file_finish(run->files, name, &head, sizes.data, sizes.count, err);
}

gb_status mlp_store_table(training *run, job_input *input, const gb_sample_reader *reader,
                          gb_survey *survey, gb_error *err)
{
    GB_AUTO_MSG *settings = gb_msg_new(), *results = gb_msg_new();
    const gb_node parts = gb_put_list(gb_root(results), "parts");
    gb_encoding_write(reader->encoding, gb_put_map(gb_root(settings), "encoding"));
    const gb_row_source like = {.columns = &reader->encoding->columns,
                                .needs_label = reader->weighs,
                                .shape = GB_TABLE_ROWS};
    GB_TRY(job_input_spread(input, input_cutter_of_rows(&like), "parse", gb_root(settings), parts,
                            err));
    for (size_t i = 0; i < gb_length(parts) * gb_survey_slices(survey); i++) {
        GB_AUTO_MSG *found = NULL;
        GB_TRY(job_files_get_msg(run->files, job_file_numbered(SURVEYS, i).text, &found, err));
        GB_TRY(gb_survey_merge(survey, gb_root(found), err));
    }
    job_files_remove(run->files, SURVEYS);
    return finish(run, GB_MLP_ROWS_FILE, (gb_sample_head){reader->layout, .splits = true}, parts,
                  err);
}

gb_status mlp_store_samples(training *run, gb_sample_reader *reader, gb_survey *survey,
                            const char *name, gb_error *err)
{
    GB_AUTO_MSG *results = gb_msg_new();
    const gb_node parts = gb_put_list(gb_root(results), "parts");
    GB_AUTO(job_writer_destroy) job_writer *file = NULL;
    GB_TRY(job_writer_open(run->files, job_file_numbered(name, 0).text, &file, err));
    GB_TRY(write_samples(run, file, reader, survey, gb_put_map(parts, NULL), err));
    return finish(run, name, (gb_sample_head){reader->layout, .splits = survey != NULL}, parts,
                  err);
}
