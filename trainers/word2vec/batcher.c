#include "trainers/word2vec/batcher.h"

#include "trainers/word2vec/corpus.h"
#include "trainers/word2vec/odds.h"

#include <math.h>

enum {
    /* Positions that share their negatives. Two nearly halve the rows that a position touches. */
    SHARING = 2,
    /* In CBOW more can share, since they are a few words apart, where their means have little in
     * common. That distance is the number of sets of negatives in a group. */
    CBOW_SHARING = 4,
    CBOW_SETS = 8,
    MOST_GROUP_ROWS = 1024, /* that a shard takes */
    MOST_IN_FLIGHT = 8192,
};

struct gb_batcher {
    gb_word2vec settings;
    gb_word_odds odds;
    gb_pace pace;
    gb_scales input, output;

    gb_batcher_task task;
    gb_random random;
    uint64_t noise_point;
    const uint32_t *ids;
    size_t count, next;
    size_t line_start, line_end; /* around `next` */
    size_t batch_positions;
};

/* The examples that a position makes at most. */
static size_t most_pairs(const gb_word2vec *settings)
{
    return (settings->cbow ? 1 : 2 * settings->window) * (1 + settings->negative);
}

/* Fills in all that depends on the words' counts. */
static void weigh_words(gb_batcher *batcher, const uint64_t *counts, size_t words)
{
    const gb_word2vec *settings = &batcher->settings;
    const gb_word_odds *odds = &batcher->odds;
    const double positions = odds->positions;
    const double neighbours = (double)settings->window + 1;
    /* In CBOW, a word's step reaches the mean only in part: by its own share, and by that of the
     * other frequent words that move with it, of which a wider window holds more. */
    const double as_input = settings->cbow ? 1 + fmax(neighbours / 6, 1) : neighbours;
    const double negatives = (double)settings->negative;
    for (size_t word = 0; word < words; word++) {
        const double share = (double)counts[word] * odds->keep[word] / UINT32_MAX / positions;
        const double noise = pow((double)counts[word], GB_NOISE_POWER) / odds->noise_total;
        batcher->input.examples[word] = (float)(share * as_input * (1 + negatives));
        batcher->output.examples[word] =
            (float)((share + negatives * noise) * (settings->cbow ? 1 : neighbours));
    }
    gb_scales_prepare(&batcher->input);
    gb_scales_prepare(&batcher->output);
    batcher->pace = (gb_pace){settings->lr, positions * (double)settings->epochs, MOST_IN_FLIGHT,
                              most_pairs(settings),
                              fmaxf(batcher->input.ceiling[0], batcher->output.ceiling[0])};
}

gb_status gb_batcher_new(const gb_word2vec *settings, const uint64_t *counts, uint32_t words,
                         const gb_rate_share *shares, gb_batcher **batcherp, gb_error *err)
{
    GB_AUTO(gb_batcher_destroy) gb_batcher *batcher = gb_alloc(1, sizeof *batcher);
    batcher->settings = *settings;
    GB_TRY(gb_word_odds_init(&batcher->odds, counts, words, settings->subsample, err));
    if (!gb_scales_init(&batcher->input, words) || !gb_scales_init(&batcher->output, words))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the tables of the vocabulary");
    weigh_words(batcher, counts, words);
    if (shares) {
        gb_scales_share(&batcher->input, shares, false);
        gb_scales_share(&batcher->output, shares, true);
    }
    *batcherp = GB_MOVE(batcher);
    return GB_OK;
}

void gb_batcher_destroy(gb_batcher **batcherp)
{
    gb_batcher *batcher = *batcherp;
    if (!batcher)
        return;
    gb_word_odds_release(&batcher->odds);
    gb_scales_release(&batcher->input);
    gb_scales_release(&batcher->output);
    gb_free(batcherp);
}

void gb_batcher_start(gb_batcher *batcher, uint32_t *ids, size_t count, gb_batcher_task task)
{
    gb_random random = gb_random_stream(batcher->settings.seed, task.task);
    const size_t kept = gb_subsample(&batcher->odds, ids, count, &random, ids);
    batcher->task = task;
    batcher->noise_point = gb_random_next(&random);
    batcher->random = random;
    batcher->ids = ids;
    batcher->count = kept;
    batcher->next = batcher->line_start = batcher->line_end = 0;
    batcher->batch_positions = gb_pace_batch(batcher->pace, task);
}

/* Moves to the next position that has a neighbour on its line. */
static bool find_position(gb_batcher *batcher)
{
    while (batcher->next >= batcher->line_end || batcher->line_end - batcher->line_start < 2) {
        size_t at = batcher->line_end;
        while (at < batcher->count && batcher->ids[at] == GB_LINE_END)
            at++;
        batcher->next = batcher->line_start = at;
        while (at < batcher->count && batcher->ids[at] != GB_LINE_END)
            at++;
        batcher->line_end = at;
        if (batcher->next == batcher->count)
            return false;
    }
    return true;
}

typedef struct {
    size_t first, end; /* the position itself is among them */
} window;

static window draw_window(gb_batcher *batcher, size_t position)
{
    const uint32_t bits = (uint32_t)gb_random_next(&batcher->random);
    const size_t reach = 1 + gb_random_below(bits, (uint32_t)batcher->settings.window);
    return (window){position - GB_MIN(reach, position - batcher->line_start),
                    GB_MIN(position + reach + 1, batcher->line_end)};
}

/* Adds the words of `centres` as outputs, then `count` fresh `negatives`. */
static void add_outputs(gb_batcher *batcher, gb_examples *batch, const uint32_t *centres,
                        size_t centre_count, uint32_t *negatives, size_t count)
{
    const gb_sampler sampler = batcher->odds.negatives;
    for (size_t j = 0; j < count; j++)
        negatives[j] = gb_sampler_draw(&sampler, &batcher->noise_point);
    const uint32_t first_row = (uint32_t)batcher->settings.words;
    gb_examples_add_rows(batch, centres, centre_count, first_row, batcher->output);
    gb_examples_add_rows(batch, negatives, count, first_row, batcher->output);
}

/* Adds the next `count` positions of the line as inputs with windows, between the neighbours that
 * they may reach. */
static void add_windows(gb_batcher *batcher, gb_examples *batch, size_t count)
{
    const size_t reach = batcher->settings.window;
    const size_t next = batcher->next;
    const size_t first = next - GB_MIN(reach, next - batcher->line_start);
    const size_t inputs = GB_MIN(next + count + reach, batcher->line_end) - first;
    gb_examples_add_rows(batch, batcher->ids + first, inputs, 0, batcher->input);
    uint32_t *windows = memset(batch->windows + batch->window_count, 0, inputs * sizeof *windows);
    for (size_t centre = next; centre < next + count; centre++) {
        const window around = draw_window(batcher, centre);
        windows[centre - first] =
            (uint32_t)(centre - around.first + ((around.end - centre - 1) << 16));
    }
    batch->window_count += inputs;
    batcher->next += count;
}

/* A run of up to `most` positions, over one line or several, in which each word is an input once.
 * Returns how many there were. */
static size_t add_cbow_group(gb_batcher *batcher, gb_examples *batch, size_t most)
{
    const size_t negative = batcher->settings.negative;
    const size_t room = MOST_GROUP_ROWS - 2 * batcher->settings.window;
    size_t sets = GB_MIN(CBOW_SETS, room / (negative + 2 * (size_t)CBOW_SHARING));
    most = GB_MIN(most, sets * CBOW_SHARING);
    uint32_t *sizes = batch->groups + batch->group_words;
    gb_examples_start_group(batch, 0, 0);
    const size_t rows_before = batch->row_count;
    uint32_t centres[CBOW_SETS * CBOW_SHARING];
    size_t count = 0;
    do {
        const size_t more = GB_MIN(most - count, batcher->line_end - batcher->next);
        memcpy(centres + count, batcher->ids + batcher->next, more * sizeof *centres);
        add_windows(batcher, batch, more);
        count += more;
    } while (count < most && find_position(batcher));
    sets = GB_MIN(sets, count);
    sizes[0] = (uint32_t)(batch->row_count - rows_before);
    sizes[1] = (uint32_t)(count + sets * negative);
    uint32_t negatives[MOST_GROUP_ROWS] = {0};
    add_outputs(batcher, batch, centres, count, negatives, sets * negative);

    int8_t *weights = batch->weights + batch->pair_count;
    for (size_t c = 0, set = 0; c < count; c++, set = set + 1 < sets ? set + 1 : 0) {
        *weights++ = 1;
        for (size_t j = 0; j < negative; j++)
            *weights++ = (int8_t)(negatives[set * negative + j] == centres[c] ? 0 : -1);
    }
    batch->pair_count += count * (1 + negative);
    return count;
}

static bool is_neighbour(window around, size_t centre, size_t position)
{
    return (position - around.first < around.end - around.first) & (position != centre);
}

/* Neighbouring positions share their negatives, and most of their inputs. So they make one group,
 * in which an input's examples against the same negative fall together into one weighted pair. */
static size_t add_skip_gram_group(gb_batcher *batcher, gb_examples *batch)
{
    const size_t first_centre = batcher->next;
    const size_t centres = GB_MIN(SHARING, batcher->line_end - first_centre);
    const size_t negative = batcher->settings.negative;
    const size_t outputs = centres + negative;
    window windows[SHARING];
    window all = {first_centre, first_centre};
    for (size_t c = 0; c < centres; c++) {
        windows[c] = draw_window(batcher, first_centre + c);
        all = (window){GB_MIN(all.first, windows[c].first), GB_MAX(all.end, windows[c].end)};
    }
    uint32_t negatives[GB_WORD2VEC_MAX_NEGATIVE];
    gb_examples_start_group(batch, all.end - all.first, outputs);
    gb_examples_add_rows(batch, batcher->ids + all.first, all.end - all.first, 0, batcher->input);
    add_outputs(batcher, batch, batcher->ids + first_centre, centres, negatives, negative);

    int8_t *const weights = batch->weights + batch->pair_count;
    int8_t *row = weights;
    for (size_t input = all.first; input < all.end; input++, row += outputs) {
        uint8_t examples = 0;
        for (size_t c = 0; c < centres; c++)
            examples += row[c] = (int8_t)is_neighbour(windows[c], first_centre + c, input);
        for (size_t j = 0; j < negative; j += GB_WEIGHT_SLACK)
            memset(row + centres + j, -examples, GB_WEIGHT_SLACK);
    }
    /* A word is no negative example for itself. */
    for (size_t c = 0; c < centres; c++)
        for (size_t j = 0; j < negative; j++)
            if (negatives[j] == batcher->ids[first_centre + c])
                for (int8_t *each = weights; each < row; each += outputs)
                    each[centres + j] = (int8_t)(each[centres + j] + each[c]);
    batch->pair_count += (size_t)(row - weights);
    batcher->next += centres;
    return centres;
}

bool gb_batcher_next(void *source, gb_examples *batch)
{
    gb_batcher *batcher = source;
    const gb_word2vec *settings = &batcher->settings;
    gb_examples_reset(batch, batcher->batch_positions, 2 * settings->window + SHARING,
                      SHARING + settings->negative);
    batch->negatives = settings->negative;
    const double within = (double)batcher->next / (double)GB_MAX(batcher->count, 1);
    batch->rate = (float)gb_pace_rate(batcher->pace, batcher->task, within);
    const double in_flight = (double)(batcher->batch_positions * batcher->task.batches_in_flight);
    gb_scales_update(&batcher->input, batcher->task.damping, batch->rate, in_flight);
    gb_scales_update(&batcher->output, batcher->task.damping, batch->rate, in_flight);
    const size_t most = batcher->batch_positions;
    for (size_t positions = 0; positions < most && find_position(batcher);)
        positions += settings->cbow ? add_cbow_group(batcher, batch, most - positions)
                                    : add_skip_gram_group(batcher, batch);
    return batch->pair_count > 0;
}
