#include "trainers/embedding/init_from.h"
#include "trainers/embedding/job.h"
#include "trainers/word2vec/batcher.h"
#include "trainers/word2vec/corpus.h"
#include "trainers/word2vec/corpus_prepare.h"
#include "trainers/word2vec/word_rounds.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    gb_word2vec model;
    const char *method;
    gb_sentence_options text;
} word2vec_options;

static void describe(training *run)
{
    word2vec_options *options = run->options = gb_alloc(1, sizeof *options);
    gb_word2vec *own = &options->model;
    *own = (gb_word2vec){.dim = 128, .window = 5, .negative = 5, .min_count = 5, .subsample = 1e-3};
    run->epochs = 5;
    run->lr = 0.025;
    const gb_option flags[] = {
        {"dim", "N", "the length of a vector", .integer = &own->dim, .least = 1, .most = 1 << 16},
        {"window", "N", "the farthest that a neighbour can be", .integer = &own->window, .least = 1,
         .most = GB_WORD2VEC_MAX_WINDOW},
        {"negative", "N", "negative examples for each positive one", .integer = &own->negative,
         .least = 1, .most = GB_WORD2VEC_MAX_NEGATIVE},
        {"min-count", "N", "leave out words that are rarer than this", .integer = &own->min_count},
        {"subsample", "X", "thin out words with more than this share; 0 for none",
         .real = &own->subsample, .most = 1},
        {"cbow", NULL, "predict a word from the mean of its neighbours", .on = &own->cbow},
        EMBEDDING_METHOD_FLAG(options->method),
        GB_SENTENCE_FLAGS(options->text),
        {0},
    };
    training_add_flags(run, flags);
}

static gb_status check(training *run, gb_error *err)
{
    return embedding_method_check(((word2vec_options *)run->options)->method, err);
}

static gb_status prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err)
{
    gb_word2vec *own = &((word2vec_options *)run->options)->model;
    GB_AUTO(gb_lexicon_release) gb_lexicon earlier = {0};
    gb_history history;
    GB_TRY(earlier_model_recall(run, &earlier, &history, err));
    const gb_corpus_options options = {((word2vec_options *)run->options)->text,
                                       GB_MAX(own->min_count, 1), &earlier};
    GB_AUTO(gb_lexicon_release) gb_lexicon words = {0};
    gb_corpus_totals totals;
    GB_TRY(gb_corpus_prepare(run, &options, &words, &totals, err));
    training_note(run,
                  "Read %" PRIu64 " words in %" PRIu64 " lines; %" PRIu64 " of the %" PRIu64
                  " distinct ones %sreach --min-count %" PRIu64,
                  totals.tokens, totals.lines, totals.kept_words, totals.distinct,
                  run->init_from ? "are known or " : "", own->min_count);
    gb_history_estimate(&history, &words);
    own->words = words.count;
    own->epochs = run->epochs;
    own->seed = run->seed;
    own->lr = run->lr;
    gb_word2vec_write(own, settings);
    gb_word2vec_write(own, embedding_about(settings));
    gb_put_f64(settings, "examples", (double)totals.kept_tokens * (double)run->epochs);
    embedding_limit_workers(run, settings);
    /* Vectors that start near 0 first have to grow, which takes as many rounds however many
     * workers share the text. */
    gb_put_f64(settings, "init_scale", 1 / sqrt((double)own->dim));
    const row_costs costs = gb_word_round_costs(own, &words, totals.length, run->workers);
    const uint64_t chunks = embedding_method_choose(run, costs, settings)
                                ? gb_word2vec_chunks(totals.length, (uint64_t)costs.round)
                                : gb_word2vec_column_chunks(totals.length);
    *tasks = own->epochs * chunks;
    return embedding_keep_names(run, settings, history, &words, err);
}

static gb_status save(training *run, const trained_job *job, gb_error *err)
{
    return embedding_save(run, job, "words", err);
}

/* In a worker. */
typedef struct {
    embedding_worker shared;
    gb_word2vec settings;
    gb_corpus corpus;
    gb_word_rounds by_rows;
    gb_batcher *batcher; /* NULL unless the job is by columns */
} word2vec;

static void close_job(void *state)
{
    word2vec *job = state;
    embedding_close(&job->shared);
    gb_word_rounds_release(&job->by_rows);
    gb_batcher_destroy(&job->batcher);
    gb_corpus_close(&job->corpus);
    free(job);
}

static gb_status open_job(gb_client *client, job_files *files, gb_node settings, void **state,
                          gb_error *err)
{
    word2vec *job = *state = gb_alloc(1, sizeof *job);
    GB_TRY(gb_word2vec_read(settings, &job->settings, err));
    GB_TRY(gb_corpus_open(files, &job->corpus, err));
    if (job->corpus.word_count > job->settings.words)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the corpus is not that of this job");
    GB_TRY(embedding_open(&job->shared, client, files, settings, job->corpus.word_count, err));
    const gb_corpus *corpus = &job->corpus;
    const gb_rate_share *shares = job->shared.rate_shares;
    if (!embedding_is_by_rows(settings))
        return gb_batcher_new(&job->settings, corpus->counts, corpus->word_count, shares,
                              &job->batcher, err);
    row_worker *worker = &job->shared.rows;
    rounds_spec spec;
    GB_TRY(gb_word_rounds_init(&job->by_rows, &job->settings, corpus->counts, corpus->word_count,
                               worker, &spec, err));
    return row_worker_open(worker, client, settings, corpus->word_count, shares, &spec, err);
}

static gb_status run_task(void *state, task given, double *error, gb_error *err)
{
    word2vec *job = state;
    const uint64_t chunks = GB_MAX(given.count / job->settings.epochs, 1);
    const gb_chunk chunk =
        gb_word2vec_chunk(job->settings.seed, job->corpus.length, chunks, given.number);
    GB_AUTO(gb_free) uint32_t *ids = gb_resize(NULL, chunk.count, sizeof *ids);
    GB_TRY(gb_corpus_read(&job->corpus, chunk.first, chunk.count, ids, err));
    if (!job->batcher) {
        GB_TRY(gb_word_rounds_start(&job->by_rows, ids, chunk.count, given.workers, err));
        return row_worker_train(&job->shared.rows, given, chunk.count, error, err);
    }
    gb_batcher_start(job->batcher, ids, chunk.count, embedding_task(&job->shared, given));
    return embedding_train(&job->shared, given, gb_batcher_next, job->batcher, error, err);
}

const trainer word2vec_trainer = {
    .name = "word2vec",
    .summary =
        "Word vectors from text, by skip-gram or CBOW.\n"
        "Each INPUT is a file, folder, pattern or URL, or - for standard input. MODEL ends in\n"
        ".bin, .txt, .vec or .safetensors.",
    .unit = "words",
    .takes_init_from = true,
    .describe = describe,
    .check = check,
    .prepare = prepare,
    .stages = gb_corpus_stages,
    .save = save,
    .open = open_job,
    .run = run_task,
    .close = close_job,
    EMBEDDING_TRAINER,
};
