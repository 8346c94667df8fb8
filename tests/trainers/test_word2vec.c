#include "common/base/random.h"
#include "tests/support/unit.h"
#include "trainers/word2vec/batcher.h"
#include "trainers/word2vec/corpus.h"
#include "trainers/word2vec/word_rounds.h"

#include <math.h>

enum { WORDS = 12, LINE = 6, LINES = 4000, WINDOW = 3, NEGATIVE = 9 };

static const uint64_t counts[WORDS] = {900, 700, 500, 300, 100, 90, 70, 50, 30, 10, 5, 5};

typedef struct {
    double positive[WORDS][WORDS]; /* by input and output */
    double negative[WORDS][WORDS];
} tally;

static void count_pair(tally *seen, uint32_t input, uint32_t output, int times)
{
    assert_in_range(output, WORDS, 2 * WORDS - 1);
    (times > 0 ? seen->positive : seen->negative)[input][output - WORDS] += times;
}

/* These two return the weights that follow those of the group. */
static const int8_t *count_pairs(const uint32_t *group, const int8_t *weight, tally *seen)
{
    for (size_t i = 0; i < group[0]; i++)
        for (size_t j = 0; j < group[1]; j++)
            count_pair(seen, group[2 + i], group[2 + group[0] + j], *weight++);
    return weight;
}

static const int8_t *count_windows(const uint32_t *group, const uint32_t *windows,
                                   const int8_t *weight, tally *seen)
{
    const uint32_t *inputs = group + 2;
    const uint32_t *outputs = inputs + group[0];
    size_t means = 0;
    for (size_t i = 0; i < group[0]; i++)
        means += windows[i] != 0;
    for (size_t centre = 0, mean = 0; centre < group[0]; centre++) {
        if (!windows[centre])
            continue;
        const uint32_t *negatives = outputs + means + mean * NEGATIVE % (group[1] - means);
        for (size_t i = centre - windows[centre] % 65536; i <= centre + windows[centre] / 65536;
             i++)
            for (size_t j = 0; i != centre && j <= NEGATIVE; j++)
                count_pair(seen, inputs[i], j ? negatives[j - 1] : outputs[mean], weight[j]);
        weight += 1 + NEGATIVE;
        mean++;
    }
    return weight;
}

static void count_batch(const gb_examples *batch, tally *seen)
{
    const int8_t *weight = batch->weights;
    const uint32_t *at = batch->groups;
    size_t inputs = 0;
    size_t rows = 0;
    for (; at < batch->groups + batch->group_words; at += 2 + at[0] + at[1]) {
        weight = batch->window_count ? count_windows(at, batch->windows + inputs, weight, seen)
                                     : count_pairs(at, weight, seen);
        inputs += at[0];
        rows += at[0] + at[1];
    }
    assert_int_equal(weight - batch->weights, batch->pair_count);
    assert_int_equal(rows, batch->row_count);
}

static tally *tiles_seen;

static void count_tile(const gb_tile_job *job, const gb_tile *tile, size_t i, uint32_t slot)
{
    for (size_t j = 0; j < GB_TILE_OUTPUTS; j++) {
        const uint32_t output = tile->has_own && j == GB_OWN ? tile->own[i] : tile->outputs[j];
        if (tile->weights[i][j])
            count_pair(tiles_seen, (uint32_t)job->inputs.keys[slot],
                       WORDS + (uint32_t)job->outputs.keys[output], tile->weights[i][j]);
    }
}

/* Stands in for the kernel. */
static void count_tiles(const gb_tile_job *job, const gb_tile *tiles, size_t count, gb_loss *loss)
{
    (void)loss;
    for (const gb_tile *tile = tiles; tile < tiles + count; tile++) {
        for (size_t i = 0; i < tile->input_count; i++) {
            const uint32_t input = tile->inputs[i];
            if (!job->text) {
                count_tile(job, tile, i, input);
                continue;
            }
            const gb_reach reach = job->reaches[input];
            for (uint32_t at = input - reach.before; at <= input + reach.after; at++)
                if (at != input)
                    count_tile(job, tile, i, job->text[at]);
        }
    }
}

static void count_by_rows(gb_word2vec settings, const uint32_t *ids, size_t count, tally *seen)
{
    row_worker worker = {.kernel = count_tiles};
    GB_AUTO(gb_word_rounds_release) gb_word_rounds words = {0};
    rounds_spec spec;
    gb_error err;
    assert_ok(gb_word_rounds_init(&words, &settings, counts, WORDS, &worker, &spec, &err));
    assert_ok(gb_word_rounds_start(&words, ids, count, 1, &err));
    words.sharing = 3; /* which so few words would not get */
    rounds_piece piece = {0,     count,     0,
                          count, {0, 1, 1}, {round_keys_new(WORDS), round_keys_new(WORDS)}};
    GB_AUTO(gb_free) void *batch = gb_alloc(1, spec.batch_size);
    assert_ok(spec.list(spec.context, &piece, batch, &err));
    rounds_rows rows[2] = {0};
    for (size_t t = 0; t < 2; t++)
        rows[t].keys = round_keys_all(piece.keys[t], &rows[t].count);
    tiles_seen = seen;
    spec.train(spec.context, batch, rows, &(double){0}, &(double){0});
    spec.release(batch);
    round_keys_destroy(&piece.keys[0]);
    round_keys_destroy(&piece.keys[1]);
}

/* Lines of the words 0..5 alternate with lines of 6..11, with empty lines between. */
static void count_examples(bool by_rows, bool cbow, double subsample, tally *seen)
{
    static uint32_t ids[LINES * (LINE + 2)];
    for (size_t i = 0; i < GB_COUNT(ids); i++)
        ids[i] = i % (LINE + 2) < LINE ? i % (LINE + 2) + i / (LINE + 2) % 2 * LINE : GB_LINE_END;
    const gb_word2vec settings = {WORDS, 8, WINDOW, NEGATIVE, 1, 1, 1, 0.025, subsample, cbow};
    if (by_rows) {
        count_by_rows(settings, ids, GB_COUNT(ids), seen);
        return;
    }
    GB_AUTO(gb_batcher_destroy) gb_batcher *batcher = NULL;
    GB_AUTO(gb_examples_release) gb_examples batch = {0};
    gb_error err;
    assert_ok(gb_batcher_new(&settings, counts, WORDS, NULL, &batcher, &err));
    const gb_damping damping = gb_damping_start();
    gb_batcher_start(batcher, ids, GB_COUNT(ids), (gb_batcher_task){0, 1, 2, &damping});
    for (float rate = 0.025F; gb_batcher_next(batcher, &batch); rate = batch.rate) {
        assert_true(batch.rate <= rate);
        count_batch(&batch, seen);
    }
    assert_true(batch.rate < 0.001);
}

/* The chance that `input` is in the window of `centre`. */
static double neighbour_chance(int input, int centre)
{
    const int distance = GB_MAX(input - centre, centre - input);
    const bool near = input / LINE == centre / LINE && distance >= 1 && distance <= WINDOW;
    return near ? (double)(WINDOW + 1 - distance) / WINDOW : 0;
}

TEST(examples_follow_the_window_and_the_noise_distribution)
{
    double noise_total = 0;
    for (int word = 0; word < WORDS; word++)
        noise_total += pow((double)counts[word], 0.75);
    for (int variant = 0; variant < 4; variant++) {
        tally seen = {0};
        count_examples(variant / 2, variant % 2, 0, &seen);
        for (int input = 0; input < WORDS; input++) {
            for (int output = 0; output < WORDS; output++) {
                const double positives = neighbour_chance(input, output) * LINES / 2;
                assert_true(fabs(seen.positive[input][output] - positives) <= 3 * sqrt(positives));
                double negatives = 0;
                for (int centre = 0; centre < WORDS; centre++)
                    negatives += (centre != output) * neighbour_chance(input, centre) * LINES / 2;
                negatives *= NEGATIVE * pow((double)counts[output], 0.75) / noise_total;
                assert_true(fabs(-seen.negative[input][output] - negatives) <= 6 * sqrt(negatives));
            }
        }
    }
}

TEST(subsampling_keeps_a_word_by_its_share)
{
    const double threshold = 0.02;
    double kept[2];
    for (int word = 0; word < 2; word++) {
        const double share = (double)counts[word] / 2760;
        kept[word] = (sqrt(share / threshold) + 1) * threshold / share;
    }
    const double both = kept[0] * kept[1] * LINES / 2;
    for (int by_rows = 0; by_rows < 2; by_rows++) {
        tally seen = {0};
        count_examples(by_rows, true, threshold, &seen);
        assert_true(fabs(seen.positive[0][1] - both) < 3 * sqrt(both));
    }
}

TEST(each_epoch_covers_the_corpus_once)
{
    const gb_word2vec settings = {.epochs = 3, .seed = 7};
    const uint64_t lengths[] = {1, 4096, 4097, 70001, 7000003, UINT64_C(9000000001)};
    for (size_t i = 0; i < GB_COUNT(lengths); i++) {
        const uint64_t length = lengths[i];
        const uint64_t chunks = gb_word2vec_column_chunks(length);
        for (uint64_t epoch = 0; epoch < settings.epochs; epoch++) {
            /* The hashes of the ends cancel out only if the chunks join up. */
            uint64_t joints = gb_mix(length) - gb_mix(0);
            for (uint64_t at = epoch * chunks; at < (epoch + 1) * chunks; at++) {
                const gb_chunk chunk = gb_word2vec_chunk(settings.seed, length, chunks, at);
                joints += gb_mix(chunk.first) - gb_mix(chunk.first + chunk.count);
            }
            assert_int_equal(joints, 0);
        }
    }
}
