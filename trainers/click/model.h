/* A logistic regression or factorization machine. */
#pragma once

#include "trainers/click/descent.h"
#include "trainers/click/log.h"
#include "trainers/job_files.h"

#define GB_CLICK_FORMAT "gradbus.clicks"
#define GB_CLICK_VERSION "2"
enum { GB_CLICK_MAX_DIM = 1024 };

typedef struct {
    const char *values, *states;
} gb_click_part_names;

extern const gb_click_part_names gb_click_tensor_names[GB_CLICK_PARTS];

/* Among a job's files: the model of --init-from, and the rows. */
#define GB_CLICK_EARLIER "earlier.safetensors"
#define GB_CLICK_EXAMPLES "examples"
#define GB_CLICK_VALID "valid"

enum { GB_GIVEN_LR = 1, GB_GIVEN_L2 = 2, GB_GIVEN_FACTOR_L2 = 4 };

/* How a model is trained. */
typedef struct {
    size_t dim; /* 0 for logistic regression */
    gb_optimizer optimizers[GB_CLICK_PARTS];
    double factor_l2;
    uint64_t epochs;  /* of one job; FTRL's penalties are for all of them together */
    uint64_t steps;   /* taken so far */
    uint64_t rows;    /* seen so far, in all its jobs; 0 if a file doesn't say */
    double restraint; /* what this job divides the rates by; 0 for nothing */
    unsigned given;   /* the GB_GIVEN_ bits of what a user chose, and trials must leave alone */
    bool regresses;
} gb_click_recipe;

/* All zeros is an empty model. */
typedef struct {
    gb_click_schema schema;
    gb_scaling scaling;
    gb_click_recipe recipe;
    float bias;
    gb_key_set keys;
    float *values[GB_CLICK_PARTS]; /* by the keys' numbers, and then zeros for any other key */
} gb_click_model;

void gb_click_model_clear(gb_click_model *model);

/* How many parts it has, and the floats that each key has in one. */
int gb_click_parts(const gb_click_recipe *recipe);
size_t gb_click_width(const gb_click_recipe *recipe, int part);
size_t gb_click_state_width(const gb_click_recipe *recipe, int part);

/* What the weights' optimizer multiplies the penalties of one pass by. */
double gb_click_penalty_passes(const gb_click_recipe *recipe);

/* FTRL weighs its penalties against the gradients of all passes together. */
void gb_click_set_epochs(gb_click_recipe *recipe, uint64_t epochs);
/* Where FTRL holds a weight at 0, z is the gradients so far, which now count for another number of
 * passes. */
void gb_click_rescale_state(float *state, const gb_optimizer *weights, double pass_ratio);

/* As fields of a model's settings. */
void gb_click_recipe_write(const gb_click_recipe *recipe, gb_node map);
gb_status gb_click_recipe_read(gb_node map, gb_click_recipe *recipe, gb_error *err);
/* The other fields, which say how it reads rows, and leave out the plain scales. */
gb_status gb_click_reading_read(gb_node map, gb_click_model *model, gb_error *err);

/* All the settings of a model's file. */
void gb_click_settings_write(const gb_click_model *model, gb_node map);

/* Among a job's files. The draft is a model's schema, scaling and bias. */
gb_status gb_click_draft_put(job_files *files, const gb_click_model *model, gb_error *err);
gb_status gb_click_draft_get(job_files *files, gb_click_model *model, gb_error *err);
gb_status gb_click_recipe_put(job_files *files, const gb_click_recipe *recipe, gb_error *err);
gb_status gb_click_recipe_get(job_files *files, gb_click_recipe *recipe, gb_error *err);
