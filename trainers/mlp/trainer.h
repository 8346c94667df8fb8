/* The parts of the trainer that are in train.c and score.c. */
#pragma once

#include "trainers/trainer.h"

gb_status mlp_open(gb_client *client, job_files *files, gb_node settings, void **state,
                   gb_error *err);
gb_status mlp_run(void *state, task given, double *error, gb_error *err);
void mlp_close(void *state);
gb_status mlp_validate(void *state, task given, gb_node score, gb_error *err);

gb_status mlp_eval(const scoring *run, gb_node result, gb_error *err);
extern const struct predictor mlp_predictor;
