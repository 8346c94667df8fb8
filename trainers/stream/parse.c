#include "trainers/stream/parse.h"

#include <inttypes.h>

enum {
    ROWS_AT_ONCE = 32, /* whose keys are still in the cache when they are numbered */
    BINARY_ROWS = 2048,
    /* A pipe's first lines may be too few to read, but this many are not. */
    PATIENT_BYTES = 512 << 10,
    PATIENT_LINES = 200,
    /* A good row makes up for a quarter of a bad one. */
    FLOOD_ROWS = 200,
    GOOD_ROWS_FOR_A_BAD = 4,
};

static void number_keys(stream_round *round)
{
    const gb_new_keys fresh = gb_click_batch_take_keys(&round->batch);
    round_keys_add(round->set, fresh.keys, fresh.count, fresh.slots);
    round->keys = round_keys_all(round->set, &round->key_count);
}

static gb_status begin_round(stream_intake *intake, gb_error *err)
{
    stream_round *round = &intake->round;
    round->batch.scaling = &intake->design.model.scaling;
    round->set = round->set ? round->set : round_keys_new(0);
    round_keys_clear(round->set);
    GB_TRY(gb_click_batch_begin(&round->batch, err));
    number_keys(round);
    return GB_OK;
}

static gb_row_source source_of(stream_intake *intake)
{
    const gb_click_schema *schema = &intake->design.model.schema;
    gb_row_source source = {.options = ((const click_run_options *)intake->run.options)->reading,
                            .needs_label = true,
                            .trains = true,
                            .note = intake_hear,
                            .context = intake};
    source.options.max_bad_rows = 0; /* they are counted here */
    if (intake->design.exists && schema->columns.count)
        source.columns = &schema->columns;
    else if (intake->design.exists)
        source.shape = GB_SPARSE_ROWS;
    return source;
}

static stream_sample sample_of(stream_intake *intake, stream_sample rows)
{
    rows.like = source_of(intake);
    rows.like.columns = NULL;
    rows.like.shape = GB_ANY_ROWS;
    return rows;
}

/* Fails with the fault once there are too many. */
static gb_status count_bad_row(stream_intake *intake, bool *is_fatal, gb_error *fault)
{
    const uint64_t most = ((const click_run_options *)intake->run.options)->reading.max_bad_rows;
    const bool is_given = training_flag(&intake->run, "max-bad-rows")->source != GB_FROM_DEFAULT;
    intake->bad_rows++;
    intake->flood++;
    intake->is_doubted = true;
    *is_fatal = is_given ? intake->bad_rows > most : intake->flood > FLOOD_ROWS;
    if (*is_fatal && is_given)
        return gb_explain(fault, "more bad rows than --max-bad-rows %" PRIu64, most);
    if (*is_fatal)
        return gb_explain(fault, "too many of the latest rows are bad, which only --max-bad-rows "
                                 "allows; the last is");
    intake_warn(intake, "skipped %s", fault->text);
    return GB_OK;
}

typedef struct {
    gb_click_log *log;
    uint64_t rows; /* good and bad */
    bool has_ended;
    gb_chunks *chunks; /* unless the format is binary */
    bool has_met_header;
} reading;

static void end_reading(reading *rows)
{
    gb_click_log_destroy(&rows->log);
}

static gb_status add_rows(stream_intake *intake, reading *rows, uint64_t until, bool *is_fatal,
                          gb_error *err)
{
    stream_round *round = &intake->round;
    for (gb_example example; rows->rows < until; rows->rows++) {
        if (gb_click_log_next(rows->log, &example, err) != GB_OK) {
            const gb_row_reader *reader = gb_click_log_reader(rows->log);
            if (!gb_row_reader_file(reader)->bad_row)
                return err->code;
            const gb_columns *columns = &intake->design.model.schema.columns;
            if ((rows->has_met_header =
                     rows->chunks && gb_chunks_take_header(rows->chunks, reader, columns)))
                break;
            GB_TRY(count_bad_row(intake, is_fatal, err));
            continue;
        }
        if ((rows->has_ended = !example.keys))
            break;
        intake->flood = fmax(intake->flood - 1.0 / GOOD_ROWS_FOR_A_BAD, 0);
        GB_TRY(design_observe(&intake->design, &example, err));
        GB_TRY(gb_click_batch_add(&round->batch, &example, err));
        if (round->batch.row_count % ROWS_AT_ONCE == 0)
            number_keys(round);
    }
    return GB_OK;
}

static gb_status read_rows(stream_intake *intake, reading *rows, uint64_t until, bool *is_fatal,
                           gb_error *err)
{
    stream_round *round = &intake->round;
    if (round->key_count == 0)
        GB_TRY(begin_round(intake, err));
    const gb_status status = add_rows(intake, rows, until, is_fatal, err);
    number_keys(round);
    return status;
}

static gb_status start_over(stream_intake *intake, stream_sample sample, gb_error *err)
{
    GB_TRY(design_choose(&intake->design, sample_of(intake, sample), err));
    intake->is_adopted = intake->round.starts_over = true;
    intake->is_doubted = false;
    intake->bad_rows = 0;
    intake->flood = 0;
    return begin_round(intake, err);
}

static gb_status adopt(stream_intake *intake, stream_sample sample, gb_error *err)
{
    if (!intake->is_adopted)
        GB_TRY(design_adopt(&intake->design, sample_of(intake, sample), err));
    intake->is_adopted = true;
    return GB_OK;
}

static gb_status store(stream_intake *intake, const file_place *place, gb_error *err)
{
    return place->key ? places_set(&intake->places, *place, err) : GB_OK;
}

static gb_status open_head(const void *chunks, gb_row_source *source, gb_error *err)
{
    return gb_chunks_open_head(chunks, source, err);
}

/* While all of the model's rows are at hand, it is cheap to choose again and learn them anew. So
 * rows that trickle in end up with the design that a flood of them gets. */
static gb_status revise(stream_intake *intake, gb_chunks *chunks, uint64_t text, bool *has_rewound,
                        gb_error *err)
{
    enum { DOUBTFUL_ROWS = 100 };
    const stream_sample sample = {open_head, chunks, .is_final = gb_chunks_are_ending(chunks)};
    const gb_chunk_head head = gb_chunks_head(chunks);
    const bool exists = intake->design.exists;
    if (exists && (intake->origin != text || !head.is_all))
        return adopt(intake, sample, err);
    const bool is_doubted = intake->is_doubted && intake->design.sampled < DOUBTFUL_ROWS;
    const size_t enough =
        is_doubted || head.is_complete ? intake->origin_bytes + 1 : 2 * intake->origin_bytes;
    if (exists && head.bytes < enough)
        return GB_OK;
    intake->origin_bytes = head.bytes;
    if (start_over(intake, sample, err) != GB_OK)
        return exists ? GB_OK : err->code;
    intake->origin = head.is_all && intake->design.sampled < SAMPLE_ROWS ? text : 0;
    if ((*has_rewound = head.is_all && gb_chunks_place(chunks).bytes > 0))
        gb_chunks_rewind(chunks);
    return GB_OK;
}

/* Leaves `rows` without a log while the text has only a header. */
static gb_status open_chunk(stream_intake *intake, gb_chunks *chunks, reading *rows, gb_error *err)
{
    stream_design *design = &intake->design;
    gb_row_source source = source_of(intake);
    GB_TRY(gb_chunks_open(chunks, &source, err));
    if (source.opened && design->unseen_class) {
        GB_TRY(design_find_class(design, source, err));
        source = source_of(intake);
        GB_TRY(gb_chunks_open(chunks, &source, err));
    }
    return source.opened ? gb_click_log_open(source, NULL, &design->model.schema, &rows->log, err)
                         : GB_OK;
}

/* A text that can't be read yet is kept until more of it has come. */
static gb_status wait_or_fail(stream_intake *intake, gb_chunks *chunks, gb_error *err)
{
    const gb_chunk_head head = gb_chunks_head(chunks);
    const bool is_usage = err->code == GB_INVALID_ARGUMENT && head.lines >= PATIENT_LINES;
    if (gb_chunks_are_ending(chunks) || head.bytes >= PATIENT_BYTES || is_usage ||
        err->code == GB_UNSUPPORTED)
        return err->code;
    if (head.lines > 1)
        intake_warn(intake, "Waiting for more rows: %s", err->text);
    return GB_OK;
}

/* Sets `is_over` if the text ends without a row. */
static gb_status take_chunk(stream_intake *intake, gb_chunks *chunks, file_place *place,
                            bool *is_over, bool *is_fatal, gb_error *err)
{
    const uint64_t text = place->key + place->member + 1;
    GB_AUTO(end_reading) reading rows = {.chunks = chunks};
    bool has_rewound = false;
    if (revise(intake, chunks, text, &has_rewound, err) != GB_OK ||
        (!has_rewound && open_chunk(intake, chunks, &rows, err) != GB_OK)) {
        *is_over =
            gb_chunks_are_ending(chunks) && gb_chunks_head_is_empty(chunks, source_of(intake));
        *is_fatal = !*is_over && !intake->design.exists && err->code == GB_INVALID_ARGUMENT;
        return *is_over ? GB_OK : wait_or_fail(intake, chunks, err);
    }
    *is_over =
        !has_rewound && !rows.log && !gb_chunks_have_fault(chunks) && gb_chunks_are_ending(chunks);
    if (!rows.log)
        return GB_OK;
    intake->origin = intake->origin == text ? text : 0;
    if (read_rows(intake, &rows, UINT64_MAX, is_fatal, err) != GB_OK)
        return *is_fatal ? err->code
                         : gb_chunks_recover(chunks, gb_click_log_reader(rows.log), err);
    if (!rows.has_met_header)
        gb_chunks_pass(chunks);
    return GB_OK;
}

gb_status parse_text(stream_intake *intake, gb_chunks *chunks, file_place *place, bool *is_fatal,
                     gb_error *err)
{
    if (place->at.bytes == 0) { /* it may have taken the name of the model's first file */
        intake_lock(intake);
        intake->origin = 0;
        intake_unlock(intake, false);
    }
    for (bool found = false, is_over = false; !is_over;) {
        GB_TRY(gb_chunks_next(chunks, &found, err));
        if (!found)
            break;
        intake_lock(intake);
        gb_status status = intake->is_abandoned ? gb_input_interrupted("the input", err) : GB_OK;
        if (status == GB_OK && !gb_chunks_have_fault(chunks))
            status = take_chunk(intake, chunks, place, &is_over, is_fatal, err);
        if (status == GB_OK && gb_chunks_take_fault(chunks, err))
            status = count_bad_row(intake, is_fatal, err);
        place->at = gb_chunks_place(chunks);
        intake->is_relearning = status == GB_OK && gb_chunks_are_behind(chunks);
        if (status == GB_OK)
            status = store(intake, place, err);
        intake_unlock(intake, true);
        GB_TRY(status);
    }
    return GB_OK;
}

static gb_status open_binary(stream_intake *intake, stream_sample file, reading *rows,
                             bool *is_fatal, gb_error *err)
{
    stream_design *design = &intake->design;
    file.is_final = true;
    if ((design->exists ? adopt : start_over)(intake, file, err) != GB_OK) {
        *is_fatal = !design->exists && err->code == GB_INVALID_ARGUMENT;
        return err->code;
    }
    intake->origin = 0;
    gb_row_source source = source_of(intake);
    source.may_be_empty = true;
    if (design->unseen_class) {
        GB_TRY(file.open(file.context, &source, err));
        GB_TRY(design_find_class(design, source, err));
    }
    GB_TRY(file.open(file.context, &source, err));
    return gb_click_log_open(source, NULL, &design->model.schema, &rows->log, err);
}

/* Passes the rows that an earlier run has learnt. */
static gb_status skip_rows(reading *rows, uint64_t until, gb_error *err)
{
    for (gb_example example = {0}; rows->rows < until && !rows->has_ended; rows->rows++) {
        if (gb_click_log_next(rows->log, &example, err) == GB_OK)
            rows->has_ended = !example.keys;
        else if (!gb_row_reader_file(gb_click_log_reader(rows->log))->bad_row)
            return err->code;
    }
    return GB_OK;
}

gb_status parse_binary(stream_intake *intake, stream_sample file, file_place *place, bool *is_fatal,
                       gb_error *err)
{
    GB_AUTO(end_reading) reading rows = {0};
    intake_lock(intake);
    gb_status status = open_binary(intake, file, &rows, is_fatal, err);
    intake_unlock(intake, false);
    GB_TRY(status);
    GB_TRY(skip_rows(&rows, place->at.bytes, err));
    while (!rows.has_ended && status == GB_OK) {
        intake_lock(intake);
        status = intake->is_abandoned || intake->is_stopping
                     ? gb_input_interrupted("the input", err)
                     : read_rows(intake, &rows, rows.rows + BINARY_ROWS, is_fatal, err);
        if (!*is_fatal)
            place->at.bytes = rows.rows;
        if (store(intake, place, &(gb_error){0}) != GB_OK)
            intake->is_abandoned = true;
        intake_unlock(intake, true);
    }
    return status;
}
