#include "trainers/click/trainer.h"

#include <inttypes.h>
#include <math.h>

typedef struct {
    training *run;
    gb_click_model *model;
    gb_read_options reading;
    gb_example_writer *writer;
    gb_value_tally tally;
    uint64_t rows[2], features; /* by class, and in all rows */
    double weights[2];          /* by class */
} parsing;

static void clear_parsing(parsing *p)
{
    gb_example_writer_destroy(&p->writer);
    gb_value_tally_clear(&p->tally);
}

static bool report_reading(void *context)
{
    parsing *p = context;
    return training_update(p->run, "Reading: %.1fM rows", (double)(p->rows[0] + p->rows[1]) / 1e6);
}

static gb_status parse(parsing *p, gb_strings paths, const gb_column_choices *choices,
                       const char *name, gb_error *err)
{
    GB_AUTO(gb_free) char *path = training_path(p->run, name);
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    const gb_row_source source = {paths.items, paths.count, .watcher = {report_reading, p},
                                  .options = p->reading, .needs_label = true};
    GB_TRY(gb_click_log_open(source, choices, &p->model->schema, &log, err));
    GB_TRY(gb_example_writer_open(path, &p->writer, err));
    p->tally.absent_is_zero = p->model->schema.columns.count == 0;
    for (gb_example example;;) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
        GB_TRY(gb_example_writer_add(p->writer, &example, err));
        GB_TRY(gb_value_tally_add(&p->tally, &example, err));
        p->rows[example.label]++;
        p->weights[example.label] += example.weight;
        p->features += example.count;
    }
    if (p->tally.rows == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data",
                       gb_input_name_of(paths.items[0]));
    return GB_OK;
}

static double mean_weight(const parsing *p)
{
    return (p->weights[0] + p->weights[1]) / (double)p->tally.rows;
}

static void describe(parsing *p, uint64_t positives)
{
    const gb_click_schema *schema = &p->model->schema;
    training_note(p->run, "Read %" PRIu64 " rows; %" PRIu64 " have the positive label, %s",
                  p->tally.rows, positives, gb_classes_name(schema->classes, 1));
    size_t roles[GB_COLUMN_LABEL + 1] = {0};
    for (size_t i = 0; i < schema->columns.count; i++)
        roles[schema->columns.items[i].role]++;
    if (schema->columns.count > 0)
        training_note(
            p->run,
            "The label is column '%s'; of the others, %zu are categories, %zu numbers, %zu "
            "both and %zu ignored",
            schema->columns.items[schema->columns.label].name, roles[GB_COLUMN_CATEGORICAL],
            roles[GB_COLUMN_NUMERIC], roles[GB_COLUMN_BOTH], roles[GB_COLUMN_IGNORED]);
}

gb_status click_read_inputs(training *run, gb_click_model *model, double *row_features,
                            gb_error *err)
{
    const click_run_options *options = run->options;
    GB_AUTO(clear_parsing) parsing rows = {run, model, options->reading};
    const bool fresh = !model->schema.classes;
    if (run->valid)
        GB_TRY(gb_input_check(&run->valid, 1, err));
    const gb_columns *columns = &model->schema.columns;
    const size_t known = columns->count;
    gb_column_choices own = options->choices;
    own.adds_new = true;
    GB_TRY(parse(&rows, run->inputs, &own, GB_CLICK_EXAMPLES, err));
    for (size_t i = known; !fresh && i < columns->count; i++) {
        if (columns->items[i].role != GB_COLUMN_IGNORED)
            training_note(run, "Adding the new column '%s'", columns->items[i].name);
    }
    gb_classes *classes = model->schema.classes;
    if (gb_classes_count(classes) < 2)
        return gb_fail(err, GB_MALFORMED,
                       "every row has the label %s, so there is nothing to learn",
                       gb_classes_name(classes, 0));
    uint32_t ids[2] = {0, 1};
    if (fresh) {
        gb_classes_sort(classes, ids);
        model->bias = (float)log(rows.weights[ids[1]] / rows.weights[ids[0]]);
    }
    GB_TRY(gb_example_writer_finish(rows.writer, ids[0] != 0, mean_weight(&rows), err));
    GB_TRY(gb_value_tally_set_scales(&rows.tally, &model->keys, &model->scaling, err));
    describe(&rows, rows.rows[ids[1]]);
    *row_features = (double)rows.features / (double)rows.tally.rows;
    if (!run->valid)
        return GB_OK;
    GB_AUTO(clear_parsing) parsing held_out = {run, model, options->reading};
    GB_TRY(parse(&held_out, (gb_strings){&run->valid, 1}, NULL, GB_CLICK_VALID, err));
    return gb_example_writer_finish(held_out.writer, false, mean_weight(&held_out), err);
}
