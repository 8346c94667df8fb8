/* A logistic regression or factorization machine, and its file. docs/reference/clicks.md has the
 * layout. */
#pragma once

#include "formats/tensors/safetensors.h"
#include "protocol/optimizer.h"
#include "trainers/click/batch.h"
#include "trainers/click/log.h"

#define GB_CLICK_FORMAT "gradbus.clicks"
#define GB_CLICK_VERSION "2"
enum { GB_CLICK_MAX_DIM = 1024 };

/* In a job's scratch directory: the model without features, the one of --init-from as it was read
 * and as the job starts from it, and the rows. */
#define GB_CLICK_DRAFT "draft.safetensors"
#define GB_CLICK_EARLIER "earlier.safetensors"
#define GB_CLICK_START "start.safetensors"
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
} gb_click_recipe;

/* All zeros is an empty model. */
typedef struct {
    gb_click_schema schema;
    gb_scaling scaling;
    gb_click_recipe recipe;
    float bias;
    gb_key_set keys;
    float *values[GB_CLICK_PARTS], *states[GB_CLICK_PARTS]; /* by the keys' numbers */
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

/* Sets one part of these keys; the other part of a new key is zeros. Not for a model that has
 * features from a file. */
gb_status gb_click_model_set(gb_click_model *model, int part, const uint64_t *keys, size_t count,
                             const float *values, const float *states, gb_error *err);

/* Fills in the batch's values, with zeros for keys that the model lacks. */
void gb_click_model_fill(const gb_click_model *model, gb_click_batch *batch);

/* Says how many `features` have values that are not all zero. Of the others, it keeps at most the
 * state. Commits. */
gb_status gb_click_model_write(const gb_click_model *model, gb_output *output, uint64_t *features,
                               gb_error *err);
/* Only `with_states` does it get the keys that have a state and no values. */
gb_status gb_click_model_read(const char *path, bool with_states, gb_click_model *model,
                              gb_error *err);
