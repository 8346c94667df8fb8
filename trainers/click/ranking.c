#include "trainers/click/ranking.h"

#include "common/system/cpu.h"

#include <stdlib.h>

/* A block has the halves of so many candidates, as a row for each of their floats. */
enum { BLOCK = 64 };

void gb_half_add(float *half, const gb_click_model *model, uint64_t key, float value)
{
    const size_t number = gb_key_set_find(&model->keys, key), dim = model->recipe.dim;
    if (number == GB_NO_KEY)
        return;
    float slope = model->values[GB_WEIGHTS][number];
    for (size_t k = 0; k < dim; k++) {
        const float factor = model->values[GB_FACTORS][number * dim + k];
        slope += half[1 + k] * factor;
        half[1 + k] += value * factor;
    }
    half[0] += value * slope;
}

void gb_ranking_clear(gb_ranking *ranking)
{
    gb_free((void *)&ranking->blocks);
    ranking->count = ranking->capacity = 0;
}

gb_status gb_ranking_add(gb_ranking *ranking, const float *half, gb_error *err)
{
    const size_t floats = (1 + ranking->dim) * BLOCK, number = ranking->count / BLOCK;
    if (number == ranking->capacity) {
        GB_TRY(gb_features_resize((void *)&ranking->blocks, 2 * number + 1, floats * sizeof(float),
                                  err));
        ranking->capacity = 2 * number + 1;
    }
    float *block = ranking->blocks + number * floats;
    const size_t place = ranking->count++ % BLOCK;
    if (place == 0)
        memset(block, 0, floats * sizeof(float));
    for (size_t k = 0; k <= ranking->dim; k++)
        block[k * BLOCK + place] = half[k];
    return GB_OK;
}

/* Returns whether any score reaches `least`. */
GB_INLINE bool score_block(const float *restrict block, const float *restrict query, size_t dim,
                           float sign, float least, float *restrict scores)
{
    for (size_t i = 0; i < BLOCK; i++)
        scores[i] = block[i];
    for (size_t k = 1; k <= dim; k++)
        for (size_t i = 0; i < BLOCK; i++)
            scores[i] += query[k] * block[k * BLOCK + i];
    int reaching = 0;
    for (size_t i = 0; i < BLOCK; i++)
        reaching += (scores[i] *= sign) >= least;
    return reaching > 0;
}
GB_FOR_EACH_ISA(bool, score_block,
                (const float *block, const float *query, size_t dim, float sign, float least,
                 float *scores),
                return score_block(block, query, dim, sign, least, scores));

static int best_first(const void *first, const void *second)
{
    const gb_ranked *a = first, *b = second;
    return a->output != b->output ? (a->output < b->output ? 1 : -1)
                                  : (a->candidate > b->candidate) - (a->candidate < b->candidate);
}

/* The heap has its worst at the root. */
static void sift_down(gb_ranked *heap, size_t count, size_t at)
{
    const gb_ranked moved = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && best_first(&heap[child + 1], &heap[child]) > 0;
        if (best_first(&heap[child], &moved) <= 0)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static size_t offer(gb_ranked *heap, size_t count, size_t top, gb_ranked offered)
{
    if (count == top) {
        if (offered.output > heap[0].output) {
            heap[0] = offered;
            sift_down(heap, count, 0);
        }
        return count;
    }
    heap[count++] = offered;
    for (size_t at = count == top ? count / 2 : 0; at-- > 0;)
        sift_down(heap, count, at);
    return count;
}

size_t gb_ranking_best(const gb_ranking *ranking, const float *query, float sign,
                       const bool *is_left_out, size_t top, gb_ranked *best)
{
    const gb_isa isa = gb_cpu_isa();
    size_t count = 0;
    for (size_t first = 0; first < ranking->count; first += BLOCK) {
        float scores[BLOCK];
        const float least = count == top ? best[0].output : -INFINITY;
        if (!score_block_by_isa[isa](ranking->blocks + first * (1 + ranking->dim), query,
                                     ranking->dim, sign, least, scores))
            continue;
        for (size_t i = 0; i < GB_MIN(BLOCK, ranking->count - first); i++)
            if (scores[i] >= least && !is_left_out[first + i])
                count = offer(best, count, top, (gb_ranked){(uint32_t)(first + i), scores[i]});
    }
    qsort(best, count, sizeof *best, best_first);
    for (size_t i = 0; i < count; i++)
        best[i].output = sign * best[i].output + query[0];
    return count;
}
