/* Matches the columns of a row reader with those of its file at hand. */
#include "formats/tabular/row_state.h"

#include "formats/tabular/row_reader.h"
#include "formats/text/unicode.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static char nothing[GB_INPUT_PADDING];

static gb_view view_of(const char *text)
{
    return (gb_view){(char *)text, strlen(text)};
}

bool gb_column_names_alike(const char *one, const char *other)
{
    if (gb_view_is_ascii(view_of(one)) && gb_view_is_ascii(view_of(other)))
        return gb_names_alike(view_of(one), other);
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer first = {0};
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer second = {0};
    return gb_names_alike(gb_unicode_fold(view_of(one), &first),
                          gb_unicode_fold(view_of(other), &second).data);
}

const gb_profile *gb_row_places_profile(const gb_row_reader *reader, size_t place)
{
    const size_t width = reader->file.width;
    return place < width ? &reader->file.columns[place] : &reader->folders.profiles[place - width];
}

/* Among the places from `first` on. */
static void place_by_name(gb_row_reader *reader, size_t first, bool *taken)
{
    const size_t count = gb_row_reader_file_width(reader) - first;
    for (int loosely = 0; loosely < 2; loosely++) {
        for (size_t i = 0; i < reader->columns->count; i++) {
            const char *name = reader->columns->items[i].name;
            for (size_t step = 0; step < count && reader->places[i] == GB_NO_COLUMN; step++) {
                const size_t place = first + (i + step) % count;
                const char *own = gb_row_places_profile(reader, place)->name;
                if (!taken[place] &&
                    (loosely ? gb_column_names_alike(own, name) : strcmp(own, name) == 0))
                    taken[reader->places[i] = place] = true;
            }
        }
    }
}

/* A file without names has all columns, or all but the label, or just those that are needed. */
static gb_status place_by_position(gb_row_reader *reader, gb_error *err)
{
    const gb_columns *columns = reader->columns;
    const gb_row_file *file = &reader->file;
    size_t expected = 0;
    for (int left_out = 0; left_out < 3; left_out++) {
        size_t width = 0;
        for (size_t i = 0; i < columns->count; i++) {
            size_t *place = &reader->places[i];
            const bool absent =
                !gb_row_reader_requires(reader, i) &&
                (left_out == 2 || (left_out == 1 && columns->items[i].role >= GB_COLUMN_LABEL));
            if (*place < file->width || *place == GB_NO_COLUMN) /* and not in a folder's name */
                *place = absent ? GB_NO_COLUMN : GB_MIN(width, file->width - 1);
            width += *place < file->width;
        }
        if (width == file->width)
            return GB_OK;
        expected = GB_MAX(expected, width);
    }
    return gb_fail(err, GB_MALFORMED,
                   "%s, line %" PRIu64 ": %zu columns where %zu are expected, and no names to "
                   "match them by%s",
                   gb_input_name(file->input), file->line + 1, file->width, expected,
                   gb_columns_are_numbered(&reader->stored_columns)
                       ? ""
                       : gb_row_reader_header_advice(reader));
}

/* The first file of a training decides the columns. */
static void tell_of_extra(gb_row_reader *reader, const bool *taken)
{
    if (!gb_row_reader_trains(reader) || reader->source.chooses_roles)
        return;
    for (size_t i = 0; i < reader->file.width && !reader->told_of_extra; i++) {
        reader->told_of_extra = !taken[i] && reader->file.columns[i].named;
        if (reader->told_of_extra)
            gb_row_note(reader,
                        "The column '%.60s' is left out, since a file such as '%s' has it but the "
                        "first does not",
                        reader->file.columns[i].name, gb_row_reader_name(reader));
    }
}

gb_status gb_row_places_find(gb_row_reader *reader, gb_error *err)
{
    const gb_row_file *file = &reader->file;
    const size_t count = reader->columns->count;
    for (size_t i = 0; i < count; i++)
        reader->places[i] = GB_NO_COLUMN;
    if (file->is_empty)
        return GB_OK;
    GB_AUTO(gb_free) bool *taken = gb_alloc(gb_row_reader_file_width(reader) + 1, sizeof *taken);
    reader->stored_columns = gb_folder_columns_strip(&reader->folders, reader->columns);
    const bool by_name = file->has_header && !gb_columns_are_numbered(&reader->stored_columns);
    place_by_name(reader, by_name ? 0 : file->width, taken);
    if (by_name)
        tell_of_extra(reader, taken);
    else
        GB_TRY(place_by_position(reader, err));
    reader->in_order = file->options->missing.count == 0;
    for (size_t i = 0; i < count; i++) {
        reader->in_order &= reader->places[i] == i && i < file->width;
        if (reader->places[i] != GB_NO_COLUMN || !gb_row_reader_needs(reader, i))
            continue;
        const char *name = reader->columns->items[i].name;
        if (!gb_row_reader_requires(reader, i)) {
            gb_row_note(
                reader,
                "The rows of a file such as '%s' weigh alike, since it has no column '%.60s'",
                gb_row_reader_name(reader), name);
            continue;
        }
        if (!reader->format->binary && file->separator)
            return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": the header has no column '%s'",
                           gb_input_name(file->input), file->part.lines_before + file->line, name);
        return gb_fail(err, GB_MALFORMED, "%s has no column '%s'", gb_input_name(file->input),
                       name);
    }
    return GB_OK;
}

void gb_row_places_arrange(gb_row_reader *reader, gb_row *row)
{
    const gb_read_options *options = reader->file.options;
    const size_t width = reader->file.width;
    const size_t given = reader->file.is_list && row->cells ? row->count : width;
    for (size_t i = 0; i < reader->columns->count; i++) {
        const size_t place = reader->places[i];
        gb_datum cell = {GB_DATUM_TEXT, .text = {nothing, 0}};
        if (place < GB_MIN(given, width) && row->cells)
            cell.text = row->cells[place];
        else if (place < GB_MIN(given, width))
            cell = row->data[place];
        else if (place >= width && place != GB_NO_COLUMN)
            cell.text = reader->folders.values[place - width];
        if (options->missing.count > 0 && gb_read_is_missing(options, cell))
            cell = (gb_datum){GB_DATUM_TEXT, .text = {nothing, 0}};
        if (row->cells)
            reader->arranged_cells[i] = cell.text;
        else
            reader->arranged_data[i] =
                cell.type == GB_DATUM_TEXT && cell.text.data == nothing ? (gb_datum){0} : cell;
    }
    row->cells = row->cells ? reader->arranged_cells : NULL;
    row->data = row->data ? reader->arranged_data : NULL;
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
            if (loosely ? gb_column_names_alike(name, own) : strcmp(name, own) == 0)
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
