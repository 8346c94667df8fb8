#include "trainers/mlp/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { HEAD_BYTES = 64, MOST_CLASSES = 10000 };
/* A column of more whole numbers than this is taken for a quantity. */
enum { MOST_GUESSED_CLASSES = 32 };

static gb_status open_idx(gb_sample_reader *reader, const gb_row_files *files, gb_input *input,
                          gb_error *err)
{
    GB_TRY(gb_idx_begin(&reader->values, input, err));
    const char *name = gb_input_name(input);
    if (files->path_count > 1)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is an IDX file, so it must be the only input",
                       name);
    if (!reader->needs_label)
        return GB_OK;
    if (!files->labels)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is an IDX file; give its labels with %s", name,
                       files->labels_flag);
    GB_TRY(gb_input_open(files->labels, files->watcher, &input, err));
    GB_TRY(gb_idx_begin(&reader->labels, input, err));
    if (reader->labels.width != 1)
        return gb_fail(err, GB_MALFORMED, "%s has %zu values an item, so it is no file of labels",
                       gb_input_name(input), reader->labels.width);
    if (reader->labels.items != reader->values.items)
        return gb_fail(err, GB_SHAPE_MISMATCH,
                       "%s has %" PRIu64 " items, but %s has %" PRIu64 " labels", name,
                       reader->values.items, gb_input_name(input), reader->labels.items);
    return GB_OK;
}

/* `columns` are those that a table's rows are to have, or NULL for its own. */
static gb_status open_files(gb_sample_reader *reader, const gb_row_files *files,
                            const gb_columns *columns, gb_error *err)
{
    const gb_encoding *encoding = reader->encoding;
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    gb_view head;
    GB_TRY(gb_input_check(files->paths, files->path_count, err));
    GB_TRY(gb_input_open(files->paths[0], files->watcher, &input, err));
    GB_TRY(gb_input_peek(input, HEAD_BYTES, &head, err));
    const bool is_idx = gb_idx_recognise(head) || files->labels;
    if (encoding->columns.count && is_idx)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "the model was trained on a table, so it takes no IDX files and no %s",
                       files->labels_flag);
    if (files->labels && !gb_idx_recognise(head) && access(files->labels, F_OK) != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s names an IDX file; a table's column goes in --label",
                       files->labels_flag);
    if (is_idx || (encoding->feature_count && !encoding->columns.count))
        return open_idx(reader, files, GB_MOVE(input), err);
    const gb_row_source source = {.paths = files->paths,
                                  .path_count = files->path_count,
                                  .opened = GB_MOVE(input),
                                  .watcher = files->watcher,
                                  .options = files->format,
                                  .shape = GB_TABLE_ROWS,
                                  .columns = columns,
                                  .needs_label = reader->needs_label};
    return gb_row_reader_open(&source, &reader->csv, err);
}

static gb_status make_sample(gb_sample_reader *reader, gb_error *err)
{
    const size_t features = reader->encoding->feature_count;
    if (!reader->csv && reader->values.width != features)
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s has %zu values an item, and the model takes %zu",
                       gb_input_name(reader->values.input), reader->values.width, features);
    reader->layout =
        (gb_sample_layout){(uint32_t)features, !reader->csv && gb_idx_holds_bytes(&reader->values)};
    reader->sample = gb_alloc(1, gb_sample_size(reader->layout));
    reader->sample->weight = 1;
    return GB_OK;
}

/* Gives the earlier model's columns the roles that they had, wherever they are now. */
static gb_status carry_over(const gb_row_reader *csv, const gb_columns *earlier,
                            gb_encoding *encoding, bool *known, gb_error *err)
{
    GB_AUTO(gb_free) size_t *places = gb_alloc(earlier->count + 1, sizeof *places);
    for (size_t i = 0; i < earlier->count; i++) {
        const gb_column *column = &earlier->items[i];
        if (i == earlier->label)
            continue;
        if (gb_row_reader_find(csv, column->name, &places[i], err) != GB_OK) {
            if (column->role == GB_COLUMN_IGNORED)
                continue;
            return gb_explain(err, "--init-from");
        }
        if (places[i] == encoding->columns.label)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "--init-from: '%s' is not the label of that model", column->name);
        encoding->columns.items[places[i]].role = column->role;
        known[places[i]] = true;
    }
    for (size_t i = 0; i < encoding->feature_count; i++)
        encoding->features[i].column = places[encoding->features[i].column];
    return GB_OK;
}

static gb_task task_of_label(const gb_profile *label)
{
    /* As for features, a stray text among numbers is a fault to report. */
    if (5 * label->numbers < 4 * label->filled)
        return GB_CLASSIFY;
    return label->fractions && label->distinct > 2 ? GB_REGRESS : GB_TASK_UNDECIDED;
}

static gb_status learn_table(gb_row_reader *csv, gb_column_choices choices, gb_encoding *encoding,
                             gb_error *err)
{
    GB_AUTO(gb_columns_clear) gb_columns earlier = encoding->columns;
    gb_columns *columns = &encoding->columns;
    *columns = (gb_columns){0};
    if (!choices.label && earlier.label < earlier.count)
        choices.label = earlier.items[earlier.label].name;
    choices.unlabelled = encoding->task == GB_AUTOENCODE && !choices.label;
    GB_TRY(gb_columns_choose(csv, &choices, columns, err));
    GB_AUTO(gb_free) bool *known = gb_alloc(columns->count, sizeof *known);
    GB_TRY(carry_over(csv, &earlier, encoding, known, err));
    for (size_t i = 0; i < columns->count; i++) {
        if (!known[i] && columns->items[i].role & GB_COLUMN_NUMERIC)
            gb_encoding_add_feature(encoding, i, false);
        if (!known[i] && columns->items[i].role & GB_COLUMN_CATEGORICAL)
            gb_encoding_add_feature(encoding, i, true);
    }
    if (encoding->task == GB_TASK_UNDECIDED)
        encoding->task = task_of_label(gb_row_reader_column(csv, columns->label));
    return GB_OK;
}

gb_status gb_sample_reader_learn(gb_sample_reader *reader, const gb_row_files *files,
                                 gb_column_choices choices, gb_encoding *encoding, gb_error *err)
{
    *reader = (gb_sample_reader){encoding, .needs_label = encoding->task != GB_AUTOENCODE,
                                 .adds_classes = true};
    GB_TRY(open_files(reader, files, NULL, err));
    if (!encoding->classes)
        encoding->classes = gb_classes_new();
    if (reader->csv) {
        GB_TRY(learn_table(reader->csv, choices, encoding, err));
        return make_sample(reader, err);
    }
    if (choices.label || choices.numeric.count || choices.categorical.count ||
        choices.ignored.count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is an IDX file, which has no columns to name",
                       gb_input_name(reader->values.input));
    for (size_t i = 0, count = encoding->feature_count ? 0 : reader->values.width; i < count; i++)
        gb_encoding_add_feature(encoding, i, false);
    if (encoding->task == GB_TASK_UNDECIDED && gb_idx_holds_integers(&reader->labels))
        encoding->task = GB_CLASSIFY;
    return make_sample(reader, err);
}

gb_status gb_sample_reader_open(gb_sample_reader *reader, const gb_row_files *files,
                                gb_encoding *encoding, bool needs_label, gb_error *err)
{
    *reader =
        (gb_sample_reader){encoding, .needs_label = needs_label && encoding->task != GB_AUTOENCODE};
    GB_TRY(open_files(reader, files, &encoding->columns, err));
    return make_sample(reader, err);
}

void gb_sample_reader_close(gb_sample_reader *reader)
{
    gb_row_reader_destroy(&reader->csv);
    gb_idx_close(&reader->values);
    gb_idx_close(&reader->labels);
    gb_free(&reader->sample);
}

static gb_status refuse_label(const gb_sample_reader *reader, gb_view name, const char *fault,
                              gb_error *err)
{
    const int size = (int)GB_MIN(name.size, 60);
    if (reader->csv)
        return gb_row_fail(reader->csv, reader->encoding->columns.label, err, "the label '%.*s' %s",
                           size, name.data, fault);
    return gb_fail(err, GB_MALFORMED, "%s, item %" PRIu64 ": the label '%.*s' %s",
                   gb_input_name(reader->labels.input), reader->labels.items_read, size, name.data,
                   fault);
}

/* The sample has the label as a number already, unless the task is to classify. */
static gb_status take_label(gb_sample_reader *reader, gb_view name, gb_error *err)
{
    gb_encoding *encoding = reader->encoding;
    gb_sample *sample = reader->sample;
    if (name.size == 0 || isnan(sample->label))
        return refuse_label(reader, name, "is missing", err);
    if (encoding->task == GB_REGRESS)
        return GB_OK;
    const uint32_t id = reader->adds_classes ? gb_classes_add(encoding->classes, name)
                                             : gb_classes_find(encoding->classes, name);
    const uint32_t count = gb_classes_count(encoding->classes);
    if (encoding->task == GB_TASK_UNDECIDED && count > MOST_GUESSED_CLASSES)
        encoding->task = GB_REGRESS;
    if (count > MOST_CLASSES)
        return refuse_label(reader, name, "is one class too many; is this the right column?", err);
    /* Among many classes, a rare one may well be missing from the rows of training. */
    if (id == GB_NO_CLASS && count == 2)
        return refuse_label(reader, name, "is neither of the model's two classes", err);
    if (id != GB_NO_CLASS) {
        name.data = (char *)gb_classes_name(encoding->classes, id);
        name.size = strlen(name.data);
    }
    sample->class_key = gb_category_key(name);
    return GB_OK;
}

static gb_status read_table_row(gb_sample_reader *reader, gb_error *err)
{
    const gb_encoding *encoding = reader->encoding;
    for (size_t i = 0; i < encoding->feature_count; i++) {
        const gb_feature *feature = &encoding->features[i];
        gb_sample_cell *cell = &reader->sample->cells[i];
        if (feature->categorical)
            cell->category = gb_category_key(gb_row_category(reader->csv, feature->column));
        else
            GB_TRY(gb_row_number(reader->csv, feature->column, &cell->number, err));
    }
    if (!reader->needs_label)
        return GB_OK;
    if (encoding->task != GB_CLASSIFY)
        GB_TRY(gb_row_number(reader->csv, encoding->columns.label, &reader->sample->label, err));
    return take_label(reader, gb_row_category(reader->csv, encoding->columns.label), err);
}

static gb_status read_idx_item(gb_sample_reader *reader, gb_error *err)
{
    gb_sample *sample = reader->sample;
    GB_TRY(reader->layout.has_bytes
               ? gb_idx_read_bytes(&reader->values, (uint8_t *)sample->cells, err)
               : gb_idx_read(&reader->values, &sample->cells[0].number, err));
    if (!reader->needs_label)
        return GB_OK;
    GB_TRY(gb_idx_read(&reader->labels, &sample->label, err));
    char name[2 * GB_INPUT_PADDING] = "";
    const int size = snprintf(name, sizeof name, "%.15g", sample->label);
    return take_label(reader, (gb_view){name, (size_t)size}, err);
}

gb_status gb_sample_reader_next(gb_sample_reader *reader, const gb_sample **sample, gb_error *err)
{
    *sample = NULL;
    if (reader->csv) {
        gb_row row;
        GB_TRY(gb_row_reader_next(reader->csv, &row, err));
        if (row.ended)
            return GB_OK;
        GB_TRY(read_table_row(reader, err));
    } else {
        if (reader->values.items_read == reader->values.items)
            return GB_OK;
        GB_TRY(read_idx_item(reader, err));
    }
    *sample = reader->sample;
    return GB_OK;
}
