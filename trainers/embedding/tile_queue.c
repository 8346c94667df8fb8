#include "trainers/embedding/tile_queue.h"

#include "common/base/memory.h"

#include <string.h>

void gb_tile_queue_add_pairs(gb_tile_queue *queue, const uint32_t *inputs, const uint32_t *outputs,
                             size_t count, const uint32_t *negatives, size_t negative_count)
{
    for (size_t done = 0, part; done < negative_count; done += part) {
        gb_tile *tile = gb_tile_queue_add(queue);
        tile->has_own = done == 0;
        part = GB_MIN(negative_count - done, (size_t)GB_TILE_OUTPUTS - tile->has_own);
        tile->input_count = (uint32_t)count;
        tile->output_count = (uint32_t)part;
        uint64_t usual = (uint64_t)tile->has_own << 8 * GB_OWN; /* a weight in each byte */
        for (size_t j = 0; j < part; j++) {
            tile->outputs[j] = negatives[done + j];
            usual |= UINT64_C(0xFF) << 8 * j;
        }
        for (size_t i = 0; i < count; i++) {
            tile->inputs[i] = inputs[i];
            tile->own[i] = outputs[i];
            memcpy(tile->weights[i], &usual, sizeof usual);
            for (size_t j = 0; j < part; j++)
                if (__builtin_expect(negatives[done + j] == outputs[i], 0))
                    tile->weights[i][j] = 0;
        }
    }
}

void gb_tile_queue_finish(gb_tile_queue *queue, double *loss, double *terms)
{
    if (queue->count == 0)
        return;
    gb_tile *follower = gb_tile_queue_add(queue);
    *follower = follower[-1];
    queue->kernel(&queue->job, queue->tiles, queue->count - 1, &queue->loss);
    *loss += queue->loss.sum;
    *terms += (double)queue->loss.count;
}
