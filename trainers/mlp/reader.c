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
    if (gb_input_source(input)->is_part &&
        !(files->sources.count == 1 &&
          files->sources.items->read_at)) { /* it must be alone in its folder or archive */
        gb_input_destroy(&input);
        GB_TRY(gb_input_open(files->paths[0], files->watcher, &input, err));
    }
    GB_TRY(gb_idx_begin(&reader->values, input, err));
    const char *name = gb_input_name(input);
    if (files->path_count > 1)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is an IDX file, so it must be the only input",
                       name);
    if (files->format.encoding)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is an IDX file; leave out --encoding", name);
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

/* `columns` are those that a table's rows are to have, or empty for its own. */
static gb_status open_files(gb_sample_reader *reader, const gb_row_files *files,
                            gb_columns *columns, gb_error *err)
{
    const gb_encoding *encoding = reader->encoding;
    reader->files = *files;
    GB_AUTO(gb_inputs_destroy) gb_inputs *inputs = NULL;
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    gb_view head;
    const gb_input_options options = {files->watcher, files->format.encoding};
    if (files->sources.count)
        inputs = gb_inputs_of(files->sources, options);
    else
        GB_TRY(gb_inputs_open(files->paths, files->path_count, options, &inputs, err));
    GB_TRY(gb_inputs_next(inputs, &input, err));
    GB_TRY(gb_input_sample(input, 0, HEAD_BYTES, &head, err));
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
    const gb_row_source source = {.sources = files->sources,
                                  .opened = GB_MOVE(input),
                                  .further = GB_MOVE(inputs),
                                  .watcher = files->watcher,
                                  .options = files->format,
                                  .shape = GB_TABLE_ROWS,
                                  .needs_label = reader->weighs,
                                  .note = files->note,
                                  .context = files->context};
    return gb_row_values_open(&reader->table, source, columns, err);
}

static gb_status make_sample(gb_sample_reader *reader, gb_error *err)
{
    const size_t features = reader->encoding->cells;
    reader->weight_column = gb_columns_weight(&reader->encoding->columns);
    if (!reader->table.reader && reader->values.width != features)
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s has %zu values an item, and the model takes %zu",
                       gb_input_name(reader->values.input), reader->values.width, features);
    reader->layout = (gb_sample_layout){
        (uint32_t)features, !reader->table.reader && gb_idx_holds_bytes(&reader->values)};
    reader->sample = gb_alloc(1, gb_sample_size(reader->layout));
    reader->sample->weight = 1;
    return GB_OK;
}

/* Gives the earlier model's columns the roles that they had, wherever they are now. */
static gb_status carry_over(const gb_row_reader *csv, gb_columns *earlier, gb_encoding *encoding,
                            bool *known, gb_error *err)
{
    GB_AUTO(gb_free) size_t *places = gb_alloc(earlier->count + 1, sizeof *places);
    for (size_t i = 0; i < earlier->count; i++) {
        gb_column *column = &earlier->items[i];
        if (i == earlier->label || column->role == GB_COLUMN_WEIGHT)
            continue;
        if (gb_row_reader_find(csv, column->name, &places[i], err) != GB_OK) {
            if (column->role == GB_COLUMN_IGNORED)
                continue;
            return gb_explain(err, "--init-from");
        }
        if (places[i] == encoding->columns.label)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "--init-from: '%s' is not the label of that model", column->name);
        gb_column *now = &encoding->columns.items[places[i]];
        if (now->role == GB_COLUMN_WEIGHT && column->role != GB_COLUMN_IGNORED)
            return gb_fail(err, GB_INVALID_ARGUMENT, "--weight: column '%s' is the model's feature",
                           column->name);
        if (now->role != GB_COLUMN_WEIGHT)
            *now = (gb_column){now->name, column->role, column->has_placeholders, column->has_times,
                               .spelling = column->spelling};
        column->spelling = (gb_spelling){0};
        known[places[i]] = true;
    }
    if (earlier->label < earlier->count)
        encoding->columns.items[encoding->columns.label].spelling.match = gb_label_match(earlier);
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

/* Later lists may be longer than those of the profile. */
static size_t cells_for(const gb_profile *column)
{
    enum { SPARE_CELLS = 32 };
    const bool has_lists = column->longest > 0 || column->type == GB_DATUM_LIST;
    return has_lists ? GB_MIN(2 * column->longest + SPARE_CELLS, GB_MOST_ITEMS) : 1;
}

/* The encoding's columns are replaced by `fresh`, which has only the words for missing cells. */
static gb_status learn_table(gb_row_reader *csv, gb_column_choices choices, gb_columns *fresh,
                             gb_encoding *encoding, gb_error *err)
{
    GB_AUTO(gb_columns_clear) gb_columns earlier = encoding->columns;
    gb_columns *columns = &encoding->columns;
    *columns = *fresh;
    *fresh = (gb_columns){0};
    const size_t weight = gb_columns_weight(&earlier);
    if (!choices.weight && weight < earlier.count &&
        gb_row_reader_find(csv, earlier.items[weight].name, &(size_t){0}, err) == GB_OK)
        choices.weight = earlier.items[weight].name;
    if (!choices.label && earlier.label < earlier.count)
        choices.label = earlier.items[earlier.label].name;
    choices.unlabelled = encoding->task == GB_AUTOENCODE && !choices.label;
    choices.earlier = &earlier;
    GB_TRY(gb_columns_choose(csv, &choices, columns, err));
    GB_AUTO(gb_free) bool *known = gb_alloc(columns->count, sizeof *known);
    GB_TRY(carry_over(csv, &earlier, encoding, known, err));
    for (size_t i = 0; i < columns->count; i++) {
        const gb_column *column = &columns->items[i];
        if (!known[i] && column->role & GB_COLUMN_NUMERIC)
            gb_encoding_add_feature(encoding, i, false, 1);
        if (!known[i] && (column->role & GB_COLUMN_CATEGORICAL || column->has_placeholders))
            gb_encoding_add_feature(encoding, i, true, cells_for(gb_row_reader_column(csv, i)));
    }
    if (encoding->task == GB_TASK_UNDECIDED)
        encoding->task = task_of_label(gb_row_reader_column(csv, columns->label));
    return GB_OK;
}

gb_status gb_sample_reader_learn(gb_sample_reader *reader, const gb_row_files *files,
                                 gb_column_choices choices, gb_encoding *encoding, gb_error *err)
{
    *reader = (gb_sample_reader){encoding, .needs_label = encoding->task != GB_AUTOENCODE,
                                 .weighs = true, .adds_classes = true};
    GB_AUTO(gb_columns_clear) gb_columns fresh = {0};
    gb_columns_add_missing(&fresh, encoding->columns.missing);
    GB_TRY(open_files(reader, files, &fresh, err));
    encoding->is_unfinished = true;
    if (!encoding->classes)
        encoding->classes = gb_classes_new();
    if (reader->table.reader) {
        GB_TRY(learn_table(reader->table.reader, choices, &fresh, encoding, err));
        return make_sample(reader, err);
    }
    if (gb_choices_name_columns(&choices))
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s is an IDX file, which has no columns to name",
                       gb_input_name(reader->values.input));
    for (size_t i = 0, count = encoding->feature_count ? 0 : reader->values.width; i < count; i++)
        gb_encoding_add_feature(encoding, i, false, 1);
    if (encoding->task == GB_TASK_UNDECIDED && gb_idx_holds_integers(&reader->labels))
        encoding->task = GB_CLASSIFY;
    return make_sample(reader, err);
}

static gb_sample_reader reader_of(gb_encoding *encoding, bool needs_label)
{
    const bool has_label = encoding->task != GB_AUTOENCODE;
    const bool has_weights = gb_columns_weight(&encoding->columns) < encoding->columns.count;
    return (gb_sample_reader){encoding, .needs_label = needs_label && has_label,
                              .weighs = needs_label && (has_label || has_weights),
                              .adds_classes = encoding->is_unfinished, .predicts = !needs_label};
}

gb_status gb_sample_reader_open(gb_sample_reader *reader, const gb_row_files *files,
                                gb_encoding *encoding, bool needs_label, gb_error *err)
{
    *reader = reader_of(encoding, needs_label);
    GB_TRY(open_files(reader, files, &encoding->columns, err));
    return make_sample(reader, err);
}

gb_status gb_sample_reader_open_rows(gb_sample_reader *reader, gb_row_source rows,
                                     gb_encoding *encoding, gb_error *err)
{
    *reader = reader_of(encoding, false);
    GB_TRY(gb_row_values_open(&reader->table, rows, &encoding->columns, err));
    return make_sample(reader, err);
}

gb_status gb_sample_reader_open_part(gb_sample_reader *reader, gb_row_source part,
                                     gb_encoding *encoding, gb_error *err)
{
    *reader = reader_of(encoding, true);
    if (!encoding->is_unfinished || !encoding->columns.count)
        return gb_fail(err, GB_INVALID_ARGUMENT, "that encoding is not of a table of training");
    part.shape = GB_TABLE_ROWS;
    part.needs_label = reader->weighs = true;
    GB_TRY(gb_row_values_open(&reader->table, part, &encoding->columns, err));
    return make_sample(reader, err);
}

void gb_sample_reader_close(gb_sample_reader *reader)
{
    gb_row_values_clear(&reader->table);
    gb_free(&reader->first_stranger);
    gb_idx_close(&reader->values);
    gb_idx_close(&reader->labels);
    gb_free(&reader->sample);
}

static gb_status refuse_label(const gb_sample_reader *reader, gb_view name, const char *fault,
                              gb_error *err)
{
    const int size = (int)GB_MIN(name.size, 60);
    if (reader->table.reader)
        return gb_row_fail(reader->table.reader, reader->encoding->columns.label, err,
                           "the label '%.*s' %s", size, name.data, fault);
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
    const gb_match match = gb_label_match(&encoding->columns);
    const uint32_t id = reader->adds_classes ? gb_classes_add(encoding->classes, name, match)
                                             : gb_classes_find(encoding->classes, name, match);
    const uint32_t count = gb_classes_count(encoding->classes);
    if (encoding->task == GB_TASK_UNDECIDED && count > MOST_GUESSED_CLASSES)
        encoding->task = GB_REGRESS;
    if (count > MOST_CLASSES)
        return refuse_label(reader, name, "is one class too many; is this the right column?", err);
    /* Among many classes, a rare one may well be missing from the rows of training. */
    if (id == GB_NO_CLASS && count == 2)
        return refuse_label(reader, name, "is neither of the model's two classes", err);
    if (id == GB_NO_CLASS && sample->weight > 0 && reader->strangers++ == 0) {
        gb_error stranger;
        refuse_label(reader, name, "is no class of the model", &stranger);
        reader->first_stranger = gb_strdup(stranger.text);
    }
    sample->class_key = id == GB_NO_CLASS ? 0 : gb_classes_key(encoding->classes, id, match);
    return GB_OK;
}

gb_status gb_sample_reader_add_classes(gb_sample_reader *reader, const gb_classes *classes,
                                       gb_error *err)
{
    gb_encoding *encoding = reader->encoding;
    for (uint32_t id = 0; id < gb_classes_count(classes); id++) {
        const char *name = gb_classes_name(classes, id);
        gb_classes_add(encoding->classes, (gb_view){(char *)name, strlen(name)},
                       gb_label_match(&encoding->columns));
    }
    const uint32_t count = gb_classes_count(encoding->classes);
    if (encoding->task == GB_TASK_UNDECIDED && count > MOST_GUESSED_CLASSES)
        encoding->task = GB_REGRESS;
    if (encoding->task == GB_CLASSIFY && count > MOST_CLASSES)
        return gb_fail(err, GB_MALFORMED, "the label has over %d classes; is it the right column?",
                       MOST_CLASSES);
    return GB_OK;
}

gb_view gb_sample_reader_category(gb_sample_reader *reader, size_t feature, size_t item)
{
    return gb_row_item(&reader->table, reader->encoding->features[feature].column, item);
}

static gb_status read_categories(gb_sample_reader *reader, const gb_feature *feature,
                                 gb_sample_cell *cells, gb_error *err)
{
    gb_row_values *row = &reader->table;
    size_t count = gb_row_item_count(row, feature->column);
    if (count > feature->cells)
        return gb_row_fail(row->reader, feature->column, err,
                           "a list of %zu items, where the first rows of training let this network "
                           "expect %zu at most; 'train logistic' and 'fm' take lists of any length",
                           count, feature->cells);
    if (reader->encoding->columns.items[feature->column].has_placeholders) {
        bool is_word = false;
        GB_TRY(gb_row_quantity(row, feature->column, &(double){0}, &is_word, err));
        count = is_word;
    }
    for (size_t item = 0; item < feature->cells; item++)
        cells[item].category =
            item < count ? gb_category_key(gb_row_item(row, feature->column, item)) : 0;
    return GB_OK;
}

static gb_status read_table_row(gb_sample_reader *reader, gb_error *err)
{
    const gb_encoding *encoding = reader->encoding;
    gb_row_values *row = &reader->table;
    gb_sample *sample = reader->sample;
    gb_sample_cell *cells = sample->cells;
    for (size_t i = 0; i < encoding->feature_count; cells += encoding->features[i++].cells) {
        const gb_feature *feature = &encoding->features[i];
        GB_TRY(feature->categorical
                   ? read_categories(reader, feature, cells, err)
                   : gb_row_quantity(row, feature->column, &cells->number, &(bool){false}, err));
    }
    sample->weight = 1;
    if (reader->weighs)
        GB_TRY(gb_row_weight(row, reader->weight_column, &sample->weight, err));
    if (!reader->needs_label)
        return encoding->task == GB_CLASSIFY ? gb_row_check_places(row, encoding->classes, err)
                                             : GB_OK;
    if (encoding->task != GB_CLASSIFY)
        GB_TRY(gb_row_number(row->reader, encoding->columns.label, &sample->label, err));
    return take_label(reader, gb_row_label(row), err);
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

static gb_status read_sample(gb_sample_reader *reader, bool *ended, gb_error *err)
{
    if (!reader->table.reader) {
        *ended = reader->values.items_read == reader->values.items;
        return *ended ? GB_OK : read_idx_item(reader, err);
    }
    gb_row row;
    GB_TRY(gb_row_reader_next(reader->table.reader, &row, err));
    *ended = row.ended;
    return *ended ? GB_OK : read_table_row(reader, err);
}

/* Scores mean nothing if the labels are spelled in another way than in training. */
static gb_status judge_strangers(const gb_sample_reader *reader, gb_error *err)
{
    if (reader->strangers == 0)
        return GB_OK;
    GB_AUTO(gb_free) char *classes = gb_classes_list(reader->encoding->classes);
    if (reader->strangers == reader->rows)
        return gb_fail(err, GB_MALFORMED, "%s (%s), and nor is any other label in the file",
                       reader->first_stranger, classes);
    GB_AUTO(gb_free)
    char *text = gb_format("%s (%s); such rows count as misses: %" PRIu64 " of %" PRIu64,
                           reader->first_stranger, classes, reader->strangers, reader->rows);
    if (reader->files.note)
        reader->files.note(reader->files.context, text);
    return GB_OK;
}

gb_status gb_sample_reader_next(gb_sample_reader *reader, const gb_sample **sample, gb_error *err)
{
    for (*sample = NULL; !*sample;) {
        bool ended = false;
        if (read_sample(reader, &ended, err) != GB_OK) {
            GB_TRY(reader->table.reader ? gb_row_skip(reader->table.reader, err) : err->code);
            reader->sample->weight = 0;
            *sample = reader->predicts ? reader->sample : NULL;
        } else if (ended) {
            return judge_strangers(reader, err);
        } else if (reader->sample->weight > 0) {
            *sample = reader->sample;
        } else {
            reader->weightless++;
        }
    }
    reader->rows++;
    return GB_OK;
}
