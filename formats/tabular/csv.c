#include "formats/tabular/csv.h"

#include "formats/tabular/csv_layout.h"
#include "formats/tabular/separator.h"

typedef struct {
    gb_csv_survey survey;
    gb_view text;       /* not yet split */
    size_t split_bytes; /* before `text`, and not yet skipped in the input */
    bool last_text;
    uint64_t next_line;
    gb_record record;
    bool told_of_mark[2]; /* on a row, and on a comment */
} csv_file;

static char nothing[GB_INPUT_PADDING];

static bool is_part(const gb_row_file *file)
{
    return file->part.size > 0;
}

static gb_status refuse_parts(const gb_row_file *file, const char *reason, gb_error *err)
{
    return gb_fail(err, GB_UNSUPPORTED, "%s can't be read in parts, since %s",
                   gb_input_name(file->input), reason);
}

static gb_status read_more(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state;
    const size_t kept = csv->text.size;
    gb_input_skip(file->input, csv->split_bytes);
    csv->split_bytes = 0;
    GB_TRY(gb_input_sample(file->input, kept, 2 * kept + 1, &csv->text, err));
    csv->last_text = csv->text.size <= 2 * kept && gb_input_has_ended(file->input);
    return GB_OK;
}

static gb_view take_record(csv_file *csv)
{
    const gb_view text = {csv->text.data, csv->record.bytes};
    csv->text = (gb_view){text.data + text.size, csv->text.size - text.size};
    csv->split_bytes += text.size;
    csv->next_line += csv->record.lines;
    return text;
}

static gb_status fail_to_split(gb_row_file *file, gb_record_outcome outcome, gb_error *err)
{
    csv_file *csv = file->state;
    if (outcome == GB_RECORD_OPEN_QUOTE && is_part(file))
        return refuse_parts(file, "a quoted cell goes on in the next line", err);
    gb_row_file_fail(file, csv->record.count, err, "%s", gb_record_fault(outcome));
    file->bad_row = outcome != GB_RECORD_NUL &&
                    gb_record_skip_line(&csv->record, csv->text, csv->last_text) == GB_RECORD_WHOLE;
    if (file->bad_row)
        take_record(csv);
    return GB_MALFORMED;
}

/* Splits off the next record, and gives its text, which is empty at the end of the file. */
static gb_status read_record(gb_row_file *file, gb_view *text, gb_error *err)
{
    csv_file *csv = file->state;
    file->line = csv->next_line;
    gb_record_outcome outcome;
    while ((outcome = gb_dialect_split(&csv->survey.dialect, &csv->record, csv->text,
                                       csv->last_text)) == GB_RECORD_PARTIAL)
        GB_TRY(read_more(file, err));
    if (outcome != GB_RECORD_WHOLE)
        return fail_to_split(file, outcome, err);
    *text = take_record(csv);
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
    /* NetworkX writes an edge's attributes in braces, and without quotes. */
    if (count == width || (file->is_list && (count < width || !file->has_header ||
                                             record->cells[width - 1].data[0] == '{')))
        return GB_OK;
    return gb_row_file_fail(file, GB_MIN(count, width), err,
                            "the row has %zu cell%s, but the table has %zu column%s%s", count,
                            count == 1 ? "" : "s", width, width == 1 ? "" : "s",
                            count > width ? "; quote cells that hold the separator" : "");
}

/* A line that starts with # may be meant either way, so the first of each kind is pointed out. */
static void tell_of_mark(gb_row_file *file, bool is_comment)
{
    csv_file *csv = file->state;
    if (!csv->told_of_mark[is_comment])
        gb_row_file_note(file, file->line,
                         is_comment ? "skipped as a comment, like all such lines; if it is a row, "
                                      "put its first cell in quotes"
                                    : "read as a row, like all lines that start with '# ' and fit "
                                      "the columns");
    csv->told_of_mark[is_comment] = true;
}

static bool holds_no_row(gb_row_file *file, gb_view text)
{
    csv_file *csv = file->state;
    const gb_record *record = &csv->record;
    if (record->count == 0) {
        if (text.data[0] == '#' && (unsigned char)text.data[1] > '#' && file->rows > 0)
            tell_of_mark(file, true);
        return true;
    }
    if (record->cells[0].size == 0) {
        const bool blank_line = record->count == 1 && file->width > 1;
        return blank_line || (!file->keeps_empty_rows && gb_record_filled(record) == 0);
    }
    const char first = record->cells[0].data[0];
    if (first == '#' && !file->is_list) {
        const bool is_comment = gb_csv_is_comment(&csv->survey, file->width, record, text);
        if (is_comment ? record->count == file->width || text.data[1] != ' ' : text.data[1] == ' ')
            tell_of_mark(file, is_comment);
        return is_comment;
    }
    return ((first | 0x20) == 's' || first == '`') && gb_is_trimming(record, text);
}

/* A header in another order applies to the rows below it. */
static gb_status take_header_again(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state;
    gb_csv_names *names = &csv->survey.names;
    bool same = true;
    for (size_t i = names->unnamed; i < file->width; i++) {
        const gb_view cell = csv->record.cells[i - names->unnamed];
        same &= cell.size == 0 || gb_view_equals(cell, file->columns[i].name) ||
                gb_names_alike(cell, file->columns[i].name);
    }
    if (same)
        return GB_OK;
    if (is_part(file))
        return refuse_parts(file, "its header comes again in another order", err);
    gb_csv_names_take(names, file, csv->record.cells, csv->record.count);
    file->renamed = true;
    return GB_OK;
}

static gb_status csv_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    csv_file *csv = file->state;
    const gb_record *record = &csv->record;
    for (gb_view text = {0};;) {
        GB_TRY(read_record(file, &text, err));
        row->ended = text.size == 0;
        if (row->ended)
            return GB_OK;
        if (holds_no_row(file, text))
            continue;
        if (!gb_csv_names_repeat(&csv->survey.names, file, record))
            break;
        GB_TRY(take_header_again(file, err));
    }
    row->cells = record->cells;
    row->count = record->count;
    return record->ascii && record->count == file->width ? GB_OK : check_record(file, err);
}

static gb_status open_part(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state;
    gb_text_place *top = &csv->survey.top;
    GB_TRY(gb_csv_layout_read(file->part.layout, file, &csv->survey, err));
    if (file->part.offset > 0 && file->part.offset < top->bytes)
        return refuse_parts(file, "the lines above its rows are longer than a part", err);
    if (file->part.offset > 0)
        *top = (gb_text_place){0};
    gb_view text;
    GB_TRY(gb_input_peek(file->input, top->bytes, &text, err));
    top->bytes = GB_MIN(top->bytes, text.size);
    return GB_OK;
}

/* Whether all lines so far could be titles above a header. */
static bool has_only_titles(const gb_row_file *file)
{
    enum { MOST_TITLES = 4 };
    const gb_csv_survey *survey = &((const csv_file *)file->state)->survey;
    if (file->has_header || !file->known || survey->head.count > MOST_TITLES)
        return false;
    size_t features = 0;
    for (size_t i = 0; i < file->known->count; i++)
        features += (file->known->items[i].role & GB_COLUMN_BOTH) != 0;
    const bool is_prose = survey->dialect.separator[0] == ' ' && !file->options->separator &&
                          !gb_columns_are_numbered(file->known);
    return file->width < features || (is_prose && features > 1);
}

static bool awaits_rows(const gb_row_file *file)
{
    return file->watcher.before_wait && !gb_input_has_ended(file->input) &&
           (file->is_empty || has_only_titles(file));
}

static gb_status open_whole(gb_row_file *file, gb_error *err)
{
    enum { LONGEST_TOP_BYTES = 64 << 10 };
    csv_file *csv = file->state;
    for (gb_view seen;;) {
        GB_TRY(gb_csv_survey_take(file, &csv->survey, err));
        GB_TRY(gb_input_peek(file->input, 0, &seen, err));
        if (seen.size > LONGEST_TOP_BYTES || !awaits_rows(file))
            return GB_OK;
        gb_csv_survey_release(&csv->survey);
        csv->survey = (gb_csv_survey){0};
        gb_row_file_forget_columns(file);
        file->header_advice = NULL;
        GB_TRY(gb_input_sample(file->input, seen.size, LONGEST_TOP_BYTES + 1, &seen, err));
    }
}

static gb_status csv_open(gb_row_file *file, gb_error *err)
{
    csv_file *csv = file->state = gb_alloc(1, sizeof *csv);
    GB_TRY(is_part(file) ? open_part(file, err) : open_whole(file, err));
    file->separator = gb_separator_name(csv->survey.dialect.separator);
    file->line = csv->survey.top.lines;
    csv->split_bytes = csv->survey.top.bytes;
    csv->next_line = file->line + 1;
    csv->text = (gb_view){nothing, 0};
    return GB_OK;
}

static void csv_close(gb_row_file *file)
{
    csv_file *csv = file->state;
    gb_csv_survey_release(&csv->survey);
    gb_record_clear(&csv->record);
    gb_free(&file->state);
}

static bool csv_layout(const gb_row_file *file, gb_node map)
{
    const csv_file *csv = file->state;
    gb_csv_layout_write(file, &csv->survey, map);
    return !csv->survey.has_long_rows;
}

const gb_row_format gb_csv_format = {
    "csv", "CSV", .open = csv_open, .next = csv_next, .close = csv_close, .layout = csv_layout,
};
