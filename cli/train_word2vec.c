#include "cli/training.h"
#include "common/process.h"
#include "learn/corpus.h"
#include "learn/vectors.h"
#include "learn/word2vec.h"

#include <inttypes.h>

/* A slice of 16 floats fills a cache line; the shards would waste the rest of a thinner one. */
enum { SLICE_BLOCK = 16 };

static gb_word2vec chosen = {
    .dim = 128, .window = 5, .negative = 5, .min_count = 5, .subsample = 1e-3};

static gb_option flags[] = {
    {"dim", "N", "the length of a vector", .integer = &chosen.dim, .least = 1, .most = 1 << 16},
    {"window", "N", "the farthest that a neighbour can be", .integer = &chosen.window, .least = 1,
     .most = GB_WORD2VEC_MAX_WINDOW},
    {"negative", "N", "negative examples for each positive one", .integer = &chosen.negative,
     .least = 1, .most = GB_WORD2VEC_MAX_NEGATIVE},
    {"min-count", "N", "leave out words that are rarer than this", .integer = &chosen.min_count},
    {"subsample", "X", "thin out words with more than this share; 0 for none",
     .real = &chosen.subsample, .most = 1},
    {"cbow", NULL, "predict a word from the mean of its neighbours", .on = &chosen.cbow},
    {0},
};

static gb_status open_output(training *run, gb_error *err)
{
    gb_vectors_writer *writer = NULL;
    const gb_status status = gb_vectors_writer_open(run->output_path, &writer, err);
    run->output = writer;
    return status;
}

static void close_output(training *run)
{
    gb_vectors_writer *writer = GB_MOVE(run->output);
    gb_vectors_writer_destroy(&writer);
}

static bool report_reading(void *display, uint64_t tokens)
{
    progress_update(display, "Reading: %.1fM words", (double)tokens / 1e6);
    return !gb_stop_signal();
}

static gb_status prepare(training *run, gb_node settings, uint64_t *tasks, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/corpus", run->scratch);
    gb_corpus_totals totals;
    GB_TRY(gb_corpus_prepare(run->inputs.items, run->inputs.count, GB_MAX(chosen.min_count, 1),
                             path, (gb_corpus_watcher){report_reading, &run->display}, &totals,
                             err));
    progress_note(&run->display,
                  "Read %" PRIu64 " words in %" PRIu64 " lines; %" PRIu64 " of the %" PRIu64
                  " distinct ones reach --min-count %" PRIu64,
                  totals.tokens, totals.lines, totals.kept_words, totals.distinct,
                  chosen.min_count);
    GB_AUTO(gb_corpus_destroy) gb_corpus *corpus = NULL;
    GB_TRY(gb_corpus_open(path, &corpus, err));
    chosen.words = totals.kept_words;
    chosen.epochs = run->epochs;
    chosen.seed = run->seed;
    chosen.lr = run->lr;
    gb_word2vec_write(&chosen, settings);
    gb_put_str(settings, "corpus", path);
    gb_put_f64(settings, "examples", (double)totals.kept_tokens * (double)run->epochs);
    *tasks = gb_word2vec_tasks(&chosen, gb_corpus_length(corpus));
    return GB_OK;
}

static gb_status open_words(gb_node settings, gb_corpus **corpus, const char *const **words,
                            gb_error *err)
{
    GB_TRY(gb_corpus_open(gb_str(settings, "corpus"), corpus, err));
    return gb_corpus_words(*corpus, words, err);
}

/* A model that stays in the cluster needs its words there. Each ends with a NUL. */
static gb_status put_row_names(gb_node settings, gb_node request, gb_error *err)
{
    GB_AUTO(gb_corpus_destroy) gb_corpus *corpus = NULL;
    const char *const *words;
    GB_TRY(open_words(settings, &corpus, &words, err));
    size_t bytes = 0;
    for (size_t word = 0; word < chosen.words; word++)
        bytes += strlen(words[word]) + 1;
    if (bytes > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "--keep: the words take %zu bytes, over the limit of %" PRIu64, bytes,
                       GB_MAX_VALUE_BYTES);
    char *names = gb_put_new_array(request, "row_names", GB_UINT8, bytes);
    for (size_t word = 0; word < chosen.words; word++)
        names = stpcpy(names, words[word]) + 1;
    return GB_OK;
}

static gb_status create_matrix(training *run, gb_node settings, gb_error *err)
{
    GB_AUTO_MSG *request = gb_request_named("create_matrix", run->name);
    gb_shape_write(&(gb_shape){GB_FLOAT32, false, 2 * chosen.words, chosen.dim}, gb_root(request));
    gb_put_u64(gb_root(request), "block", SLICE_BLOCK);
    gb_word2vec_write(&chosen, gb_put_map(gb_root(request), "settings"));
    if (gb_bool(settings, "keep"))
        GB_TRY(put_row_names(settings, gb_root(request), err));
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(training_create(run, GB_MOVE(request), &reply, err));
    gb_put_copy(settings, "matrix", gb_field(gb_root(reply), "object"));

    gb_msg *init = gb_request_about("psf", gb_u64(settings, "matrix"));
    gb_put_str(gb_root(init), "function", "embed_init");
    gb_put_u64(gb_root(init), "seed", chosen.seed);
    gb_put_u64(gb_put_list(gb_root(init), "args"), NULL, chosen.words);
    return gb_client_change(run->cluster.client, init, NULL, err);
}

static gb_status create(training *run, gb_node settings, uint64_t *model, gb_error *err)
{
    GB_TRY(create_matrix(run, settings, err));
    return training_create_model(run, NULL, model, err);
}

static gb_status fetch_rows(void *matrix, uint64_t first_row, size_t count, float *values,
                            gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *rows = gb_resize(NULL, count, sizeof *rows);
    for (size_t i = 0; i < count; i++)
        rows[i] = first_row + i;
    const gb_cells cells = {rows, count, .col_count = gb_matrix_shape(matrix)->cols};
    return gb_matrix_get(matrix, &cells, values, err);
}

static gb_status save(training *run, gb_node settings, gb_error *err)
{
    GB_AUTO_MSG *description = NULL;
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = NULL;
    GB_AUTO(gb_corpus_destroy) gb_corpus *corpus = NULL;
    const char *const *words;
    GB_TRY(gb_client_read(run->cluster.client,
                          gb_request_about("lookup", gb_u64(settings, "matrix")), &description,
                          err));
    GB_TRY(gb_matrix_adopt(run->cluster.client, gb_root(description), &matrix, err));
    GB_TRY(open_words(settings, &corpus, &words, err));
    const gb_shape *shape = gb_matrix_shape(matrix);
    const uint32_t count = gb_corpus_word_count(corpus);
    if (shape->dtype != GB_FLOAT32 || shape->rows != 2 * (uint64_t)count ||
        shape->cols > UINT32_MAX)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's matrix does not fit its corpus");
    const gb_vectors_source source = {count,
                                      (uint32_t)shape->cols,
                                      words,
                                      gb_corpus_counts(corpus),
                                      gb_field(gb_root(description), "settings"),
                                      fetch_rows,
                                      matrix};
    gb_put_u64(gb_root(run->result), "words", source.count);
    gb_put_u64(gb_root(run->result), "dim", source.dim);
    return gb_vectors_write(run->output, &source, err);
}

const trainer word2vec_trainer = {
    .name = "word2vec",
    .summary =
        "Word vectors from text, by skip-gram or CBOW.\n"
        "Each INPUT is a file, gzipped or not, or - for standard input. MODEL ends in .bin,\n"
        ".txt, .vec or .safetensors.",
    .unit = "words",
    .flags = flags,
    .epochs = 5,
    .lr = 0.025,
    .open_output = open_output,
    .close_output = close_output,
    .prepare = prepare,
    .create = create,
    .save = save,
};
