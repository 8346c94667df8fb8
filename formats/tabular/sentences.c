#include "formats/tabular/sentences.h"

#include "common/base/memory.h"
#include "common/system/file.h"
#include "formats/tabular/row_cells.h"
#include "formats/text/tokenizer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { HEAD_BYTES = 64 << 10, MOST_LISTED = 8 };

typedef struct {
    gb_stream stream;
    gb_row_reader *reader;
    gb_columns columns;
    size_t column;
    char *line; /* of the last row */
    size_t given, size, capacity;
    bool ended;
} column_text;

static bool names_text(const char *format)
{
    return format && strcasecmp(format, "text") == 0;
}

gb_status gb_sentences_check_format(const char *name, gb_error *err)
{
    const gb_row_format *format = gb_row_format_named(name);
    if (names_text(name) || (format && !format->sparse))
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT, "takes text, csv, jsonl, parquet or arrow, not '%s'",
                   name);
}

/* Prose has commas too, so only its name shows a CSV file. */
static bool is_named_as_table(const char *name)
{
    const char *dot = strrchr(name, '.');
    GB_AUTO(gb_free) char *stem = gb_allocated(strndup(name, dot ? (size_t)(dot - name) : 0));
    return gb_has_extension(name, ".csv") || gb_has_extension(name, ".tsv") ||
           gb_has_extension(stem, ".csv") || gb_has_extension(stem, ".tsv");
}

static gb_status check_for_table(gb_input *input, const gb_sentence_options *options,
                                 bool *is_table, gb_error *err)
{
    static const char *const evident[] = {"parquet", "arrow", "jsonl"};
    const char *name = gb_input_name(input);
    *is_table =
        !names_text(options->reading.format) && (options->reading.format || options->column);
    if (names_text(options->reading.format) && options->column)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--column is for tables, and not for --format text");
    if (options->reading.format || options->column)
        return GB_OK;
    gb_view head;
    GB_TRY(gb_input_peek(input, HEAD_BYTES, &head, err));
    for (size_t i = 0; i < GB_COUNT(evident); i++)
        *is_table |= gb_row_format_named(evident[i])->recognise(head) == GB_FIT_SURE;
    if (strncmp(head.data, "%PDF-", 5) == 0)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is a PDF document; extract its text first, with pdftotext for one",
                       name);
    if (!*is_table && is_named_as_table(name))
        return gb_fail(
            err, GB_INVALID_ARGUMENT,
            "%s is named like a table; choose the column with the text with --column, or "
            "pass --format text to read whole lines",
            name);
    return GB_OK;
}

/* Without --column, it is the only one, or else the one that is called "text". */
static gb_status choose_column(column_text *own, const char *wanted, gb_error *err)
{
    if (wanted)
        return gb_row_reader_find(own->reader, wanted, &own->column, err);
    GB_AUTO(gb_free) char *names = gb_strdup("");
    size_t count = 0;
    for (size_t i = 0; i < gb_row_reader_column_count(own->reader); i++) {
        const gb_profile *column = gb_row_reader_column(own->reader, i);
        own->column = column->from_folder ? own->column : i;
        if (strcasecmp(column->name, "text") == 0 && !column->from_folder)
            return GB_OK;
        if (column->from_folder || ++count > MOST_LISTED)
            continue;
        GB_AUTO(gb_free) char *earlier = names;
        names = gb_format("%s%s%.30s", earlier, count > 1 ? ", " : "", column->name);
    }
    if (count == 1)
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "%s is a table of %s%s; choose the column with the text with --column",
                   own->stream.name, names, count > MOST_LISTED ? " and more" : "");
}

static char *append(column_text *own, gb_view text)
{
    if (own->capacity - own->size <= text.size) {
        own->capacity = 2 * (own->size + text.size) + 1;
        own->line = gb_resize(own->line, own->capacity, 1);
    }
    char *copy = memcpy(own->line + own->size, text.data, text.size);
    own->size += text.size;
    return copy;
}

/* An item of a list is one word, so "new york" becomes new_york. */
static gb_status append_cell(column_text *own, gb_datum cell, bool is_item, gb_error *err)
{
    char number[32] = "";
    if (cell.type == GB_DATUM_INTEGER)
        snprintf(number, sizeof number, "%" PRId64, cell.integer);
    else if (cell.type == GB_DATUM_UNSIGNED)
        snprintf(number, sizeof number, "%" PRIu64, cell.natural);
    else if (cell.type == GB_DATUM_REAL && cell.real == trunc(cell.real) &&
             fabs(cell.real) <= 0x1p53)
        snprintf(number, sizeof number, "%.0f", cell.real);
    else if (cell.type == GB_DATUM_BOOLEAN || (cell.type == GB_DATUM_REAL && !isnan(cell.real)))
        return gb_row_fail(own->reader, own->column, err, "this is neither text nor an id");
    const gb_view text = cell.type == GB_DATUM_TEXT ? cell.text : (gb_view){number, strlen(number)};
    if (memchr(text.data, '\0', text.size))
        return gb_row_fail(own->reader, own->column, err, "a NUL byte, so this is not text");
    char *copy = append(own, text);
    if (is_item)
        own->size -= text.size - gb_token_join(copy, text.size);
    append(own, (gb_view){" ", 1});
    return GB_OK;
}

static gb_status read_row(column_text *own, gb_error *err)
{
    gb_row row;
    own->given = own->size = 0;
    GB_TRY(gb_row_reader_next(own->reader, &row, err));
    own->ended = row.ended;
    if (row.ended)
        return GB_OK;
    const gb_datum cell = gb_row_datum(own->reader, own->column);
    if (cell.type != GB_DATUM_LIST)
        GB_TRY(append_cell(own, cell, false, err));
    for (size_t i = 0; cell.type == GB_DATUM_LIST && i < cell.list.count; i++)
        GB_TRY(append_cell(own, cell.list.items[i], true, err));
    append(own, (gb_view){"\n", 1});
    return GB_OK;
}

static gb_status produce(gb_stream *stream, gb_view *room, gb_error *err)
{
    column_text *own = (column_text *)stream;
    size_t filled = 0;
    while (filled < room->size && !own->ended) {
        if (own->given == own->size && read_row(own, err) != GB_OK) {
            own->size = 0;
            GB_TRY(gb_row_skip(own->reader, err));
        }
        const size_t size = GB_MIN(own->size - own->given, room->size - filled);
        if (size > 0)
            memcpy(room->data + filled, own->line + own->given, size);
        own->given += size;
        filled += size;
    }
    room->size = filled;
    return GB_OK;
}

static void release(gb_stream *stream)
{
    column_text *own = (column_text *)stream;
    gb_row_reader_destroy(&own->reader);
    gb_columns_clear(&own->columns);
    free(own->line);
}

static gb_status use_column(column_text *own, const char *wanted, bool *has_told, gb_error *err)
{
    GB_TRY(choose_column(own, wanted, err));
    const size_t count = gb_row_reader_column_count(own->reader);
    own->columns = (gb_columns){gb_alloc(count, sizeof(gb_column)), count, .label = count};
    for (size_t i = 0; i < count; i++)
        own->columns.items[i].name = gb_strdup(gb_row_reader_column(own->reader, i)->name);
    own->columns.items[own->column].role = GB_COLUMN_CATEGORICAL;
    gb_row_reader_use(own->reader, &own->columns);
    if (!has_told || !*has_told)
        gb_row_note(own->reader, "Reading %s as %s, with the text in column '%.60s'",
                    own->stream.name, gb_row_reader_format(own->reader)->title,
                    own->columns.items[own->column].name);
    if (has_told)
        *has_told = true;
    return GB_OK;
}

gb_status gb_sentences_open(gb_input **input, const gb_sentence_options *options,
                            gb_sentence_listener listener, gb_error *err)
{
    bool is_table = false;
    GB_TRY(check_for_table(*input, options, &is_table, err));
    if (!is_table)
        return GB_OK;
    GB_AUTO(gb_source_release) gb_source source = gb_source_copy(gb_input_source(*input));
    column_text *own = gb_stream_new(sizeof *own, source.name, NULL);
    GB_AUTO(gb_stream_destroy) gb_stream *text = &own->stream;
    text->produce = produce;
    text->release = release;
    const gb_row_source rows = {.opened = GB_MOVE(*input),
                                .watcher = listener.watcher,
                                .options = options->reading,
                                .shape = GB_TABLE_ROWS,
                                .may_be_empty = source.is_part,
                                .skipped = listener.skipped,
                                .note = listener.note,
                                .context = listener.context};
    GB_TRY(gb_row_reader_open(&rows, &own->reader, err));
    own->ended = gb_row_reader_file(own->reader)->is_empty;
    if (!own->ended)
        GB_TRY(use_column(own, options->column, listener.has_told, err));
    return gb_input_over(GB_MOVE(text), &source, false, (gb_input_options){listener.watcher}, input,
                         err);
}
