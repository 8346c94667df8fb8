/* What the trainers of logistic regression and factorization machines share, which is nearly all.
 */
#pragma once

#include "client/table.h"
#include "formats/tabular/flags.h"
#include "trainers/click/recipe.h"
#include "trainers/click/tally.h"
#include "trainers/metrics.h"
#include "trainers/trainer.h"

typedef struct {
    uint64_t default_dim; /* 0 for a model without factors */
    uint64_t dim;         /* 0 unless the user chose it */
    gb_click_task task;
    click_options recipe;
    const char *optimizer_name, *task_name;
    gb_column_choices choices;
    gb_strings remembered;
    gb_read_options reading;
    /* Set by click_check. */
    gb_optimizer optimizer;
    /* Set by click_prepare. */
    uint64_t rows, bytes; /* of the examples */
    double row_features;  /* the mean */
    double mean_weight;   /* of the rows, by which the penalties of `recipe` have been divided */
} click_run_options;

/* Gives the run its options, and the flags that both kinds have. */
void click_describe(training *run);
gb_status click_check(training *run, gb_error *err);
gb_status click_prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err);
gb_status click_create(training *run, gb_node settings, uint64_t *errors, gb_error *err);
gb_status click_save(training *run, const trained_job *job, gb_error *err);

/* Writes the model of these tables to the run's output, with `stream` in its metadata. It changes
 * the bias of `head`. */
gb_status click_save_tables(training *run, gb_click_model *head, gb_table *const *tables,
                            const char *stream, gb_error *err);
/* Refuses a model that the run's flags contradict. `origin` names it. */
gb_status click_check_earlier(const training *run, const gb_click_model *model, const char *origin,
                              gb_error *err);
/* Those of `create_table` for one part. */
gb_msg *click_table_fields(const gb_click_model *model, int part, double row_features,
                           uint64_t seed);
/* With the features of a model's file, which has seen so many `rows`. */
gb_status click_fill_tables(gb_table *const *tables, const gb_click_model *model, const char *path,
                            uint64_t rows, gb_error *err);
/* Refuses a table that does not fit the part. */
gb_status click_check_table(const gb_table *table, const gb_click_recipe *recipe, int part,
                            gb_error *err);
/* To whichever of the two is not NULL. It commits neither. */
gb_status click_copy_file(const char *path, job_writer *writer, gb_output *output, gb_error *err);

#define CLICK_PARSE_STAGE "parse"
gb_status click_parse_stage(const stage_task *given, gb_error *err);
extern const stage_kind click_stages[];

/* Has the input parsed into files of examples, and counts them in the options. An empty model gets
 * its schema and bias; any model gets scales for the features that are new to it. */
gb_status click_read_inputs(training *run, gb_click_model *model, gb_error *err);

/* Makes quantities of a new regression's whole numbers that hardly recur, such as times. As
 * categories, they would give each row factors of its own to overfit with. True if there were any.
 */
bool click_find_quantities(const training *run, gb_columns *columns, const gb_click_tally *tally);

/* Has the columns remember how their commonest words are spelled. */
void click_learn_spellings(const training *run, gb_columns *columns, gb_click_tally *tally);
/* Once all rows are tallied, does that to the model, and orders its classes. `swap` says that the
 * labels which they had so far, 0 and 1, have changed places. */
gb_status click_conclude(training *run, gb_click_model *model, gb_click_tally *tally, bool *swap,
                         gb_error *err);

gb_status click_open(gb_client *client, job_files *files, gb_node settings, void **state,
                     gb_error *err);
gb_status click_run(void *state, task given, double *error, gb_error *err);
void click_close(void *state);
gb_status click_validate(void *state, task given, gb_node score, gb_error *err);

/* For a batch that has been predicted. */
void click_add_metrics(const gb_click_batch *batch, gb_metrics *metrics);
/* The class whose probability is predicted. `named` may be NULL. */
gb_status click_find_positive(const gb_click_schema *schema, const char *named, uint32_t *positive,
                              gb_error *err);
gb_status click_eval(const scoring *run, gb_node result, gb_error *err);
extern const struct predictor click_predictor; /* whose model is in scorer.h */

#define CLICK_INPUTS                                                                               \
    "\nEach INPUT is a table or a file of sparse rows: a path, folder, pattern or URL, or - for\n" \
    "standard input.\n"                                                                            \
    "MODEL ends in .safetensors. By default the data chooses --epochs and --lr."

#define CLICK_TRAINER                                                                              \
    .unit = "rows", .threaded = true, .stages = click_stages, .takes_init_from = true,             \
    .check = click_check, .prepare = click_prepare, .create = click_create, .save = click_save,    \
    .open = click_open, .run = click_run, .close = click_close, .validate = click_validate,        \
    .format = GB_CLICK_FORMAT, .version = GB_CLICK_VERSION, .eval = click_eval,                    \
    .predictor = &click_predictor
