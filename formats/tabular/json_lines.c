#include "formats/tabular/json_lines.h"

#include "formats/tabular/json_row.h"
#include "formats/tabular/lines.h"
#include "formats/tabular/record.h"
#include "formats/text/inputs.h"
#include "protocol/reader.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLE_BYTES = 1 << 20, PIPE_SAMPLE_BYTES = 16 << 20 };

typedef struct {
    gb_lines lines;
    gb_typed_columns columns;
    gb_json_row *parser;
    bool hides, told_of_key;
} json_file;

/* What the cells of a field have been. */
enum {
    SEEN_TEXT = 1,
    SEEN_QUOTED_FRACTION = 2,
    SEEN_LIST = 4,
    SEEN_EMPTY_LIST = 8,
    SEEN_OTHER = 16
};

typedef struct {
    uint8_t *seen;
    size_t count;
    uint64_t rows;
} json_survey;

/* Also the fence around lines that were copied from Markdown. */
static bool is_comment(const char *line)
{
    return *line == '#' || strncmp(line, "//", 2) == 0 || strncmp(line, "```", 3) == 0;
}

static bool starts_object(const char *at)
{
    if (*at++ != '{')
        return false;
    at += strspn(at, " \t\r\n");
    return *at == '"' || *at == '\'' || (*at == '}' && at[strspn(at + 1, " ") + 1] < ' ');
}

/* By the first line or, if that is damaged, by most of them. */
static gb_fit json_lines_recognise(gb_view head)
{
    size_t objects = 0, others = 0;
    const char *at = gb_view_without_mark(head).data;
    while (*(at += strspn(at, " \t\r\n"))) {
        const size_t size = strcspn(at, "\r\n");
        if (starts_object(at) && objects + others == 0)
            return GB_FIT_SURE;
        objects += starts_object(at) && at[size - 1] == '}';
        others += !starts_object(at) && !is_comment(at);
        at += size;
    }
    return objects > 0 && objects >= others ? GB_FIT_SURE : GB_FIT_NONE;
}

static gb_status next_line(gb_lines *lines, gb_view *line, gb_error *err)
{
    do
        GB_TRY(gb_lines_next(lines, line, err));
    while (line->size > 0 && is_comment(line->data));
    return GB_OK;
}

static uint8_t kind_of(gb_datum cell)
{
    double value = 0;
    if (cell.type == GB_DATUM_TEXT)
        return gb_cell_read_plain(cell.text, true, &value) && value != floor(value)
                   ? SEEN_QUOTED_FRACTION
                   : SEEN_TEXT;
    if (cell.type == GB_DATUM_LIST)
        return cell.list.count ? SEEN_LIST : SEEN_EMPTY_LIST;
    return cell.type == GB_DATUM_MISSING ? 0 : SEEN_OTHER;
}

/* Finds the keys of the lines, and profiles their values on about a megabyte each. Lines with a
 * fault are left for `next` to report. */
static gb_status survey_lines(gb_row_file *file, gb_lines lines, json_survey *survey, gb_error *err)
{
    json_file *json = file->state;
    gb_typed_columns *columns = &json->columns;
    uint64_t bytes = 0, sample_rows = 0;
    for (gb_view line;; survey->rows++) {
        GB_TRY(next_line(&lines, &line, err));
        if (line.size == 0)
            return GB_OK;
        sample_rows += bytes < SAMPLE_BYTES;
        bytes += line.size;
        const gb_datum *cells = NULL;
        const gb_status status = gb_json_row_parse(json->parser, line, &cells, err);
        if (survey->count < columns->count) {
            survey->seen = gb_resize(survey->seen, columns->count, 1);
            memset(survey->seen + survey->count, 0, columns->count - survey->count);
            survey->count = columns->count;
        }
        if (status != GB_OK && survey->rows == 0 && file->options->max_bad_rows == 0) {
            file->line = lines.number;
            return gb_row_file_fail(file, GB_NO_COLUMN, err, "%s", err->text);
        }
        for (size_t i = 0; status == GB_OK && i < columns->count; i++) {
            gb_typed_field *field = &columns->fields[i];
            if (field->profile.filled < sample_rows)
                gb_typed_field_survey(field, cells[i], file->options);
            survey->seen[i] |= kind_of(cells[i]);
        }
    }
}

/* Columns are chosen before training starts, so a file that can be read twice is searched to its
 * end for keys. */
static gb_status survey_file(gb_row_file *file, json_survey *survey, gb_error *err)
{
    json_file *json = file->state;
    gb_source source = *gb_input_source(file->input);
    const size_t least = file->known || source.version ? SAMPLE_BYTES : PIPE_SAMPLE_BYTES;
    GB_TRY(gb_lines_refill(&json->lines, least, err));
    if (file->known || json->lines.is_last || !source.version) {
        gb_lines sample = json->lines;
        sample.stays = true;
        return survey_lines(file, sample, survey, err);
    }
    const gb_input_options options = {file->watcher, file->options->encoding};
    GB_AUTO(gb_inputs_destroy) gb_inputs *inputs = gb_inputs_of((gb_sources){&source, 1}, options);
    GB_AUTO(gb_input_destroy) gb_input *again = NULL;
    GB_TRY(gb_inputs_next(inputs, &again, err));
    return again ? survey_lines(file, (gb_lines){again}, survey, err) : GB_OK;
}

/* Spark leaves out a key where it is null, so a whole part may lack one. This looks at the start of
 * other files, from the last one back. Their faults are reported when they are read. */
static void survey_others(gb_row_file *file, json_survey *survey)
{
    enum { MOST_FILES = 64 };
    const gb_input_options options = {file->watcher, file->options->encoding};
    const size_t step = file->all.count / MOST_FILES + 1;
    gb_error ignored;
    for (size_t back = 1; back < file->all.count; back += step) {
        gb_source *source = &file->all.items[file->all.count - back];
        if (!source->version && !source->read_at)
            continue;
        GB_AUTO(gb_inputs_destroy)
        gb_inputs *inputs = gb_inputs_of((gb_sources){source, 1}, options);
        GB_AUTO(gb_input_destroy) gb_input *input = NULL;
        if (gb_inputs_next(inputs, &input, &ignored) != GB_OK || !input)
            continue;
        gb_lines sample = {input};
        if (gb_lines_refill(&sample, SAMPLE_BYTES, &ignored) != GB_OK || sample.text.size == 0 ||
            !starts_object(gb_view_without_mark(sample.text).data))
            continue;
        sample.stays = true;
        survey_lines(file, sample, survey, &ignored);
    }
}

/* The null in "user": null is no column beside "user.age". */
static void hide_parents(json_file *json, const json_survey *survey)
{
    gb_typed_columns *columns = &json->columns;
    for (size_t i = 0; i < columns->count; i++) {
        GB_AUTO(gb_free) char *key = gb_format(".%s", columns->fields[i].profile.name);
        for (char *dot; (dot = strrchr(key + 1, '.'));) {
            *dot = '\0';
            const size_t parent = gb_typed_columns_find(columns, key);
            if (parent < survey->count && !(survey->seen[parent] & ~SEEN_EMPTY_LIST))
                json->hides = columns->fields[parent].hidden = true;
        }
    }
}

static bool is_spelled_otherwise(const gb_row_file *file, size_t surveyed, const char *name)
{
    const gb_typed_field *fields = ((const json_file *)file->state)->columns.fields;
    const gb_view view = {(char *)name, strlen(name)};
    for (size_t i = 0; i < surveyed; i++) {
        if (fields[i].role == GB_COLUMN_IGNORED && gb_names_alike(view, fields[i].profile.name))
            return true;
    }
    return false;
}

static char *key_of_column(const gb_typed_columns *columns, const char *name)
{
    size_t index = 0;
    GB_AUTO(gb_free) char *own = gb_format(".%s", name);
    char *vector = gb_typed_columns_find(columns, own) == GB_NO_COLUMN
                       ? gb_vector_entry_key(name, &index)
                       : NULL;
    return vector ? vector : GB_MOVE(own);
}

/* A key that the sample lacks may come later, and is missing until then. */
static gb_status add_known_keys(gb_row_file *file, gb_error *err)
{
    gb_typed_columns *columns = &((json_file *)file->state)->columns;
    const gb_columns *known = file->known;
    const size_t surveyed = columns->count;
    size_t absent = 0, wanted = 0;
    for (int adding = 0; adding < 2; adding++) {
        for (size_t i = 0; i < known->count; i++) {
            if (known->items[i].role == GB_COLUMN_IGNORED)
                continue;
            GB_AUTO(gb_free) char *key = key_of_column(columns, known->items[i].name);
            const size_t field = gb_typed_columns_find(columns, key);
            if (field != GB_NO_COLUMN) {
                columns->fields[field].role = known->items[i].role;
                columns->fields[field].hidden = false;
            } else if (adding && known->items[i].role != GB_COLUMN_WEIGHT &&
                       !is_spelled_otherwise(file, surveyed, key + 1)) {
                GB_TRY(gb_typed_columns_add(columns, key, err));
            }
            const bool counts = adding && known->items[i].role < GB_COLUMN_LABEL;
            wanted += counts;
            absent += counts && columns->count > surveyed &&
                      gb_typed_columns_find(columns, key) - surveyed < columns->count - surveyed;
        }
    }
    if (surveyed > 0 && wanted > 0 && absent == wanted)
        return gb_fail(err, GB_MALFORMED,
                       "%s has none of the keys that are needed, such as '%.60s'",
                       gb_input_name(file->input), columns->fields[surveyed].profile.name);
    return GB_OK;
}

/* By default pandas writes one object of columns, as in {"age": {"0": 31, "1": 47}}. */
static bool holds_columns(const json_file *json, const json_survey *survey)
{
    for (size_t i = 0; i < survey->count; i++) {
        if (!strchr(json->columns.fields[i].profile.name, '.') && survey->seen[i] != SEEN_LIST)
            return false;
    }
    return survey->rows == 1 && survey->count > 0;
}

static gb_status open_whole(gb_row_file *file, json_survey *survey, gb_error *err)
{
    json_file *json = file->state;
    GB_TRY(survey_file(file, survey, err));
    file->is_empty = survey->rows == 0 && json->lines.is_last;
    if (!file->known && holds_columns(json, survey))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is one JSON document, not JSON Lines; in pandas, write it with "
                       "to_json(orient=\"records\", lines=True)",
                       gb_input_name(file->input));
    if (!file->known && !file->is_empty && survey->count == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no JSON object with a key",
                       gb_input_name(file->input));
    if (!file->is_empty)
        survey_others(file, survey);
    for (size_t i = 0; i < survey->count; i++) {
        gb_profile *profile = &json->columns.fields[i].profile;
        if (survey->seen[i] & (SEEN_LIST | SEEN_EMPTY_LIST))
            profile->type = GB_DATUM_LIST;
        else if (survey->seen[i] == SEEN_TEXT) /* "007" is an id, but "0.5" is a quantity */
            profile->type = GB_DATUM_TEXT;
        if (profile->type != GB_DATUM_MISSING)
            profile->numbers = profile->fractions = 0;
    }
    hide_parents(json, survey);
    return file->known ? add_known_keys(file, err) : GB_OK;
}

static gb_status open_part(gb_row_file *file, gb_error *err)
{
    json_file *json = file->state;
    const gb_node keys = gb_field(file->part.layout, "keys");
    for (size_t i = 0; i < gb_length(keys); i++) {
        gb_reader in = gb_read(gb_item(keys, i), err);
        GB_AUTO(gb_free) char *key = gb_format(".%s", gb_need_str(&in, "name"));
        const bool hidden = gb_opt_bool(&in, "hidden");
        GB_TRY(in.status);
        GB_TRY(gb_typed_columns_add(&json->columns, key, err));
        json->hides |= json->columns.fields[i].hidden = hidden;
    }
    return GB_OK;
}

static bool json_lines_layout(const gb_row_file *file, gb_node map)
{
    const gb_typed_columns *columns = &((const json_file *)file->state)->columns;
    const gb_node keys = gb_put_list(map, "keys");
    for (size_t i = 0; i < columns->published; i++) {
        const gb_node item = gb_put_map(keys, NULL);
        gb_put_str(item, "name", columns->fields[i].profile.name);
        gb_put_bool(item, "hidden", columns->fields[i].hidden);
    }
    return true;
}

static gb_status json_lines_open(gb_row_file *file, gb_error *err)
{
    json_file *json = file->state = gb_alloc(1, sizeof *json);
    json->lines.input = file->input;
    json->parser = gb_json_row_new(&json->columns);
    json_survey survey = {0};
    const gb_status status =
        gb_has(file->part.layout, "keys") ? open_part(file, err) : open_whole(file, &survey, err);
    free(survey.seen);
    GB_TRY(status);
    gb_typed_columns_publish(&json->columns, file);
    return GB_OK;
}

static gb_status json_lines_use(gb_row_file *file, const gb_column_role *roles, gb_error *err)
{
    (void)err;
    gb_typed_columns_use(&((json_file *)file->state)->columns, roles);
    return GB_OK;
}

/* Looks for values that no column takes. */
static gb_status check_late_keys(gb_row_file *file, const gb_datum *cells, gb_error *err)
{
    json_file *json = file->state;
    gb_typed_columns *columns = &json->columns;
    for (size_t i = json->hides ? 0 : columns->published; i < columns->count; i++) {
        const gb_typed_field *field = &columns->fields[i];
        if ((i < columns->published && !field->hidden) || cells[i].type == GB_DATUM_MISSING ||
            (cells[i].type == GB_DATUM_LIST && cells[i].list.count == 0))
            continue;
        if (field->hidden)
            return gb_row_file_fail(file, GB_NO_COLUMN, err,
                                    "'%.60s' holds a value here, but objects in other rows",
                                    field->profile.name);
        if (!file->known) {
            gb_row_file_fail(file, GB_NO_COLUMN, err,
                             "the key '%.60s' is new, and the columns of a pipe or an archive are "
                             "chosen from its first 16 MiB; save the rows in a file of their own",
                             field->profile.name);
            file->bad_row = false;
            return GB_MALFORMED;
        }
        if (json->told_of_key || file->keeps_empty_rows)
            continue;
        json->told_of_key = true;
        GB_AUTO(gb_free)
        char *note = gb_format("the key '%.60s' is not in the first rows, so it is left out",
                               field->profile.name);
        gb_row_file_note(file, file->line, note);
    }
    return GB_OK;
}

static gb_status json_lines_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    json_file *json = file->state;
    gb_view line;
    GB_TRY(next_line(&json->lines, &line, err));
    file->line = json->lines.number;
    row->ended = line.size == 0;
    if (row->ended)
        return GB_OK;
    const gb_datum *cells = NULL;
    if (gb_json_row_parse(json->parser, line, &cells, err) != GB_OK)
        return gb_row_file_fail(file, GB_NO_COLUMN, err, "%s", err->text);
    GB_TRY(check_late_keys(file, cells, err));
    return gb_typed_columns_row(&json->columns, file, cells, row, err);
}

static void json_lines_close(gb_row_file *file)
{
    json_file *json = file->state;
    gb_json_row_destroy(&json->parser);
    gb_typed_columns_clear(&json->columns);
    gb_free(&file->state);
}

const gb_row_format gb_json_lines_format = {
    "jsonl",
    "JSON Lines",
    .recognise = json_lines_recognise,
    .open = json_lines_open,
    .use = json_lines_use,
    .next = json_lines_next,
    .close = json_lines_close,
    .layout = json_lines_layout,
};
