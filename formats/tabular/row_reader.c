#include "formats/tabular/row_reader.h"

#include "formats/tabular/row_state.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SHOWN_BAD_ROWS = 5 };

static char nothing[GB_INPUT_PADDING];

const char *gb_row_reader_header_advice(const gb_row_reader *reader)
{
    return reader->file.header_advice ? reader->file.header_advice : "";
}

gb_status gb_row_fail(gb_row_reader *reader, size_t column, gb_error *err, const char *format, ...)
{
    char sentence[sizeof err->text];
    va_list args;
    va_start(args, format);
    vsnprintf(sentence, sizeof sentence, format, args);
    va_end(args);
    const size_t place = column == GB_NO_COLUMN ? column : reader->places[column];
    return gb_row_file_fail(&reader->file, place, err, "%s", sentence);
}

static void note(const gb_row_reader *reader, char *owned_text)
{
    if (reader->source.note)
        reader->source.note(reader->source.context, owned_text);
    free(owned_text);
}

gb_status gb_row_skip(gb_row_reader *reader, gb_error *err)
{
    const uint64_t most = reader->source.options.max_bad_rows;
    if (!reader->file.bad_row || most == 0)
        return err->code;
    if (reader->skipped == most)
        return gb_explain(err, "more bad rows than --max-bad-rows %" PRIu64, most);
    reader->file.bad_row = false;
    if (++reader->skipped <= SHOWN_BAD_ROWS)
        note(reader, gb_format("skipped %s", err->text));
    return GB_OK;
}

uint64_t gb_row_reader_skipped(const gb_row_reader *reader)
{
    return reader->skipped;
}

static gb_view view_of(const char *text)
{
    return (gb_view){(char *)text, strlen(text)};
}

static bool is_needed(const gb_row_reader *reader, size_t column)
{
    const gb_column_role role = reader->columns->items[column].role;
    return role >= GB_COLUMN_LABEL ? reader->needs_label : role != GB_COLUMN_IGNORED;
}

static gb_status place_by_name(gb_row_reader *reader, gb_error *err)
{
    const size_t width = reader->file.width;
    GB_AUTO(gb_free) bool *taken = gb_alloc(width, sizeof *taken);
    for (int loosely = 0; loosely < 2; loosely++) {
        for (size_t i = 0; i < reader->columns->count; i++) {
            const char *name = reader->columns->items[i].name;
            for (size_t step = 0; step < width && reader->places[i] == GB_NO_COLUMN; step++) {
                const size_t place = (i + step) % width;
                const char *own = reader->file.columns[place].name;
                if (!taken[place] &&
                    (loosely ? gb_names_alike(view_of(own), name) : strcmp(own, name) == 0))
                    taken[reader->places[i] = place] = true;
            }
            if (loosely && reader->places[i] == GB_NO_COLUMN && is_needed(reader, i))
                return gb_fail(err, GB_MALFORMED,
                               "%s, line %" PRIu64 ": the header has no column '%s'",
                               gb_input_name(reader->file.input), reader->file.line, name);
        }
    }
    return GB_OK;
}

/* A file without names has all columns, or all but the label, or just those that are needed. */
static gb_status place_by_position(gb_row_reader *reader, gb_error *err)
{
    const gb_columns *columns = reader->columns;
    for (int left_out = 0; left_out < 3; left_out++) {
        size_t width = 0;
        for (size_t i = 0; i < columns->count; i++) {
            const bool absent =
                !is_needed(reader, i) &&
                (left_out == 2 || (left_out == 1 && columns->items[i].role >= GB_COLUMN_LABEL));
            reader->places[i] = absent ? GB_NO_COLUMN : width++;
        }
        if (width == reader->file.width)
            return GB_OK;
    }
    return gb_fail(err, GB_MALFORMED,
                   "%s, line %" PRIu64 ": %zu columns where %zu are expected, and no names to "
                   "match them by%s",
                   gb_input_name(reader->file.input), reader->file.line + 1, reader->file.width,
                   columns->count,
                   gb_columns_are_numbered(columns) ? "" : gb_row_reader_header_advice(reader));
}

static gb_status place_columns(gb_row_reader *reader, gb_error *err)
{
    const size_t count = reader->columns->count;
    for (size_t i = 0; i < count; i++)
        reader->places[i] = GB_NO_COLUMN;
    const bool by_name = reader->file.has_header && !gb_columns_are_numbered(reader->columns);
    GB_TRY(by_name ? place_by_name(reader, err) : place_by_position(reader, err));
    reader->in_order = true;
    for (size_t i = 0; i < count; i++)
        reader->in_order &= reader->places[i] == i;
    return GB_OK;
}

static void close_file(gb_row_reader *reader)
{
    gb_row_file *file = &reader->file;
    if (reader->format)
        reader->format->close(file);
    reader->format = NULL;
    gb_input_destroy(&file->input);
    for (size_t i = 0; i < file->width; i++)
        free((char *)file->columns[i].name);
    free(file->columns);
    *file = (gb_row_file){0};
}

static gb_status open_next_file(gb_row_reader *reader, gb_error *err)
{
    gb_row_source *source = &reader->source;
    gb_row_file *file = &reader->file;
    close_file(reader);
    *file = (gb_row_file){source->paths[reader->next_path++],
                          GB_MOVE(source->opened),
                          source->watcher,
                          &source->options,
                          source->part,
                          reader->columns,
                          !reader->needs_label};
    if (!file->input)
        GB_TRY(gb_input_open(file->path, source->watcher, &file->input, err));
    const gb_row_format *format = NULL;
    GB_TRY(gb_row_format_of(file->input, &source->options, source->shape, &format, err));
    if (source->shape == GB_TABLE_ROWS && format->sparse)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s looks like a %s file, but a table is needed here; if it is one, pass "
                       "--format csv",
                       gb_input_name(file->input), format->title);
    if (source->shape == GB_SPARSE_ROWS && !format->sparse)
        return gb_fail(err, GB_MALFORMED,
                       "%s is not a LIBSVM file or the like, as the model's input was",
                       gb_input_name(file->input));
    source->shape = format->sparse ? GB_SPARSE_ROWS : GB_TABLE_ROWS;
    reader->format = format;
    reader->started = false;
    file->counts_rows = format->binary;
    return format->open(file, err);
}

static gb_status tell_columns_in_use(gb_row_reader *reader, gb_error *err)
{
    GB_AUTO(gb_free) gb_column_role *used = gb_alloc(reader->file.width + 1, sizeof *used);
    for (size_t i = 0; i < reader->columns->count; i++) {
        if (reader->places[i] != GB_NO_COLUMN && is_needed(reader, i))
            used[reader->places[i]] = reader->columns->items[i].role;
    }
    return reader->format->use(&reader->file, used, err);
}

static void arrange(gb_row_reader *reader, gb_row *row)
{
    const size_t *places = reader->places;
    for (size_t i = 0; row->cells && i < row->count; i++)
        reader->arranged_cells[i] =
            places[i] == GB_NO_COLUMN ? (gb_view){nothing, 0} : row->cells[places[i]];
    for (size_t i = 0; row->data && i < row->count; i++)
        reader->arranged_data[i] = places[i] == GB_NO_COLUMN ? (gb_datum){0} : row->data[places[i]];
    row->cells = row->cells ? reader->arranged_cells : NULL;
    row->data = row->data ? reader->arranged_data : NULL;
}

gb_status gb_row_reader_next(gb_row_reader *reader, gb_row *row, gb_error *err)
{
    gb_row_file *file = &reader->file;
    for (;;) {
        if (!reader->started && reader->format->use && !file->is_empty)
            GB_TRY(tell_columns_in_use(reader, err));
        file->rows += reader->started;
        reader->started = true;
        file->bad_row = false;
        *row = (gb_row){file->is_empty, .label = NAN, .weight = 1};
        if (!row->ended)
            GB_TRY(reader->format->next(file, row, err));
        if (!row->ended)
            break;
        if (reader->next_path == reader->source.path_count) {
            if (reader->skipped > 0)
                note(reader, gb_format("skipped %" PRIu64 " bad row%s in all", reader->skipped,
                                       reader->skipped == 1 ? "" : "s"));
            return GB_OK;
        }
        GB_TRY(open_next_file(reader, err));
        if (!file->is_empty)
            GB_TRY(place_columns(reader, err));
    }
    if (reader->format->sparse)
        return GB_OK;
    if (file->renamed)
        GB_TRY(place_columns(reader, err));
    file->renamed = false;
    row->count = reader->columns->count;
    if (!reader->in_order)
        arrange(reader, row);
    reader->cells = row->cells;
    reader->data = row->data;
    return GB_OK;
}

static void adopt_first_columns(gb_row_reader *reader)
{
    const size_t count = reader->file.width;
    reader->own_columns = (gb_columns){gb_alloc(count, sizeof(gb_column)), count, count};
    for (size_t i = 0; i < count; i++) {
        reader->own_columns.items[i] =
            (gb_column){gb_strdup(reader->file.columns[i].name), GB_COLUMN_CATEGORICAL};
    }
    reader->columns = &reader->own_columns;
}

gb_status gb_row_reader_select(gb_row_reader *reader, const gb_columns *columns, gb_error *err)
{
    gb_columns_clear(&reader->own_columns);
    reader->columns = reader->source.columns = columns;
    if (!columns)
        adopt_first_columns(reader);
    const size_t count = reader->columns->count;
    reader->places = gb_resize(reader->places, count, sizeof *reader->places);
    reader->arranged_cells =
        gb_resize(reader->arranged_cells, count, sizeof *reader->arranged_cells);
    reader->arranged_data = gb_resize(reader->arranged_data, count, sizeof *reader->arranged_data);
    reader->profiles = gb_resize(reader->profiles, count, sizeof *reader->profiles);
    GB_TRY(place_columns(reader, err));
    for (size_t i = 0; i < count; i++) {
        const size_t place = reader->places[i];
        reader->profiles[i] = place == GB_NO_COLUMN ? (gb_profile){0} : reader->file.columns[place];
        reader->profiles[i].name = reader->columns->items[i].name;
    }
    return GB_OK;
}

size_t gb_row_reader_place(const gb_row_reader *reader, size_t column)
{
    return reader->places[column];
}

size_t gb_row_reader_file_width(const gb_row_reader *reader)
{
    return reader->file.width;
}

gb_status gb_row_reader_open(const gb_row_source *source, gb_row_reader **reader, gb_error *err)
{
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *fresh = gb_alloc(1, sizeof *fresh);
    fresh->source = *source;
    fresh->columns = source->columns;
    fresh->needs_label = source->needs_label || !source->columns;
    if (source->columns)
        fresh->source.shape = GB_TABLE_ROWS;
    GB_TRY(gb_input_check(source->paths, source->path_count, err));
    do
        GB_TRY(open_next_file(fresh, err));
    while (fresh->file.is_empty && fresh->next_path < source->path_count);
    if (fresh->file.is_empty)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data", gb_row_reader_name(fresh));
    GB_TRY(gb_row_reader_select(fresh, source->columns, err));
    *reader = GB_MOVE(fresh);
    return GB_OK;
}

void gb_row_reader_destroy(gb_row_reader **readerp)
{
    gb_row_reader *reader = *readerp;
    if (!reader)
        return;
    gb_input_destroy(&reader->source.opened);
    close_file(reader);
    gb_columns_clear(&reader->own_columns);
    free(reader->profiles);
    free(reader->places);
    free(reader->arranged_cells);
    free(reader->arranged_data);
    gb_free(readerp);
}

const gb_row_format *gb_row_reader_format(const gb_row_reader *reader)
{
    return reader->format;
}

bool gb_row_reader_layout(const gb_row_reader *reader, gb_node map)
{
    gb_put_str(map, "format", reader->format->name);
    return !reader->format->layout || reader->format->layout(&reader->file, map);
}

size_t gb_row_reader_column_count(const gb_row_reader *reader)
{
    return reader->columns->count;
}

const gb_profile *gb_row_reader_column(const gb_row_reader *reader, size_t column)
{
    return &reader->profiles[column];
}

const char *gb_row_reader_name(const gb_row_reader *reader)
{
    return gb_input_name(reader->file.input);
}

void gb_row_reader_use(gb_row_reader *reader, const gb_columns *columns)
{
    reader->columns = columns;
}

gb_status gb_row_reader_find(const gb_row_reader *reader, const char *name, size_t *column,
                             gb_error *err)
{
    const size_t count = reader->columns->count;
    char *end = NULL;
    const long long number = strtoll(name, &end, 10);
    const bool is_number = end > name && !*end;
    for (int loosely = 0; loosely < 2 - is_number; loosely++) {
        for (*column = 0; *column < count; ++*column) {
            const char *own = reader->profiles[*column].name;
            if (loosely ? gb_names_alike(view_of(name), own) : strcmp(name, own) == 0)
                return GB_OK;
        }
    }
    *column = number > 0 ? (size_t)number - 1 : count + (size_t)number;
    if (is_number && *column < count)
        return GB_OK;

    if (!reader->file.has_header)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s has no column '%.60s'; its columns have only the numbers 1 to %zu%s",
                       gb_input_name(reader->file.input), name, count,
                       gb_row_reader_header_advice(reader));
    char names[200] = "";
    for (size_t i = 0, used = 0; i < count && used < sizeof names; i++)
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 reader->profiles[i].name);
    return gb_fail(err, GB_INVALID_ARGUMENT, "%s has no column '%.60s'; its %zu columns are %s%s",
                   gb_input_name(reader->file.input), name, count, names,
                   strlen(names) == sizeof names - 1 ? "..." : "");
}

void gb_row_note(const gb_row_reader *reader, const char *format, ...)
{
    char text[512];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    note(reader, gb_strdup(text));
}

bool gb_row_reader_has_header(const gb_row_reader *reader)
{
    return reader->file.has_header;
}

const gb_columns *gb_row_reader_columns(const gb_row_reader *reader)
{
    return reader->columns;
}

const char *gb_row_reader_manner(const gb_row_reader *reader)
{
    return reader->file.manner;
}
