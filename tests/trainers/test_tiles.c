#include "common/base/random.h"
#include "tests/support/unit.h"
#include "trainers/embedding/tiles.h"

#include <math.h>
#include <stdlib.h>

enum { ROWS = 40, MOST_WIDTH = 208, TILES = 24, PLACES = 60, WINDOW = 4 };

typedef struct {
    _Alignas(64) float values[2][ROWS * MOST_WIDTH];
    float means[2 * GB_TILE_INPUTS * MOST_WIDTH];
} model;

/* The slots of the rows that an input stands for. */
static size_t members_of(const gb_tile_job *job, uint32_t input, uint32_t *slots)
{
    if (!job->text) {
        *slots = input;
        return 1;
    }
    size_t count = 0;
    const gb_reach reach = job->reaches[input];
    for (uint32_t at = input - reach.before; at <= input + reach.after; at++)
        if (at != input)
            slots[count++] = job->text[at];
    return count;
}

static void read_input(const gb_tile_job *job, uint32_t input, float *mean)
{
    uint32_t slots[2 * WINDOW];
    const size_t count = members_of(job, input, slots);
    memset(mean, 0, job->width * sizeof *mean);
    for (size_t k = 0; k < count; k++)
        for (size_t col = 0; col < job->width; col++)
            mean[col] += gb_tile_row(job, &job->inputs, slots[k])[col] / (float)count;
}

static void move(const gb_tile_job *job, const gb_tile_rows *rows, uint32_t slot, double step,
                 const float *by)
{
    for (size_t col = 0; col < job->width; col++)
        gb_tile_row(job, rows, slot)[col] += (float)(gb_tile_share(rows, slot) * step * by[col]);
}

static uint32_t output_of(const gb_tile *tile, size_t i, size_t j)
{
    return tile->has_own && j == GB_OWN ? tile->own[i] : tile->outputs[j];
}

static double step_of(const gb_tile_job *job, const float *input, const float *output, int weight,
                      gb_loss *loss)
{
    double dot = 0;
    for (size_t col = 0; col < job->width; col++)
        dot += input[col] * output[col];
    const double right = 1 / (1 + exp(weight > 0 ? -dot : dot));
    loss->sum -= abs(weight) * log(right);
    loss->count += (uint64_t)abs(weight);
    return (weight > 0 ? job->rate : job->negative_rate) * (1 - right) * weight;
}

/* The definition in tiles.h, as plain loops. */
static void train_plainly(const gb_tile_job *job, const gb_tile *tile, gb_loss *loss)
{
    static float inputs[GB_TILE_INPUTS][MOST_WIDTH], found[GB_TILE_OUTPUTS][MOST_WIDTH];
    double steps[GB_TILE_INPUTS][GB_TILE_OUTPUTS];
    const size_t bytes = job->width * sizeof(float);
    for (size_t j = 0; j < GB_TILE_OUTPUTS; j++)
        memcpy(found[j], gb_tile_row(job, &job->outputs, tile->outputs[j]), bytes);
    for (size_t i = 0; i < tile->input_count; i++) {
        read_input(job, tile->inputs[i], inputs[i]);
        for (size_t j = 0; j < GB_TILE_OUTPUTS; j++)
            steps[i][j] =
                step_of(job, inputs[i], gb_tile_row(job, &job->outputs, output_of(tile, i, j)),
                        tile->weights[i][j], loss);
    }
    for (size_t i = 0; i < tile->input_count; i++) {
        if (!job->text)
            read_input(job, tile->inputs[i], inputs[i]);
        if (tile->has_own)
            memcpy(found[GB_OWN], gb_tile_row(job, &job->outputs, tile->own[i]), bytes);
        uint32_t slots[2 * WINDOW];
        for (size_t k = members_of(job, tile->inputs[i], slots); k-- > 0;)
            for (size_t j = 0; j < GB_TILE_OUTPUTS; j++)
                move(job, &job->inputs, slots[k], steps[i][j], found[j]);
        if (tile->has_own)
            move(job, &job->outputs, tile->own[i], steps[i][GB_OWN], inputs[i]);
    }
    for (size_t j = 0; j < tile->output_count; j++)
        for (size_t i = 0; i < tile->input_count; i++)
            move(job, &job->outputs, tile->outputs[j], steps[i][j], inputs[i]);
}

static uint32_t below(gb_random *random, uint32_t bound)
{
    return gb_random_below((uint32_t)gb_random_next(random), bound);
}

/* The numbers go through every count of outputs, with and without their own. */
static gb_tile draw_tile(gb_random *random, uint32_t number, uint32_t inputs)
{
    const bool has_own = number % 15 >= GB_TILE_OUTPUTS;
    gb_tile tile = {1 + below(random, GB_TILE_INPUTS), 1 + number % 15 % GB_TILE_OUTPUTS, has_own};
    for (size_t j = 0; j < GB_TILE_OUTPUTS; j++)
        tile.outputs[j] = below(random, ROWS);
    for (size_t i = 0; i < GB_TILE_INPUTS; i++) {
        tile.inputs[i] = below(random, inputs);
        tile.own[i] = below(random, ROWS);
        for (size_t j = 0; j < GB_TILE_OUTPUTS; j++)
            if (j < tile.output_count || (has_own && j == GB_OWN) || i >= tile.input_count)
                tile.weights[i][j] = (int8_t)((int)below(random, 6) - 3);
    }
    return tile;
}

typedef enum { TWO_TABLES, ONE_TABLE, WINDOWS } arrangement;

static void compare_with_plain_loops(gb_isa isa, size_t width, arrangement kind, bool with_shares)
{
    static model got, want;
    gb_random random = gb_random_stream(width, kind);
    for (size_t i = 0; i < GB_COUNT(got.values[0]); i++)
        for (size_t side = 0; side < 2; side++)
            got.values[side][i] = (float)below(&random, 1000) / 1000 - 0.5F;
    want = got;
    uint64_t keys[ROWS];
    float shares[ROWS + 1];
    for (size_t slot = 0; slot < ROWS; slot++) {
        keys[slot] = ROWS - 1 - slot;
        shares[slot] = shares[ROWS] = (float)below(&random, 100) / 100;
    }
    uint32_t text[PLACES];
    gb_reach reaches[PLACES];
    for (uint32_t at = 0; at < PLACES; at++) {
        const uint32_t before = 1 + below(&random, WINDOW), after = 1 + below(&random, WINDOW);
        text[at] = below(&random, ROWS);
        reaches[at] = (gb_reach){GB_MIN(before, at), GB_MIN(after, PLACES - 1 - at)};
    }
    gb_tile tiles[TILES + 1];
    for (uint32_t t = 0; t <= TILES; t++)
        tiles[t] = draw_tile(&random, t, kind == WINDOWS ? PLACES : ROWS);

    const size_t side = kind != ONE_TABLE;
    gb_tile_job job = {{got.values[0], keys, with_shares ? shares : NULL},
                       {got.values[side], keys, with_shares ? shares + side : NULL},
                       width,
                       0.01F,
                       0.005F,
                       kind == WINDOWS ? text : NULL,
                       reaches,
                       got.means};
    gb_loss loss = {0}, wanted_loss = {0};
    gb_tile_kernel_for(isa)(&job, tiles, TILES, &loss);
    job.inputs.values = want.values[0];
    job.outputs.values = want.values[side];
    for (size_t t = 0; t < TILES; t++)
        train_plainly(&job, tiles + t, &wanted_loss);
    for (size_t i = 0; i < GB_COUNT(got.values[0]); i++)
        for (size_t table = 0; table < 2; table++)
            assert_true(fabsf(got.values[table][i] - want.values[table][i]) < 5e-5);
    assert_int_equal(loss.count, wanted_loss.count);
    assert_true(fabs(loss.sum / wanted_loss.sum - 1) < 1e-3);
}

TEST(every_kernel_agrees_with_plain_loops)
{
    const size_t widths[] = {16, 48, 128, MOST_WIDTH};
    for (gb_isa isa = GB_ISA_PORTABLE; isa <= gb_cpu_isa(); isa++)
        for (size_t i = 0; i < GB_COUNT(widths); i++)
            for (arrangement kind = TWO_TABLES; kind <= WINDOWS; kind++)
                for (int with_shares = 0; with_shares < 2; with_shares++)
                    compare_with_plain_loops(isa, widths[i], kind, with_shares);
}
