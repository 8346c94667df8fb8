#include "formats/tabular/row_reader.h"

#include "formats/tabular/row_state.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { MOST_FILE_NOTES = 8 };

static bool reads_part(const gb_row_reader *reader)
{
    return reader->source.part.size > 0;
}

static void close_file(gb_row_reader *reader)
{
    gb_row_file *file = &reader->file;
    if (reader->format)
        reader->format->close(file);
    reader->format = NULL;
    gb_input_destroy(&file->input);
    gb_row_file_forget_columns(file);
    *file = (gb_row_file){0};
    gb_folder_columns_release(&reader->folders);
}

static gb_status check_shape(const gb_row_reader *reader, const gb_row_format *format,
                             gb_error *err)
{
    const gb_row_shape shape = reader->source.shape;
    if (format->sparse && (shape == GB_TABLE_ROWS || shape == GB_LIST_ROWS))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s looks like a %s file, but a table is needed here; train logistic or fm "
                       "on it or, if it is a table, pass "
                       "--format csv",
                       gb_row_reader_name(reader), format->title);
    if (!format->sparse && shape == GB_SPARSE_ROWS)
        return gb_fail(err, GB_MALFORMED, "%s is not a LIBSVM file or the like, as %s was",
                       gb_row_reader_name(reader),
                       reader->columns ? "the first file" : "the model's input");
    return GB_OK;
}

/* A thousand parts of one table would each give the same note. */
static void relay_note(void *context, const char *text)
{
    gb_row_reader *reader = context;
    if (reader->file_notes++ < MOST_FILE_NOTES)
        gb_row_note(reader, "%s", text);
}

/* Takes the input. */
static gb_status open_file(gb_row_reader *reader, gb_input *input, gb_error *err)
{
    gb_row_source *source = &reader->source;
    gb_row_file *file = &reader->file;
    const bool is_later = reader->places || (source->columns && !source->chooses_roles);
    close_file(reader);
    *file =
        (gb_row_file){gb_input_source(input)->path,
                      input,
                      source->watcher,
                      &source->options,
                      source->part,
                      .keeps_empty_rows = source->shape == GB_SPARSE_ROWS ? !source->needs_label
                                                                          : !reader->needs_label,
                      .is_list = source->shape == GB_LIST_ROWS,
                      source->usual_names,
                      relay_note,
                      reader};
    file->is_later = is_later;
    if (!reader->columns && !source->trains && !file->is_list)
        file->all = source->sources;
    const gb_row_format *format = source->format;
    file->state = source->format_state;
    if (!format)
        GB_TRY(gb_row_format_of(input, &source->options, source->shape, &format, err));
    GB_TRY(check_shape(reader, format, err));
    if (source->shape == GB_ANY_ROWS)
        source->shape = format->sparse ? GB_SPARSE_ROWS : GB_TABLE_ROWS;
    if (reads_part(reader))
        GB_TRY(gb_folder_columns_read(source->part.layout, &reader->folders, err));
    else if (!format->sparse)
        gb_folder_columns_take(&reader->folders, gb_input_source(input));
    if (reader->columns && !file->is_list) {
        reader->stored_columns = gb_folder_columns_strip(&reader->folders, reader->columns);
        file->known = &reader->stored_columns;
    }
    reader->format = format;
    reader->started = false;
    file->counts_rows = format->binary || source->counts_rows;
    GB_TRY(format->open(file, err));
    gb_folder_columns_yield(&reader->folders, file);
    return GB_OK;
}

/* Goes on to the next file that has rows. If there is none, the last stays at hand. */
static gb_status find_file(gb_row_reader *reader, bool *found, gb_error *err)
{
    for (*found = false; !*found && (reader->source.opened || reader->inputs);) {
        gb_input *input = GB_MOVE(reader->source.opened);
        if (!input)
            GB_TRY(gb_inputs_next(reader->inputs, &input, err));
        if (!input) {
            gb_inputs_destroy(&reader->inputs);
            break;
        }
        GB_TRY(open_file(reader, input, err));
        *found = !reader->file.is_empty;
    }
    return GB_OK;
}

gb_status gb_row_reader_next_file(gb_row_reader *reader, bool *found, gb_error *err)
{
    GB_TRY(find_file(reader, found, err));
    if (*found)
        return reader->file.is_list ? gb_row_reader_select(reader, NULL, err)
                                    : gb_row_places_find(reader, err);
    if (reader->skipped > 0 && !reader->source.skipped && !reads_part(reader))
        gb_row_note(reader, "skipped %" PRIu64 " bad row%s in all", reader->skipped,
                    reader->skipped == 1 ? "" : "s");
    return GB_OK;
}

static gb_status tell_columns_in_use(gb_row_reader *reader, gb_error *err)
{
    GB_AUTO(gb_free) gb_column_role *roles = gb_alloc(reader->file.width + 1, sizeof *roles);
    for (size_t i = 0; i < reader->columns->count; i++) {
        if (reader->places[i] < reader->file.width && gb_row_reader_needs(reader, i))
            roles[reader->places[i]] = reader->columns->items[i].role;
    }
    return reader->format->use(&reader->file, roles, err);
}

static gb_status next_of_file(gb_row_reader *reader, gb_row *row, gb_error *err)
{
    gb_row_file *file = &reader->file;
    if (!reader->started && reader->format->use && !file->is_empty)
        GB_TRY(tell_columns_in_use(reader, err));
    file->rows += reader->started;
    reader->started = true;
    file->bad_row = false;
    *row = (gb_row){file->is_empty, .label = NAN, .weight = 1};
    return row->ended ? GB_OK : reader->format->next(file, row, err);
}

gb_status gb_row_reader_next(gb_row_reader *reader, gb_row *row, gb_error *err)
{
    gb_row_file *file = &reader->file;
    for (bool found = false;;) {
        GB_TRY(next_of_file(reader, row, err));
        if (!row->ended)
            break;
        file->is_empty = true;
        if (!file->is_list)
            GB_TRY(gb_row_reader_next_file(reader, &found, err));
        if (!found)
            return GB_OK;
    }
    if (reader->format->sparse)
        return GB_OK;
    if (file->renamed)
        GB_TRY(gb_row_places_find(reader, err));
    file->renamed = false;
    /* Without a header, it is for the caller to judge the further cells of a list's row. */
    const bool is_ragged = file->is_list && row->cells;
    const bool stays =
        reader->in_order || (is_ragged && row->count > file->width && !file->has_header);
    if (!stays)
        gb_row_places_arrange(reader, row);
    if (!stays || !is_ragged)
        row->count = reader->columns->count;
    reader->cells = row->cells;
    reader->data = row->data;
    return GB_OK;
}

static void adopt_file_columns(gb_row_reader *reader)
{
    const gb_sources sources = reader->source.sources;
    gb_folder_columns_profile(&reader->folders, sources, &reader->source.options);
    const size_t count = gb_row_reader_file_width(reader);
    reader->own_columns = (gb_columns){gb_alloc(count, sizeof(gb_column)), count, count};
    for (size_t i = 0; i < count; i++) {
        reader->own_columns.items[i] =
            (gb_column){gb_strdup(gb_row_places_profile(reader, i)->name), GB_COLUMN_CATEGORICAL};
    }
    reader->columns = &reader->own_columns;
}

gb_status gb_row_reader_select(gb_row_reader *reader, const gb_columns *columns, gb_error *err)
{
    gb_columns_clear(&reader->own_columns);
    reader->columns = reader->source.columns = columns;
    if (!columns)
        adopt_file_columns(reader);
    const size_t count = reader->columns->count;
    reader->places = gb_resize(reader->places, count, sizeof *reader->places);
    reader->arranged_cells =
        gb_resize(reader->arranged_cells, count, sizeof *reader->arranged_cells);
    reader->arranged_data = gb_resize(reader->arranged_data, count, sizeof *reader->arranged_data);
    reader->profiles = gb_resize(reader->profiles, count, sizeof *reader->profiles);
    GB_TRY(gb_row_places_find(reader, err));
    for (size_t i = 0; i < count; i++) {
        const size_t place = reader->places[i];
        reader->profiles[i] =
            place == GB_NO_COLUMN ? (gb_profile){0} : *gb_row_places_profile(reader, place);
        reader->profiles[i].name = reader->columns->items[i].name;
    }
    return GB_OK;
}

static gb_status count_lines(gb_source range, gb_input_options options, uint64_t *lines,
                             gb_error *err)
{
    GB_AUTO(gb_inputs_destroy) gb_inputs *inputs = gb_inputs_of((gb_sources){&range, 1}, options);
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    GB_TRY(gb_inputs_next(inputs, &input, err));
    for (gb_view text = {.size = 1}; input && text.size > 0; gb_input_skip(input, text.size)) {
        GB_TRY(gb_input_peek(input, 1, &text, err));
        for (size_t i = 0; i < text.size; i++)
            *lines += text.data[i] == '\n';
    }
    return GB_OK;
}

/* Makes the source's one file a range of lines, unless its format finds its parts itself. */
static gb_status narrow_to_part(gb_row_reader *reader, gb_input_options options, gb_error *err)
{
    gb_row_source *source = &reader->source;
    gb_row_part *part = &source->part;
    gb_reader in = gb_read(part->layout, err);
    source->options.format = gb_need_str(&in, "format");
    GB_TRY(in.status);
    GB_TRY(gb_row_format_check(source->options.format, err));
    if (source->opened || gb_row_format_named(source->options.format)->binary)
        return GB_OK;
    if (source->sources.count != 1)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a part must be of one file");
    reader->range = source->sources.items[0];
    source->sources.items = &reader->range;
    reader->range.start = 0;
    reader->range.end = part->offset;
    if (part->offset > 0 && !part->lines_before && !part->own_lines)
        GB_TRY(count_lines(reader->range, options, &part->lines_before, err));
    reader->range.start = part->offset;
    reader->range.end = part->offset + part->size;
    return GB_OK;
}

static gb_status find_inputs(gb_row_reader *reader, gb_error *err)
{
    gb_row_source *source = &reader->source;
    const gb_input_options options = {source->watcher, source->options.encoding};
    if (!source->opened && source->sources.count == 0) {
        GB_TRY(gb_sources_find(source->paths, source->path_count, source->watcher, &reader->found,
                               err));
        source->sources = reader->found;
    }
    if (reads_part(reader))
        GB_TRY(narrow_to_part(reader, options, err));
    if (!source->opened)
        reader->inputs = gb_inputs_of(source->sources, options);
    return GB_OK;
}

gb_status gb_row_reader_open(const gb_row_source *source, gb_row_reader **reader, gb_error *err)
{
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *fresh = gb_alloc(1, sizeof *fresh);
    fresh->source = *source;
    fresh->inputs = GB_MOVE(fresh->source.further);
    fresh->columns = source->columns;
    fresh->needs_label =
        source->needs_label || (!source->columns && source->shape != GB_SPARSE_ROWS);
    if (source->columns)
        fresh->source.shape = GB_TABLE_ROWS;
    bool found = false;
    GB_TRY(find_inputs(fresh, err));
    GB_TRY(find_file(fresh, &found, err));
    if (!fresh->format)
        return gb_fail(err, GB_MALFORMED, "%s is empty", fresh->source.sources.items[0].name);
    if (!found && !source->may_be_empty && !reads_part(fresh))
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
    gb_inputs_destroy(&reader->inputs);
    gb_sources_release(&reader->found);
    gb_columns_clear(&reader->own_columns);
    free(reader->profiles);
    free(reader->places);
    free(reader->arranged_cells);
    free(reader->arranged_data);
    gb_free(readerp);
}

bool gb_row_reader_layout(const gb_row_reader *reader, gb_node map)
{
    gb_put_str(map, "format", reader->format->name);
    gb_folder_columns_write(&reader->folders, map);
    return !reader->format->layout || reader->format->layout(&reader->file, map);
}

const gb_row_format *gb_row_reader_format(const gb_row_reader *reader)
{
    return reader->format;
}

const gb_row_file *gb_row_reader_file(const gb_row_reader *reader)
{
    return &reader->file;
}

size_t gb_row_reader_place(const gb_row_reader *reader, size_t column)
{
    return reader->places[column];
}

size_t gb_row_reader_file_width(const gb_row_reader *reader)
{
    return reader->file.width + reader->folders.count;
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
