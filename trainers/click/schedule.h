/* How long a click model trains, and in what steps. */
#pragma once

#include "trainers/click/model.h"
#include "trainers/rounds/rounds.h"

/* The default: small inputs need more passes to get as many steps. */
uint64_t gb_click_epochs(uint64_t rows, const gb_click_recipe *recipe);

enum { GB_CLICK_MOST_STEP_ROWS = 4096 };

/* The rows of a step. More threads get smaller ones, so that a gradient is no staler. */
size_t gb_click_step_rows(uint64_t rows, uint64_t epochs, uint64_t threads);
/* The same within a round of `round_rows`. */
size_t gb_click_round_step_rows(uint64_t rows, uint64_t epochs, uint64_t workers, uint64_t threads,
                                uint64_t round_rows);

/* For an input of so many rows, whose examples take so many bytes. */
rounds_pace gb_click_pace(uint64_t rows, uint64_t bytes, const gb_click_recipe *recipe);
/* How many workers it has work for. */
uint64_t gb_click_most_workers(uint64_t rows, uint64_t epochs);
uint64_t gb_click_tasks(uint64_t rows, uint64_t bytes, const gb_click_recipe *recipe,
                        uint64_t workers);

/* The deviation of new factors, at which a row's interactions add little noise. */
double gb_click_factor_scale(size_t dim, double row_features);

/* Where a model's file doesn't say, an estimate from its steps, which errs on the high side. */
uint64_t gb_click_rows_seen(const gb_click_recipe *recipe);

/* That of a job's rows among all that the model will have seen: 1 unless it is continued. */
double gb_click_share(const gb_click_recipe *recipe, uint64_t rows);

/* A model's file has no state for the bias, whose first steps would then be as bold as in a new
 * model. Sets in a fresh `state` what the `rows` seen before would have added up. */
void gb_click_settle_bias(const gb_click_model *model, uint64_t rows, float *state);

/* Whether its steps stay large unless its rate is lowered. */
bool gb_click_needs_decay(const gb_optimizer *optimizer);

/* Where a job is. */
typedef struct {
    uint64_t rows; /* of its input */
    double row_features;
    uint64_t workers;
    double progress; /* from 0 to 1 */
    uint64_t steps;  /* that one worker has taken */
} gb_click_moment;

gb_click_step gb_click_step_at(const gb_click_recipe *recipe, gb_click_moment now);

/* For gb_click_learn_each. A stream's rates never fall to 0. */
gb_click_step gb_click_stream_step(const gb_click_recipe *recipe, double row_features);
