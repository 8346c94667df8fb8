/* One run of `train` or `attach`, and what a kind of model adds to it. To add a kind, write a
 * trainer and list it in training.c. */
#pragma once

#include "cli/janitor.h"
#include "cli/local.h"
#include "cli/merge_rules.h"
#include "cli/progress.h"

typedef struct trainer trainer;

typedef struct {
    const trainer *kind;
    void *output; /* the kind's open model file */

    /* From the command line. */
    gb_strings inputs;
    const char *output_path;
    const char *name;
    const char *init_from, *valid; /* files, or NULL */
    uint64_t epochs, seed;         /* `epochs` and `lr` start as the kind's defaults */
    double lr;
    merge_rules rules;
    uint64_t max_workers; /* 0 for no limit */

    uint64_t workers; /* to expect, as far as is known when the job is prepared; at least 1 */

    cli_cluster cluster;
    local_cluster local;
    char *scratch;
    janitor keeper;
    progress display;
    uint64_t validations_shown;
    gb_msg *result;
} training;

struct trainer {
    const char *name;
    const char *summary;
    const char *unit; /* what its examples are called */
    gb_option *flags;
    uint64_t epochs; /* the defaults; 0 if `prepare` chooses by the data */
    double lr;
    bool merger_only;   /* it keeps nothing on the shards */
    bool light_workers; /* one keeps two shards busy, and more would only make batches smaller */
    bool has_labels;    /* it takes --valid, and its worker can validate */

    /* Optional. Follows the parsing of `train`'s flags, and exits on wrong usage. */
    void (*check_flags)(training *run, const gb_command *command);
    /* GB_INVALID_ARGUMENT is wrong usage. */
    gb_status (*open_output)(training *run, gb_error *err);
    void (*close_output)(training *run);
    /* Parses the inputs into the scratch directory. Fills in the job's settings, with the number of
     * `examples` in all its tasks. With --valid, it may set `valid_every`, in tasks. */
    gb_status (*prepare)(training *run, gb_node settings, uint64_t *tasks, gb_error *err);
    /* Makes the job's objects with training_create, and its `model` with training_create_model. */
    gb_status (*create)(training *run, gb_node settings, uint64_t *model, gb_error *err);
    /* Writes the model file, and adds to the result. */
    gb_status (*save)(training *run, gb_node settings, gb_error *err);
};

extern const trainer word2vec_trainer;
extern const trainer mlp_trainer;
extern const trainer logistic_trainer;
extern const trainer fm_trainer;
extern const trainer line_trainer;

/* Ends with NULL. */
extern const trainer *const trainers[];
const trainer *trainer_named(const char *name);

/* Call before the work, and training_end after it. */
void training_begin(training *run);

/* Sends a create request, which it takes, for an object that is dropped when the run ends, unless
 * --keep was given. */
gb_status training_create(training *run, gb_msg *request, gb_msg **reply, gb_error *err);

/* The same for the job's model, to whose `create_model` request it adds the rules of merging. With
 * `request` NULL the model has no weights, and workers merge only their errors. */
gb_status training_create_model(training *run, gb_msg *request, uint64_t *model, gb_error *err);

/* Whether one of a job's objects outlasts it. */
bool training_keeps(gb_node job, uint64_t object);

/* Shows the job's progress until it ends, then writes its model. */
gb_status training_follow(training *run, uint64_t id, gb_error *err);

/* Cleans up, prints the result or the error, and returns the exit code. */
int training_end(training *run, gb_status status, const gb_error *err);
