/* Collects tiles, and trains on them a few dozen at a time. */
#pragma once

#include "trainers/embedding/tiles.h"

enum { GB_QUEUED_TILES = 32 };

/* Set the first two fields, and start the others with zeros. */
typedef struct {
    gb_tile_job job;
    gb_tile_kernel *kernel;
    gb_loss loss;
    size_t count;
    gb_tile tiles[GB_QUEUED_TILES + 1];
} gb_tile_queue;

/* A tile for the caller to fill in. */
static inline gb_tile *gb_tile_queue_add(gb_tile_queue *queue)
{
    if (queue->count > GB_QUEUED_TILES) {
        queue->kernel(&queue->job, queue->tiles, GB_QUEUED_TILES, &queue->loss);
        queue->tiles[0] = queue->tiles[GB_QUEUED_TILES];
        queue->count = 1;
    }
    return &queue->tiles[queue->count++];
}

/* Up to GB_TILE_INPUTS positive pairs, whose inputs all meet the same negatives. An output is no
 * negative example for its own input. */
void gb_tile_queue_add_pairs(gb_tile_queue *queue, const uint32_t *inputs, const uint32_t *outputs,
                             size_t count, const uint32_t *negatives, size_t negative_count);

/* Trains on the rest, and adds to a sum of losses and to the number of its terms. */
void gb_tile_queue_finish(gb_tile_queue *queue, double *loss, double *terms);
