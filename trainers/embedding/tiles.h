/* Gradient descent on a worker's own copy of some rows.
 *
 * A tile pairs each of a few inputs with each of a few outputs. Its rows stay in the nearest cache,
 * and a strip of its outputs in registers, so arithmetic sets the pace, and not memory. */
#pragma once

#include "trainers/embedding/batch.h"

enum { GB_TILE_INPUTS = 16, GB_TILE_OUTPUTS = 8, GB_OWN = GB_TILE_OUTPUTS - 1 };

/* Rows are named by their slots. A row may occur any number of times. */
typedef struct {
    uint32_t input_count, output_count; /* each at least 1 */
    /* Each input also has an output of its own, whose weight is at GB_OWN. That leaves room for one
     * fewer of the others. */
    bool has_own;
    uint32_t inputs[GB_TILE_INPUTS], own[GB_TILE_INPUTS], outputs[GB_TILE_OUTPUTS];
    /* How many positive examples each pair stands for; or negative ones, if below 0. Those beside
     * an input that belong to no pair are 0. */
    int8_t weights[GB_TILE_INPUTS][GB_TILE_OUTPUTS];
} gb_tile;

typedef struct {
    float *values;        /* aligned to 64 bytes */
    const uint64_t *keys; /* by slot */
    const float *shares;  /* of the rate, by key; NULL if all are 1 */
} gb_tile_rows;

/* The words around one word of a text. At least one is there. */
typedef struct {
    uint16_t before, after;
} gb_reach;

typedef struct {
    gb_tile_rows inputs, outputs; /* which may be the same */
    size_t width;                 /* a multiple of 16 */
    float rate, negative_rate;
    /* For CBOW, or else NULL. A tile's inputs are then places in this text of slots. Each stands
     * for the mean of the words in its reach, and all of those take the mean's whole step. */
    const uint32_t *text;
    const gb_reach *reaches; /* by place */
    float *means;            /* aligned, with room for 2 * GB_TILE_INPUTS rows */
} gb_tile_job;

/* Trains one tile after another, and adds to the loss. All pairs of a tile get their slopes from
 * the values that it finds. Then each input moves in turn, with its own output, and last the
 * others. There must be one more tile than `count`, whose rows are only fetched into the cache. */
typedef void gb_tile_kernel(const gb_tile_job *job, const gb_tile *tiles, size_t count,
                            gb_loss *loss);

gb_tile_kernel *gb_tile_kernel_for(gb_isa isa);

static inline float *gb_tile_row(const gb_tile_job *job, const gb_tile_rows *rows, uint32_t slot)
{
    return rows->values + slot * job->width;
}

static inline float gb_tile_share(const gb_tile_rows *rows, uint32_t slot)
{
    return rows->shares ? rows->shares[rows->keys[slot]] : 1;
}
