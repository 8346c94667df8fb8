/* Parses a job's input into files of examples, a part in each task. */

#include "protocol/wire.h"
#include "trainers/click/example_file.h"
#include "trainers/click/model_file.h"
#include "trainers/click/remember.h"
#include "trainers/click/trainer.h"
#include "trainers/input_part.h"
#include "trainers/job_input.h"
#include "trainers/show_input.h"

static job_file_name tally_name(const char *stem, uint64_t part)
{
    GB_AUTO(gb_free) char *tallies = gb_format("%s-tally", stem);
    return job_file_numbered(tallies, part);
}

static gb_status hand_in(const stage_task *given, const char *stem, const gb_click_tally *tally,
                         const gb_click_schema *schema, gb_error *err)
{
    enum { MOST_RESULT_BYTES = 16 << 10 };
    GB_AUTO_MSG *written = gb_msg_new();
    gb_click_tally_write(tally, schema, gb_root(written));
    const gb_bytes *frames;
    const size_t header_bytes = (gb_msg_encode(written, &frames), frames[0].size);
    if (header_bytes + gb_msg_payload_bytes(written) > MOST_RESULT_BYTES)
        return job_files_put_msg(given->files, tally_name(stem, given->number).text, written, err);
    gb_put_copy(given->result, "tally", gb_root(written));
    return GB_OK;
}

gb_status click_parse_stage(const stage_task *given, gb_error *err)
{
    gb_reader in = gb_read(given->settings, err);
    const char *stem = gb_need_str(&in, "stem");
    GB_TRY(in.status);
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(input_part_close) input_part part = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_AUTO(gb_example_writer_destroy) gb_example_writer *writer = NULL;
    GB_AUTO(gb_click_tally_clear) gb_click_tally tally = {0};
    GB_TRY(gb_click_schema_read(given->settings, &schema, err));
    GB_TRY(input_part_open(given, &part, err));
    part.rows.needs_label = true;
    GB_TRY(gb_click_log_open(part.rows, NULL, &schema, &log, err));
    GB_TRY(gb_example_writer_open(given->files, stem, given->number,
                                  gb_field_is_true(given->settings, "has_common_keys"), &writer,
                                  err));
    gb_click_tally_begin(&tally, log);
    for (gb_example example;;) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
        GB_TRY(gb_example_writer_add(writer, &example, err));
        GB_TRY(gb_click_tally_add(&tally, &example, err));
    }
    tally.has_yielded = gb_click_log_has_yielded(log);
    gb_example_part written;
    GB_TRY(gb_example_writer_finish(writer, &written, err));
    gb_put_u64(given->result, "rows", written.rows);
    gb_put_u64(given->result, "bytes", written.bytes);
    return hand_in(given, stem, &tally, &schema, err);
}

typedef struct {
    training *run;
    const char *stem;
    job_input *input;
    gb_click_tally tally;
    gb_example_part *parts;
    size_t part_count;
    bool has_common_keys;
} parsing;

static void end_parsing(parsing *p)
{
    job_input_destroy(&p->input);
    gb_click_tally_clear(&p->tally);
    gb_free(&p->parts);
}

static gb_status merge_part(parsing *p, size_t number, gb_node result, gb_click_schema *schema,
                            gb_error *err)
{
    gb_reader in = gb_read(result, err);
    gb_example_part *part = &p->parts[number];
    part->rows = gb_need_u64(&in, "rows", 0, INT64_MAX);
    part->bytes = gb_need_u64(&in, "bytes", 0, INT64_MAX);
    GB_TRY(in.status);
    GB_AUTO_MSG *large = NULL;
    if (!gb_has(result, "tally"))
        GB_TRY(job_files_get_msg(p->run->files, tally_name(p->stem, number).text, &large, err));
    bool swapped = false;
    GB_TRY(gb_click_tally_merge(&p->tally, schema,
                                large ? gb_root(large) : gb_field(result, "tally"), &swapped, err));
    part->swaps_labels = swapped;
    return GB_OK;
}

static gb_status parse(parsing *p, gb_click_schema *schema, gb_error *err)
{
    GB_AUTO_MSG *order = gb_msg_new();
    const gb_node settings = gb_put_map(gb_root(order), "settings");
    const gb_node results = gb_put_list(gb_root(order), "results");
    gb_put_str(settings, "stem", p->stem);
    gb_put_bool(settings, "has_common_keys", p->has_common_keys);
    gb_click_schema_write(schema, settings);
    const bool is_table = schema->columns.count > 0;
    const gb_row_source like = {.columns = is_table ? &schema->columns : NULL,
                                .shape = is_table ? GB_ANY_ROWS : GB_SPARSE_ROWS,
                                .needs_label = true};
    GB_TRY(job_input_spread(p->input, input_cutter_of_rows(&like), CLICK_PARSE_STAGE, settings,
                            results, err));
    p->part_count = gb_length(results);
    p->parts = gb_alloc(p->part_count + 1, sizeof *p->parts);
    for (size_t i = 0; i < p->part_count; i++)
        GB_TRY(merge_part(p, i, gb_item(results, i), schema, err));
    return GB_OK;
}

/* For a regression, in place of what has been parsed. */
static gb_status parse_again(parsing *p, gb_click_schema *schema, gb_error *err)
{
    gb_click_tally_clear(&p->tally);
    gb_free(&p->parts);
    gb_classes_destroy(&schema->classes);
    schema->classes = gb_classes_new();
    job_files_undo(p->run->files);
    return parse(p, schema, err);
}

/* Settles what only all the rows can tell. A part of an undecided task gives up at its third
 * number. */
static gb_status parse_and_decide(parsing *p, gb_click_schema *schema, gb_error *err)
{
    GB_TRY(parse(p, schema, err));
    if (schema->task == GB_CLICK_UNDECIDED)
        schema->task = p->tally.has_yielded ? GB_CLICK_REGRESS : GB_CLICK_CLASSIFY;
    if (p->tally.has_yielded)
        GB_TRY(parse_again(p, schema, err));
    if (schema->task == GB_CLICK_REGRESS && !p->run->init_from &&
        click_find_quantities(p->run, &schema->columns, &p->tally))
        GB_TRY(parse_again(p, schema, err));
    return GB_OK;
}

static gb_status join_parts(const parsing *p, gb_error *err)
{
    return gb_example_file_join(p->run->files, p->stem, p->parts, p->part_count,
                                gb_click_tally_mean_weight(&p->tally), p->has_common_keys, err);
}

static gb_status read_valid(training *run, gb_click_schema *schema, gb_error *err)
{
    const click_run_options *options = run->options;
    GB_AUTO(end_parsing) parsing p = {run, GB_CLICK_VALID};
    GB_TRY(
        job_input_open(run, p.stem, (gb_strings){&run->valid, 1}, options->reading, &p.input, err));
    GB_TRY(parse(&p, schema, err));
    if (gb_click_tally_rows(&p.tally) == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data", gb_input_name_of(run->valid));
    return join_parts(&p, err);
}

static gb_status choose_columns(const parsing *p, gb_click_schema *schema, gb_error *err)
{
    training *run = p->run;
    const size_t known = schema->columns.count;
    gb_column_choices choices = ((const click_run_options *)run->options)->choices;
    choices.adds_new = true;
    gb_row_source rows = job_input_rows(p->input);
    rows.needs_label = true;
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_TRY(gb_click_log_open(rows, &choices, schema, &log, err));
    training_show_rows(run, gb_click_log_reader(log));
    for (size_t i = known; run->init_from && i < schema->columns.count; i++) {
        if (schema->columns.items[i].role & GB_COLUMN_BOTH)
            training_note(run, "Adding the new column '%s'", schema->columns.items[i].name);
    }
    return GB_OK;
}

/* From the first rows of a large table. Their faults are for the tasks to report. */
static gb_status find_common_keys(parsing *p, const gb_click_schema *schema, gb_error *err)
{
    enum { SAMPLE_ROWS = 10000 };
    GB_AUTO(gb_click_schema_clear) gb_click_schema copy = {0};
    GB_TRY(gb_click_schema_copy(schema, &copy, err));
    gb_row_source rows = job_input_rows(p->input);
    rows.needs_label = true;
    rows.note = NULL;
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_TRY(gb_click_log_open(rows, NULL, &copy, &log, err));
    GB_AUTO(gb_free) gb_common_keys *common = gb_alloc(1, sizeof *common);
    for (size_t row = 0; row < SAMPLE_ROWS; row++) {
        gb_example example;
        if (gb_click_log_next(log, &example, err) != GB_OK || !example.keys)
            return GB_OK;
        gb_common_keys_offer(common, &example);
    }
    p->has_common_keys = true;
    return gb_common_keys_put(p->run->files, p->stem, common, err);
}

typedef struct {
    const gb_key_set *tallied;
    gb_key_set *known;
} settling;

static gb_status note_known(void *context, const gb_click_page *page, gb_error *err)
{
    const settling *keys = context;
    GB_TRY(gb_key_set_reserve(keys->known, page->count, err));
    for (size_t i = 0; i < page->count; i++)
        if (gb_key_set_find(keys->tallied, page->keys[i]) != GB_NO_KEY)
            gb_key_set_add(keys->known, page->keys[i]);
    return GB_OK;
}

gb_status click_read_inputs(training *run, gb_click_model *model, gb_error *err)
{
    click_run_options *own = run->options;
    if (run->valid)
        GB_TRY(gb_input_check(&run->valid, 1, err));
    GB_AUTO(end_parsing) parsing p = {run, GB_CLICK_EXAMPLES};
    GB_TRY(job_input_open(run, p.stem, run->inputs, own->reading, &p.input, err));
    GB_TRY(choose_columns(&p, &model->schema, err));
    GB_TRY(click_remember_check(run, &model->schema.columns, err));
    if (run->workers > 1 && model->schema.columns.count > 0)
        GB_TRY(find_common_keys(&p, &model->schema, err));
    GB_TRY(parse_and_decide(&p, &model->schema, err));
    /* A feature that the model has without a scale stays so. */
    if (run->init_from)
        GB_TRY(gb_click_model_scan(run->init_from, &model->recipe, note_known,
                                   &(settling){&p.tally.values.keys, &model->keys}, err));
    bool swap = false;
    GB_TRY(click_conclude(run, model, &p.tally, &swap, err));
    for (size_t i = 0; i < p.part_count; i++) {
        p.parts[i].swaps_labels ^= swap;
        own->bytes += p.parts[i].bytes;
    }
    GB_TRY(join_parts(&p, err));
    own->rows = gb_click_tally_rows(&p.tally);
    own->row_features = (double)p.tally.features / (double)own->rows;
    GB_TRY(click_remember(run, p.input, &model->schema, own->rows, err));
    return run->valid ? read_valid(run, &model->schema, err) : GB_OK;
}
