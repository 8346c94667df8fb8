#include "trainers/word2vec/word_rounds.h"

#include "trainers/word2vec/corpus.h"

enum {
    /* Neighbouring positions that share their negatives, and most of their inputs. With the usual
     * five negatives, three fill a tile. */
    SHARING = 3,
    CROWD_SHARING = 2, /* since many workers can bear less noise */
    /* In CBOW they are far apart, so that their means have nothing in common. */
    CBOW_SHARING = 4,
    PIECE_WORDS = 1 << 13,
    /* Of each worker. With fewer, the analogy score of many workers falls. */
    ROUNDS = 60,
    LONE_ROUNDS = 40,
    CROWD = 16, /* workers, from which frequent words are damped in full */
};

/* The words that are trained, without the ends of their lines. */
typedef struct {
    float rate;
    size_t sharing, count, room;
    uint32_t *inputs, *outputs; /* each word's slots */
    gb_reach *reaches;
    uint32_t *negatives; /* their slots, a set after another */
    float *means;
} word_batch;

static size_t most_sharing(const gb_word2vec *settings)
{
    return settings->cbow ? CBOW_SHARING : SHARING;
}

static double rows_in_round(const gb_word2vec *settings, const gb_lexicon *words, double length)
{
    const double draws = length * (double)settings->negative / (double)most_sharing(settings);
    const double inputs = gb_expected_distinct(words, 1, length);
    const double negatives = gb_expected_distinct(words, GB_NOISE_POWER, gb_pool_size(draws));
    return inputs + fmin(inputs + negatives / 2, words->count);
}

row_costs gb_word_round_costs(const gb_word2vec *settings, const gb_lexicon *words, uint64_t length,
                              uint64_t workers)
{
    const rounds_pace pace = {1, 1024, 1 << 20, workers > 1 ? ROUNDS : LONE_ROUNDS};
    const double examples = fmin((double)length * (double)settings->epochs, 0x1p62);
    double round = (double)GB_MIN(rounds_length(pace, (uint64_t)examples, workers), length);
    while (round >= 2 && rows_in_round(settings, words, round) * (double)settings->dim >
                             GB_ROUND_BYTES / sizeof(float))
        round /= 2;
    return (row_costs){floor(round), rows_in_round(settings, words, round),
                       settings->cbow ? 0.6 : 1};
}

/* A row that a round uses often settles in each worker's copy, and the combined changes then
 * overshoot. So it learns more slowly, by the root of its uses, as it would with AdaGrad. */
static void damp_frequent_words(const gb_word_rounds *self)
{
    /* In skip-gram, a use of a word is a whole window of examples. */
    const float input_weight = self->settings.cbow ? 0.1F : 1;
    const float output_weight = self->settings.cbow ? 0.3F : 5;
    const float power = (float)(-fmin(log2((double)self->workers) / log2(CROWD), 1) / 2);
    const double share = (double)self->count / self->odds.tokens / UINT32_MAX;
    for (uint32_t word = 0; word < self->worker->count; word++) {
        const float uses = (float)(share * (double)self->counts[word] * self->odds.keep[word]);
        self->worker->shares[0][word] *= powf(1 + input_weight * uses, power);
        self->worker->shares[1][word] *= powf(1 + output_weight * uses, power);
    }
}

gb_status gb_word_rounds_start(gb_word_rounds *self, const uint32_t *ids, size_t count,
                               uint64_t workers, gb_error *err)
{
    self->ids = ids;
    self->count = count;
    if (workers == self->workers)
        return GB_OK;
    GB_TRY(row_worker_reset_shares(self->worker, err));
    self->workers = workers;
    damp_frequent_words(self);
    return GB_OK;
}

/* Draws each word's window within its line, and leaves out a word that has no neighbour. */
static size_t draw_reaches(uint32_t *ids, size_t count, uint32_t window, gb_random random,
                           gb_reach *reaches)
{
    size_t kept = 0;
    for (size_t first = 0, end; first < count; first = end + 1) {
        for (end = first; end < count && ids[end] != GB_LINE_END;)
            end++;
        for (size_t at = first; at < end && end - first > 1; at++, kept++) {
            const size_t reach = 1 + gb_random_below((uint32_t)gb_random_next(&random), window);
            reaches[kept] = (gb_reach){(uint16_t)GB_MIN(reach, at - first),
                                       (uint16_t)GB_MIN(reach, end - 1 - at)};
            ids[kept] = ids[at];
        }
    }
    return kept;
}

static size_t count_sets(const word_batch *batch, size_t positions)
{
    return (positions + batch->sharing - 1) / batch->sharing;
}

static void make_room(const gb_word_rounds *self, word_batch *batch, size_t count)
{
    const gb_word2vec *settings = &self->settings;
    if (settings->cbow && !batch->means)
        batch->means =
            gb_allocated(aligned_alloc(64, 2 * self->sharing * ((settings->dim + 15) / 16) * 64));
    const bool is_crowd = !settings->cbow && self->workers >= CROWD / 2;
    const size_t sharing = is_crowd ? GB_MIN(self->sharing, CROWD_SHARING) : self->sharing;
    if (count <= batch->room && sharing == batch->sharing)
        return;
    batch->sharing = sharing;
    batch->room = count;
    batch->inputs = gb_resize(batch->inputs, count, sizeof *batch->inputs);
    batch->outputs = gb_resize(batch->outputs, count, sizeof *batch->outputs);
    batch->reaches = gb_resize(batch->reaches, count, sizeof *batch->reaches);
    batch->negatives = gb_resize(batch->negatives, count_sets(batch, count) * settings->negative,
                                 sizeof *batch->negatives);
}

static void release_batch(void *taken)
{
    word_batch *batch = taken;
    free(batch->inputs);
    free(batch->outputs);
    free(batch->reaches);
    free(batch->negatives);
    free(batch->means);
}

static gb_status list_piece(void *context, const rounds_piece *piece, void *taken, gb_error *err)
{
    (void)err;
    const gb_word_rounds *self = context;
    const gb_word2vec *settings = &self->settings;
    word_batch *batch = taken;
    make_room(self, batch, piece->count);
    batch->rate =
        gb_piece_rate(settings->lr, sqrt((double)piece->given.workers), piece, self->count);
    gb_random random = gb_piece_random(settings->seed, piece);
    uint32_t *ids = batch->inputs;
    const size_t kept =
        gb_subsample(&self->odds, self->ids + piece->first, piece->count, &random, ids);
    batch->count = draw_reaches(ids, kept, (uint32_t)settings->window, random, batch->reaches);
    round_keys_add_small(piece->keys[1], ids, batch->count, batch->outputs);
    round_keys_add_small(piece->keys[0], ids, batch->count, batch->inputs);

    const size_t draws = count_sets(batch, batch->count) * settings->negative;
    const double positions = (double)piece->round_count * self->odds.positions / self->odds.tokens;
    gb_draw_negatives(&self->odds.negatives, settings->seed, piece,
                      positions * (double)settings->negative / (double)batch->sharing,
                      batch->negatives, draws);
    round_keys_add_small(piece->keys[1], batch->negatives, draws, batch->negatives);
    return GB_OK;
}

typedef int8_t tile_weights __attribute__((vector_size(GB_TILE_OUTPUTS)));

/* Positions that share their negatives. */
typedef struct {
    size_t first, count;
    size_t first_input, end_input; /* of all their windows */
    const uint32_t *negatives;
} group;

/* The group's outputs are its words and then its negatives. This adds the tiles for `count` of
 * them. An input's examples against the same negative fall together into one weighted pair. */
static void add_outputs(const word_batch *batch, group in, size_t first, size_t count,
                        gb_tile_queue *queue)
{
    const uint32_t *words = batch->outputs + in.first;
    uint32_t outputs[GB_TILE_OUTPUTS] = {0};
    for (size_t j = 0; j < count; j++)
        outputs[j] = first + j < in.count ? words[first + j] : in.negatives[first + j - in.count];
    /* What being in a position's window adds to an input's weights. */
    tile_weights adds[SHARING] = {0};
    size_t starts[SHARING] = {0}, lengths[SHARING] = {0};
    for (size_t c = 0; c < in.count; c++) {
        uint64_t bytes = first == 0 ? UINT64_C(1) << 8 * c : 0;
        for (size_t j = first == 0 ? in.count : 0; j < count; j++)
            bytes |= (uint64_t)(outputs[j] != words[c] ? 0xFF : 0) << 8 * j;
        adds[c] = (tile_weights)bytes;
        const gb_reach reach = batch->reaches[in.first + c];
        starts[c] = in.first + c - reach.before;
        lengths[c] = (size_t)reach.before + reach.after + 1;
    }
    for (size_t from = in.first_input; from < in.end_input; from += GB_TILE_INPUTS) {
        gb_tile *tile = gb_tile_queue_add(queue);
        const size_t inputs = GB_MIN(in.end_input - from, GB_TILE_INPUTS);
        tile->input_count = (uint32_t)inputs;
        tile->output_count = (uint32_t)count;
        tile->has_own = false;
        memcpy(tile->outputs, outputs, sizeof outputs);
        for (size_t at = from; at < from + inputs; at++) {
            tile_weights sum = {0};
            for (size_t c = 0; c < SHARING; c++) {
                const uint64_t near = (at - starts[c] < lengths[c]) & (at != in.first + c);
                sum += adds[c] & (tile_weights)-near;
            }
            tile->inputs[at - from] = batch->inputs[at];
            memcpy(tile->weights[at - from], &sum, sizeof sum);
        }
    }
}

static void add_skip_gram(const gb_word_rounds *self, const word_batch *batch, gb_tile_queue *queue)
{
    const size_t negative = self->settings.negative;
    for (size_t first = 0, set = 0; first < batch->count; first += batch->sharing, set++) {
        group in = {first, GB_MIN(batch->sharing, batch->count - first), first, first,
                    batch->negatives + set * negative};
        for (size_t at = first; at < first + in.count; at++) {
            in.first_input = GB_MIN(in.first_input, at - batch->reaches[at].before);
            in.end_input = GB_MAX(in.end_input, at + batch->reaches[at].after + 1);
        }
        const size_t outputs = in.count + negative;
        for (size_t j = 0; j < outputs; j += GB_TILE_OUTPUTS)
            add_outputs(batch, in, j, GB_MIN(outputs - j, GB_TILE_OUTPUTS), queue);
    }
}

static void add_cbow(const gb_word_rounds *self, const word_batch *batch, gb_tile_queue *queue)
{
    queue->job.text = batch->inputs;
    queue->job.reaches = batch->reaches;
    queue->job.means = batch->means;
    const size_t negative = self->settings.negative, sets = count_sets(batch, batch->count);
    for (size_t set = 0; set < sets; set++) {
        uint32_t places[GB_TILE_INPUTS], words[GB_TILE_INPUTS];
        size_t count = 0;
        for (size_t at = set; at < batch->count; at += sets, count++) {
            places[count] = (uint32_t)at;
            words[count] = batch->outputs[at];
        }
        gb_tile_queue_add_pairs(queue, places, words, count, batch->negatives + set * negative,
                                negative);
    }
}

static void train_piece(void *context, void *taken, const rounds_rows *rows, double *loss,
                        double *terms)
{
    const gb_word_rounds *self = context;
    const word_batch *batch = taken;
    gb_tile_queue queue;
    row_worker_begin(self->worker, &rows[0], &rows[1], batch->rate, &queue);
    (self->settings.cbow ? add_cbow : add_skip_gram)(self, batch, &queue);
    gb_tile_queue_finish(&queue, loss, terms);
}

gb_status gb_word_rounds_init(gb_word_rounds *self, const gb_word2vec *settings,
                              const uint64_t *counts, uint32_t words, row_worker *worker,
                              rounds_spec *spec, gb_error *err)
{
    *self = (gb_word_rounds){worker, *settings, counts, .workers = 1};
    GB_TRY(gb_word_odds_init(&self->odds, counts, words, settings->subsample, err));
    const double busiest = (double)counts[0] * self->odds.keep[0] / UINT32_MAX;
    self->sharing =
        gb_safe_sharing(most_sharing(settings), settings->lr, busiest / self->odds.positions);
    *spec = (rounds_spec){.piece_examples = PIECE_WORDS,
                          .context = self,
                          .batch_size = sizeof(word_batch),
                          .list = list_piece,
                          .train = train_piece,
                          .release = release_batch};
    return GB_OK;
}

void gb_word_rounds_release(gb_word_rounds *self)
{
    gb_word_odds_release(&self->odds);
}
