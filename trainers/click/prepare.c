#include "trainers/click/trainer.h"
#include "trainers/show_input.h"

typedef struct {
    training *run;
    gb_click_log *log;
    gb_example_writer *writer;
    gb_click_tally tally;
} parsing;

static void clear_parsing(parsing *p)
{
    gb_click_log_destroy(&p->log);
    gb_example_writer_destroy(&p->writer);
    gb_click_tally_clear(&p->tally);
}

static bool report_reading(void *context)
{
    const parsing *p = context;
    return training_update(p->run, "Reading: %.1fM rows",
                           (double)gb_click_tally_rows(&p->tally) / 1e6);
}

static gb_status open_log(parsing *p, gb_strings paths, const gb_column_choices *choices,
                          gb_click_schema *schema, gb_error *err)
{
    const click_run_options *options = p->run->options;
    const gb_row_source source = {paths.items,
                                  paths.count,
                                  .watcher = {report_reading, p},
                                  .options = options->reading,
                                  .needs_label = true,
                                  .note = training_hear,
                                  .context = p->run};
    return gb_click_log_open(source, choices, schema, &p->log, err);
}

static gb_status parse(parsing *p, const char *name, gb_error *err)
{
    GB_AUTO(gb_free) char *path = training_path(p->run, name);
    GB_TRY(gb_example_writer_open(path, &p->writer, err));
    gb_click_tally_begin(&p->tally, p->log);
    for (gb_example example;;) {
        GB_TRY(gb_click_log_next(p->log, &example, err));
        if (!example.keys)
            return GB_OK;
        GB_TRY(gb_example_writer_add(p->writer, &example, err));
        GB_TRY(gb_click_tally_add(&p->tally, &example, err));
    }
}

static gb_status read_valid(training *run, gb_click_schema *schema, gb_error *err)
{
    GB_AUTO(clear_parsing) parsing p = {run};
    GB_TRY(open_log(&p, (gb_strings){&run->valid, 1}, NULL, schema, err));
    GB_TRY(parse(&p, GB_CLICK_VALID, err));
    if (gb_click_tally_rows(&p.tally) == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no rows of data", gb_input_name_of(run->valid));
    return gb_example_writer_finish(p.writer, false, gb_click_tally_mean_weight(&p.tally), err);
}

gb_status click_read_inputs(training *run, gb_click_model *model, double *row_features,
                            gb_error *err)
{
    const click_run_options *options = run->options;
    if (run->valid)
        GB_TRY(gb_input_check(&run->valid, 1, err));
    const gb_columns *columns = &model->schema.columns;
    const size_t known = columns->count;
    gb_column_choices choices = options->choices;
    choices.adds_new = true;
    GB_AUTO(clear_parsing) parsing p = {run};
    GB_TRY(open_log(&p, run->inputs, &choices, &model->schema, err));
    training_show_rows(run, gb_click_log_reader(p.log));
    for (size_t i = known; run->init_from && i < columns->count; i++) {
        if (columns->items[i].role & GB_COLUMN_BOTH)
            training_note(run, "Adding the new column '%s'", columns->items[i].name);
    }
    GB_TRY(parse(&p, GB_CLICK_EXAMPLES, err));
    bool swap = false;
    GB_TRY(click_conclude(run, model, &p.tally, &swap, err));
    GB_TRY(gb_example_writer_finish(p.writer, swap, options->mean_weight, err));
    *row_features = (double)p.tally.features / (double)gb_click_tally_rows(&p.tally);
    return run->valid ? read_valid(run, &model->schema, err) : GB_OK;
}
