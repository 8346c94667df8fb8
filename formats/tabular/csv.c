#include "formats/tabular/csv.h"

#include "formats/tabular/csv_cursor.h"
#include "formats/tabular/csv_survey.h"

typedef struct {
    gb_csv_survey survey;
    gb_view text;       /* not yet split */
    size_t split_bytes; /* before `text`, and not yet skipped in the input */
    bool last_text;
    uint64_t next_line;
    gb_record record;
} csv_file;

static char nothing[GB_INPUT_PADDING];

static gb_status fail_for_good(gb_row_file *file, gb_record_outcome outcome, gb_error *err)
{
    const csv_file *csv = file->state;
    gb_row_file_fail(file, csv->record.count, err, "%s", gb_record_fault(outcome));
    file->bad_row = false;
    return GB_MALFORMED;
}

static gb_status read_more(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state;
    const size_t kept = csv->text.size;
    gb_input_skip(file->input, csv->split_bytes);
    csv->split_bytes = 0;
    GB_TRY(gb_input_peek(file->input, 2 * kept + 1, &csv->text, err));
    csv->last_text = csv->text.size <= 2 * kept;
    return GB_OK;
}

/* Splits off the next record, and gives its text, which is empty at the end of the file. */
static gb_status read_record(gb_row_file *file, gb_view *text, gb_error *err)
{
    csv_file *csv = file->state;
    gb_record *record = &csv->record;
    file->line = csv->next_line;
    gb_record_outcome outcome;
    while ((outcome = gb_record_split(record, csv->text, csv->last_text, csv->survey.separator)) ==
           GB_RECORD_PARTIAL)
        GB_TRY(read_more(file, err));
    if (outcome != GB_RECORD_WHOLE)
        return fail_for_good(file, outcome, err);
    *text = (gb_view){csv->text.data, record->bytes};
    csv->text = (gb_view){text->data + text->size, csv->text.size - text->size};
    csv->split_bytes += text->size;
    csv->next_line += record->lines;
    return GB_OK;
}

static gb_status check_record(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state;
    const gb_record *record = &csv->record;
    size_t place = 0;
    const char *fault = gb_record_check_encoding(record, &place);
    if (fault)
        return gb_row_file_fail(file, place, err, "%s", fault);
    const size_t width = file->width;
    size_t count = record->count;
    while (count > width && record->cells[count - 1].size == 0)
        count--;
    if (count == width)
        return GB_OK;
    GB_AUTO(gb_free)
    char *sentence = gb_format("the row has %zu cell%s, but the table has %zu column%s%s", count,
                               count == 1 ? "" : "s", width, width == 1 ? "" : "s",
                               count > width ? "; quote cells that hold the separator" : "");
    return gb_row_file_fail(file, GB_MIN(count, width), err, "%s", sentence);
}

static bool holds_no_row(gb_row_file *file, gb_view text)
{
    csv_file *csv = file->state;
    const gb_record *record = &csv->record;
    if (record->cells[0].size == 0) {
        const bool blank_line = record->count == 1 && file->width > 1;
        return blank_line || (!file->keeps_empty_rows && gb_record_filled(record) == 0);
    }
    return (text.data[0] == '#' || !record->ascii || record->count <= 2) &&
           gb_csv_is_remark(record, text, file->width);
}

static gb_status csv_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    csv_file *csv = file->state;
    for (gb_view text;;) {
        GB_TRY(read_record(file, &text, err));
        row->ended = text.size == 0;
        if (row->ended)
            return GB_OK;
        if (holds_no_row(file, text))
            continue;
        if (!gb_csv_survey_is_header(&csv->survey, &csv->record))
            break;
        gb_csv_survey_name(&csv->survey, &csv->record);
        file->renamed = true;
    }
    row->cells = csv->record.cells;
    return csv->record.ascii && csv->record.count == file->width ? GB_OK : check_record(file, err);
}

static gb_status csv_open(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state = gb_alloc(1, sizeof *csv);
    const gb_csv_survey *survey = &csv->survey;
    GB_TRY(gb_csv_survey_take(file->input, file->options, file->known, &csv->survey, err));
    file->columns = survey->columns;
    file->width = survey->width;
    file->has_header = survey->has_header;
    file->is_empty = !survey->has_rows && !(file->keeps_empty_rows && survey->has_empty_rows);
    file->notation = survey->notation;
    file->line = survey->skipped_lines;
    if (!file->has_header && !file->options->header)
        file->header_advice = "; if the first row names the columns, pass --header yes";
    csv->split_bytes = survey->skipped_bytes;
    csv->next_line = survey->skipped_lines + 1;
    csv->text = (gb_view){nothing, 0};
    return GB_OK;
}

static void csv_close(gb_row_file *file)
{
    csv_file *csv = file->state;
    if (!file->columns)
        gb_csv_survey_clear(&csv->survey);
    gb_record_clear(&csv->record);
    gb_free(&file->state);
}

static bool csv_layout(const gb_row_file *file, gb_node map)
{
    (void)file;
    (void)map;
    return false;
}

const gb_row_format gb_csv_format = {
    "csv", "CSV", .open = csv_open, .next = csv_next, .close = csv_close, .layout = csv_layout,
};
