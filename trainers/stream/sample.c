#include "trainers/stream/sample.h"

#include "formats/tabular/row_values.h"
#include "trainers/click/loss.h"

#include <stdio.h>

/* Fewer rows than this can look like anything. */
enum { TELLING_ROWS = 20 };
enum { MOST_LABELS = 64 };

/* Stands for a negative class until a row has named it. */
static const char unknown_class[] = "(other)";

/* A stream has bad rows, so its classes are its commonest labels, and not its first. */
typedef struct {
    gb_classes *names;
    uint64_t counts[MOST_LABELS];
    uint64_t rows, numbers;
    uint64_t quantities; /* numbers other than 0, 1 and -1 */
    gb_match match;
} label_tally;

static void clear_labels(label_tally *labels)
{
    gb_classes_destroy(&labels->names);
}

static char *padded(const char *name)
{
    return memcpy(gb_alloc(strlen(name) + GB_INPUT_PADDING, 1), name, strlen(name));
}

static uint32_t find_class(const gb_classes *classes, const char *name, gb_match match)
{
    GB_AUTO(gb_free) char *text = padded(name);
    return gb_classes_find(classes, (gb_view){text, strlen(text)}, match);
}

static void add_class(gb_classes *classes, const char *name, gb_match match)
{
    GB_AUTO(gb_free) char *text = padded(name);
    gb_classes_add(classes, (gb_view){text, strlen(text)}, match);
}

static void add_label(label_tally *labels, gb_view name)
{
    double value = 0;
    const bool is_number =
        gb_cell_read(name, (gb_notation){.plain_points = true}, &value) >= GB_CELL_NUMBER;
    labels->rows++;
    labels->numbers += is_number;
    labels->quantities += is_number && value != 0 && fabs(value) != 1;
    const uint32_t id = gb_classes_count(labels->names) < MOST_LABELS
                            ? gb_classes_add(labels->names, name, labels->match)
                            : gb_classes_find(labels->names, name, labels->match);
    if (id != GB_NO_CLASS)
        labels->counts[id]++;
}

/* Stops at a fault that is more than a bad row, which is reported when the rows are learnt. */
static void count_labels(gb_row_reader *reader, const gb_columns *columns, label_tally *labels)
{
    *labels = (label_tally){gb_classes_new(), .match = gb_label_match(columns)};
    for (gb_row row = {0}; labels->rows < SAMPLE_ROWS;) {
        if (gb_row_reader_next(reader, &row, &(gb_error){0}) != GB_OK) {
            if (gb_row_reader_file(reader)->bad_row)
                continue;
            return;
        }
        if (row.ended)
            return;
        char text[32 + GB_INPUT_PADDING] = "";
        gb_view name = {text, 0};
        if (row.count > 0)
            name = gb_row_category(reader, columns->label);
        else if (!isnan(row.label))
            name.size = (size_t)snprintf(text, 32, "%.12g", row.label == -1 ? 0 : row.label + 0.0);
        if (name.size > 0)
            add_label(labels, name);
    }
}

/* GB_NO_CLASS if there is none but `except`. */
static uint32_t commonest(const label_tally *labels, uint32_t except)
{
    uint32_t best = GB_NO_CLASS;
    for (uint32_t id = 0; id < gb_classes_count(labels->names); id++)
        if (id != except && (best == GB_NO_CLASS || labels->counts[id] > labels->counts[best]))
            best = id;
    return best;
}

/* The label that usually goes with this one, or NULL. One that the rows have comes first. */
static const char *partner_of(const label_tally *labels, uint32_t id)
{
    static const char *const pairs[][2] = {
        {"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}};
    const char *partner = NULL;
    for (size_t i = 0; i < 2 * GB_COUNT(pairs); i++) {
        const char *other = pairs[i / 2][!(i % 2)];
        if (find_class(labels->names, pairs[i / 2][i % 2], labels->match) != id)
            continue;
        const uint32_t seen = find_class(labels->names, other, labels->match);
        if (seen != GB_NO_CLASS)
            return gb_classes_name(labels->names, seen);
        partner = partner ? partner : other;
    }
    return partner;
}

static gb_click_task task_of(const label_tally *labels)
{
    const uint32_t first = commonest(labels, GB_NO_CLASS), second = commonest(labels, first);
    const uint64_t in_two =
        labels->counts[first] + (second == GB_NO_CLASS ? 0 : labels->counts[second]);
    const bool varies =
        20 * in_two < 19 * labels->rows || labels->rows < TELLING_ROWS || second == GB_NO_CLASS;
    return varies && 2 * labels->numbers > labels->rows && 4 * labels->quantities > labels->rows
               ? GB_CLICK_REGRESS
               : GB_CLICK_CLASSIFY;
}

static const char *second_class(const label_tally *labels, uint32_t first, const char *positive)
{
    const char *partner = partner_of(labels, first);
    const uint32_t second = commonest(labels, first);
    const bool is_seen =
        partner && find_class(labels->names, partner, labels->match) != GB_NO_CLASS;
    /* Beside a 0 or a yes, any other label is more likely a fault, unless it recurs. */
    if (second != GB_NO_CLASS && !is_seen &&
        (!partner || 10 * labels->counts[second] > labels->rows + 10))
        return gb_classes_name(labels->names, second);
    if (!is_seen && positive && find_class(labels->names, positive, labels->match) != first)
        return positive;
    return partner || !positive ? partner : unknown_class;
}

static gb_status choose_classes(const label_tally *labels, const char *named,
                                gb_click_schema *schema, sample_facts *facts, gb_error *err)
{
    const uint32_t first = commonest(labels, GB_NO_CLASS);
    const char *name = gb_classes_name(labels->names, first);
    const char *other = second_class(labels, first, named);
    if (!other)
        return gb_fail(err, GB_MALFORMED,
                       "every row has the label '%.60s'; name the positive one with --positive",
                       name);
    add_class(schema->classes, name, labels->match);
    add_class(schema->classes, other, labels->match);
    const bool is_seen = find_class(labels->names, other, labels->match) != GB_NO_CLASS;
    uint32_t ids[2] = {0, 1}, positive = 1;
    gb_classes_sort(schema->classes, ids);
    GB_TRY(gb_classes_positive(schema->classes, named, labels->match, &positive, err));
    if (positive != 1)
        gb_classes_swap(schema->classes);
    facts->unseen_class = is_seen ? 0 : 1 + (ids[1] == positive);
    return GB_OK;
}

/* A few rows, or a few bad ones, can make another column look more like the label. */
static const char *usual_label(stream_sample sample, gb_click_task wanted)
{
    static const char *const usual[] = {"label", "click", "clicked", "is_click", "rating"};
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *reader = NULL;
    gb_error ignored;
    sample.like.note = NULL;
    if (sample.open(sample.context, &sample.like, &ignored) != GB_OK ||
        gb_row_reader_open(&sample.like, &reader, &ignored) != GB_OK)
        return NULL;
    for (size_t i = 0, column = 0; i < GB_COUNT(usual); i++) {
        if (gb_row_reader_find(reader, usual[i], &column, &ignored) != GB_OK)
            continue;
        const gb_profile *profile = gb_row_reader_column(reader, column);
        const bool is_rating = i + 1 == GB_COUNT(usual);
        if (is_rating ? wanted != GB_CLICK_CLASSIFY && profile->filled < TELLING_ROWS
                      : profile->distinct <= 3 + profile->filled / 10)
            return usual[i];
    }
    return NULL;
}

static gb_status choose_schema(const training *run, stream_sample sample, gb_click_schema *schema,
                               sample_facts *facts, gb_error *err)
{
    const click_run_options *own = run->options;
    gb_column_choices choices = own->choices;
    choices.label = choices.label ? choices.label : usual_label(sample, own->task);
    schema->task = own->task;
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_TRY(sample.open(sample.context, &sample.like, err));
    GB_TRY(gb_click_log_open(sample.like, &choices, schema, &log, err));
    gb_row_reader *reader = gb_click_log_reader(log);
    GB_AUTO(clear_labels) label_tally labels = {0};
    count_labels(reader, &schema->columns, &labels);
    if (labels.rows == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no row with a label", gb_row_reader_name(reader));
    const bool is_guess = !choices.label && schema->columns.count > 0 &&
                          !partner_of(&labels, commonest(&labels, GB_NO_CLASS));
    if (is_guess && labels.rows < TELLING_ROWS && !sample.is_final)
        return gb_fail(err, GB_MALFORMED, "so few can't tell which column is the --label");
    if (schema->task == GB_CLICK_UNDECIDED)
        schema->task = task_of(&labels);
    if (schema->task == GB_CLICK_CLASSIFY)
        return choose_classes(&labels, choices.positive, schema, facts, err);
    return choices.positive ? gb_fail(err, GB_INVALID_ARGUMENT,
                                      "--positive names a class, but the task is to regress")
                            : GB_OK;
}

static gb_status tally_rows(stream_sample sample, gb_click_schema *schema, gb_click_tally *tally,
                            gb_error *err)
{
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    sample.like.note = NULL;
    GB_TRY(sample.open(sample.context, &sample.like, err));
    GB_TRY(gb_click_log_open(sample.like, NULL, schema, &log, err));
    gb_click_tally_begin(tally, log);
    gb_example example;
    gb_error_set(err, GB_MALFORMED, "%s has no row to learn from",
                 gb_row_reader_name(gb_click_log_reader(log)));
    while (gb_click_tally_rows(tally) < SAMPLE_ROWS &&
           gb_click_log_next(log, &example, err) == GB_OK && example.keys)
        GB_TRY(gb_click_tally_add(tally, &example, err));
    return gb_click_tally_rows(tally) > 0 ? GB_OK : err->code;
}

static gb_target_scale target_scale_of(gb_target_moments targets)
{
    const double deviation = sqrt(targets.squares / targets.weight);
    const double scale = isnormal(deviation) ? deviation : fmax(fabs(targets.mean), 1);
    return (gb_target_scale){targets.mean, scale / GB_TARGET_DEVIATION};
}

gb_status sample_choose(const training *run, stream_sample sample, gb_click_model *model,
                        sample_facts *facts, gb_error *err)
{
    gb_click_schema *schema = &model->schema;
    *facts = (sample_facts){0};
    sample.like.options.max_bad_rows = UINT64_MAX;
    GB_TRY(choose_schema(run, sample, schema, facts, err));
    GB_AUTO(gb_click_tally_clear) gb_click_tally tally = {0};
    GB_TRY(tally_rows(sample, schema, &tally, err));
    facts->rows = gb_click_tally_rows(&tally);
    facts->row_features = (double)tally.features / (double)facts->rows;
    facts->mean_weight = gb_click_tally_mean_weight(&tally);
    if (schema->task == GB_CLICK_REGRESS) {
        click_find_quantities(run, &schema->columns, &tally);
        model->scaling.target = target_scale_of(tally.targets);
    }
    click_learn_spellings(run, &schema->columns, &tally);
    return gb_value_tally_set_scales(&tally.values, &model->keys, &model->scaling, err);
}

gb_status sample_find_class(gb_row_source source, gb_click_schema *schema, uint64_t *unseen_class,
                            gb_error *err)
{
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_AUTO(clear_labels) label_tally labels = {0};
    source.note = NULL;
    GB_TRY(gb_click_log_open(source, NULL, schema, &log, err));
    count_labels(gb_click_log_reader(log), &schema->columns, &labels);
    const uint32_t unseen = (uint32_t)*unseen_class - 1;
    const char *guess = gb_classes_name(schema->classes, unseen), *found = NULL;
    for (uint32_t id = 0; id < gb_classes_count(labels.names); id++) {
        const char *name = gb_classes_name(labels.names, id);
        const uint32_t known = find_class(schema->classes, name, labels.match);
        if (known == unseen) {
            *unseen_class = 0;
            return GB_OK;
        }
        if (known == GB_NO_CLASS && !found &&
            (strcmp(guess, unknown_class) == 0 || (!strcmp(guess, "0") && !strcmp(name, "-1"))))
            found = name;
    }
    if (!found)
        return GB_OK;
    gb_classes *classes = gb_classes_new();
    for (uint32_t id = 0; id < 2; id++)
        add_class(classes, id == unseen ? found : gb_classes_name(schema->classes, id),
                  labels.match);
    gb_classes_destroy(&schema->classes);
    schema->classes = classes;
    *unseen_class = 0;
    return GB_OK;
}
