/* A kind of model. Its folder defines `const trainer NAME_trainer`, and trainers/meson.build lists
 * the folder's NAME. A job goes through the functions in this order:
 *
 *     in the command    describe, check, prepare, create, and at the end save
 *     in each worker    the `stages` that prepare asks for; open, run for each task, close
 *
 * The two sides share only the job's `settings` map, its files (job_files.h) and its objects. */
#pragma once

#include "common/system/options.h"
#include "common/system/output.h"
#include "common/system/threads.h"
#include "formats/tabular/read_options.h"
#include "formats/text/input.h"
#include "protocol/schema.h"
#include "trainers/merges.h"
#include "trainers/stage.h"

typedef struct trainer trainer;
typedef struct training training;
struct stream_options;

/* The command's side of one job. It must not move once it has flags, which point into it. */
struct training {
    const trainer *kind;
    void *options;    /* the kind's own struct, which `describe` allocates and the run frees */
    gb_option *flags; /* for all that shapes the model; the kind's own come first */
    size_t own_flags;

    /* What the user chose. */
    gb_strings inputs;
    const char *output_path;
    const char *name;              /* for the model in the cluster */
    bool keep;                     /* the model stays there */
    const char *init_from, *valid; /* files, or NULL */
    uint64_t epochs, seed;         /* `epochs` and `lr` are 0 if `prepare` is to choose them */
    double lr;

    uint64_t workers;  /* to expect; at least 1 */
    uint64_t threads;  /* the most that each may train on; 0 for all that it has */
    job_files *files;  /* for `prepare`, `create` and `save` */
    char *scratch;     /* a directory for temporary files that have no name */
    gb_client *client; /* for `create` and `save` */
    gb_output *output; /* for `save` to fill and commit */
    gb_node result;    /* a map for `save` to add to, which --json prints */

    /* Whoever runs the job provides these. Trainers call the functions below instead. */
    void (*say)(void *listener, const char *text, bool stays);
    void *listener;
    gb_status (*create)(training *run, gb_msg *request, bool is_model, gb_msg **reply,
                        gb_error *err);
    gb_status (*spread)(training *run, const stage_order *order, gb_node results, gb_error *err);
    uint64_t stage_threads; /* how many tasks of a stage to plan for at once; at least 1 */
    bool has_remote_stages; /* they may run on other machines */
};

/* A job that is done. */
typedef struct {
    gb_node settings;
    gb_array objects;   /* their ids, in the order of their creation */
    uint64_t best_step; /* that its best validation reported, or 0 */
    bool best_is_start; /* nothing beat the model of --init-from on --valid */
} trained_job;

/* A worker's share of a job. */
typedef struct {
    uint64_t number, count;
    uint64_t workers; /* how many take part in the job, this one included */
    merges *rounds;
    gb_threads *threads;
    struct row_rounds **unfinished; /* where rounds_train leaves work for the worker to finish */
} task;

/* One run of `eval` or `predict`, or one of the sessions of `serve`. */
typedef struct {
    const char *model_path, *input;
    struct gb_json_rows *rows; /* instead of `input`, or NULL */
    const char *label;    /* the column, if not the one that the model was trained on; or NULL */
    const char *labels;   /* an IDX file, or NULL */
    const char *weight;   /* the column of weights, for `eval`; or NULL */
    const char *positive; /* the class that `predict` is to score; or NULL */
    gb_read_options format;
    bool reconstruct;
    uint64_t vocabulary; /* how many of a file's vectors count */
    bool case_sensitive;
    /* Takes one row's prediction: a label, which may be NULL, and values. */
    gb_status (*emit)(void *listener, const char *label, gb_array values, gb_error *err);
    /* Optional. Comes first if those values are probabilities, and names their classes. */
    void (*announce)(void *listener, const char *const *classes, size_t count);
    /* Optional. All rows so far have been emitted, and the input is a pipe that is silent. */
    gb_status (*flush)(void *listener, gb_error *err);
    void *listener;
    void (*note)(void *unused, const char *text); /* optional, as in gb_row_source */
} scoring;

struct trainer {
    const char *name;
    const char *summary;  /* for --help; the list of kinds shows the first line */
    const char *unit;     /* what its examples are called */
    bool merger_only;     /* it keeps nothing on the shards */
    bool threaded;        /* one worker can keep all the cores of a machine busy */
    bool takes_init_from; /* it starts from `init_from`; otherwise it has no such flag */

    /* Allocates the run's `options` with their defaults, and adds their flags. It may set defaults
     * for `epochs` and `lr`. */
    void (*describe)(training *run);
    /* Optional. Follows the setting of the options; an error is wrong usage. */
    gb_status (*check)(training *run, gb_error *err);
    /* Optional. Refuses a name that it can't write a model under. By default the name must end in
     * .safetensors. */
    gb_status (*check_output)(const char *path, gb_error *err);
    /* Has its stages parse the inputs into job files. Fills in the settings, with the number of
     * `examples` in all its tasks. With --valid, it may set `valid_every`, in tasks; the default
     * is once an epoch, but 10 to 100 times in a job. It may set `most_workers`, if more would
     * do harm. */
    gb_status (*prepare)(training *run, gb_node settings, uint64_t *tasks, gb_error *err);
    const stage_kind *stages; /* ends with {0} */
    /* Makes the job's objects with job_tables_create or training_create, and then its `model`
     * with training_create_model. It adds only their ids to the settings. It runs again if the
     * cluster is lost, and not at all if the job is resumed. */
    gb_status (*create)(training *run, gb_node settings, uint64_t *model, gb_error *err);
    /* Writes the model. `gradbus attach` calls it too, in a run that has no options. */
    gb_status (*save)(training *run, const trained_job *job, gb_error *err);

    /* Optional, and gives the kind --stream. It takes the place of all after `check`, and runs in
     * the command until the input ends or a signal stops it. */
    gb_status (*stream)(training *run, const struct stream_options *options, gb_error *err);

    /* Sets up for a job's tasks, and opens its files. `files` and `settings` outlive the
     * state. A state that is set is closed, also after an error. */
    gb_status (*open)(gb_client *client, job_files *files, gb_node settings, void **state,
                      gb_error *err);
    /* Trains on one task, and gives its mean error, which is then merged as one round. It gives NaN
     * if it had no examples, or has merged its rounds itself. A worker renews its lease whenever it
     * waits for the client, so work that goes on for a second must call gb_client_check. */
    gb_status (*run)(void *state, task given, double *error, gb_error *err);
    void (*close)(void *state);
    /* Optional. If `create` sets `final_tasks`, workers run this for that many parts once training
     * has ended. The merger then drops the objects whose ids are in the setting `temporary`. */
    gb_status (*finish)(gb_client *client, gb_node settings, uint64_t part, uint64_t parts,
                        gb_error *err);
    /* Optional, and gives the kind --valid. Scores the model on that data, after every
     * `valid_every` tasks, and fills in the `score` for merges_report_validation. The job ends
     * with the model that scored best, so the merger must be able to keep what was scored:
     *  - Of tables, score what job_tables_snapshot gives, and create and save them as job_tables.h
     *    says. A score without a snapshot fails the job.
     *  - Of a model with weights, score merges_latest. `create` must make a spare model of the same
     *    shape, as the job's first other object. */
    gb_status (*validate)(void *state, task given, gb_node score, gb_error *err);
    /* Optional. Notes in a map the few numbers that one task hands to the next. When a job is
     * resumed, `open` finds the latest in the settings, as `carry`. */
    void (*carry)(void *state, gb_node map);

    /* Optional, all four. A .safetensors file with this "format" and "format_version" in its
     * metadata is scored by these functions. `eval` puts metrics into `result`. */
    const char *format, *version;
    gb_status (*eval)(const scoring *run, gb_node result, gb_error *err);
    const struct predictor *predictor;
};

/* Copies the entries of a table that ends with {0}. */
void training_add_flags(training *run, const gb_option *table);
/* NULL if there is none. Its `source` tells whether the user has set it. */
gb_option *training_flag(const training *run, const char *name);

/* Runs `tasks` tasks of one of the kind's stages, and waits for them. Appends their results, in
 * order, to the list `results`. If some fail, the error is that of the first, and the results
 * are those before it. */
gb_status training_spread(training *run, const char *stage, gb_node settings, uint64_t tasks,
                          gb_node results, gb_error *err);

/* For `prepare`: keeps the job to this many workers, and lowers `run->workers` to that. A user who
 * has said how workers keep in step gets all of them. */
void training_limit_workers(training *run, uint64_t most, gb_node settings);

/* Tells the user something, in a line that stays. */
void training_note(const training *run, const char *format, ...) GB_PRINTF(2);
/* The same in a line that the next replaces. Returns false once the work should stop. */
bool training_update(const training *run, const char *format, ...) GB_PRINTF(2);

/* Sends a create request, which it takes, for an object that is dropped when the run ends, unless
 * --keep was given. `reply` describes the object, and may be NULL. */
gb_status training_create(training *run, gb_msg *request, uint64_t *object, gb_msg **reply,
                          gb_error *err);
/* The same for the job's model, whose `create_model` request gets the rules of merging. With
 * `request` NULL the model has no weights, and workers merge only their errors. */
gb_status training_create_model(training *run, gb_msg *request, uint64_t *model, gb_error *err);
