#include "trainers/embedding/neighbours.h"
#include "client/table.h"
#include "common/base/floats.h"
#include "common/base/text.h"
#include "common/system/cpu.h"
#include "formats/tabular/record.h"
#include "formats/text/unicode.h"
#include "trainers/embedding/job.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SUGGESTIONS = 3 };

/* The best `top` words offered. It holds up to twice as many, and sorts and cuts when full. */
typedef struct {
    gb_neighbours kept;
    size_t top, capacity;
    double bar; /* the score to beat */
} ranking;

void gb_neighbours_clear(gb_neighbours *neighbours)
{
    while (neighbours->count > 0)
        free(neighbours->items[--neighbours->count].word);
    gb_free(&neighbours->items);
}

static void ranking_clear(ranking *best)
{
    gb_neighbours_clear(&best->kept);
}

static int by_falling_score(const void *left, const void *right)
{
    const double a = ((const gb_neighbour *)left)->score;
    const double b = ((const gb_neighbour *)right)->score;
    return (a < b) - (a > b);
}

static void settle(ranking *best)
{
    gb_neighbours *kept = &best->kept;
    if (kept->count == 0)
        return;
    qsort(kept->items, kept->count, sizeof *kept->items, by_falling_score);
    while (kept->count > best->top) {
        best->bar = kept->items[--kept->count].score;
        free(kept->items[kept->count].word);
    }
}

static void offer(ranking *best, const char *word, double score)
{
    gb_neighbours *kept = &best->kept;
    if (score <= best->bar)
        return;
    if (kept->count == best->capacity) {
        best->capacity = 2 * best->capacity + 1;
        kept->items = gb_resize(kept->items, best->capacity, sizeof *kept->items);
    }
    kept->items[kept->count++] = (gb_neighbour){gb_strdup(word), score};
    if (kept->count / 2 >= best->top)
        settle(best);
}

static void offer_spelling(ranking *spellings, const char *word, const char *wanted)
{
    const int typos = gb_text_typos(word, wanted);
    if (typos >= 0)
        offer(spellings, word, -typos);
}

static gb_status unknown_word(const char *path, const char *word, uint64_t count,
                              ranking *spellings, gb_error *err)
{
    settle(spellings);
    const gb_neighbours close = spellings->kept;
    GB_AUTO(gb_free)
    char *hint = gb_strdup(close.count ? "close spellings:"
                                       : "training leaves out words seen under --min-count times");
    for (size_t i = 0; i < close.count; i++) {
        GB_AUTO(gb_free) char *start = hint;
        hint = gb_format("%s '%.60s'", start, close.items[i].word);
    }
    return gb_fail(err, GB_NOT_FOUND, "'%.60s' is not among the %" PRIu64 " words of %s; %s", word,
                   count, path, hint);
}

static gb_status move_to(gb_vectors_reader *reader, const char *path, const char *wanted,
                         gb_error *err)
{
    GB_AUTO(ranking_clear) ranking spellings = {.top = SUGGESTIONS, .bar = -INFINITY};
    for (uint64_t count = 0;; count++) {
        const char *word = NULL;
        GB_TRY(gb_vectors_next(reader, &word, err));
        if (!word)
            return unknown_word(path, wanted, count, &spellings, err);
        if (gb_unicode_same(word, wanted))
            return GB_OK;
        offer_spelling(&spellings, word, wanted);
    }
}

static gb_neighbours take_best(ranking *best)
{
    settle(best);
    const gb_neighbours kept = best->kept;
    best->kept = (gb_neighbours){0};
    return kept;
}

static gb_status rank_by_cosine(const char *path, const char *wanted, const float *query,
                                size_t dim, ranking *best, gb_error *err)
{
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_TRY(gb_vectors_reader_open(path, &reader, err));
    if (gb_vectors_dim(reader) != dim)
        return gb_fail(err, GB_FAILED, "%s changed while it was being read", path);
    GB_AUTO(gb_free) float *values = gb_alloc(dim, sizeof *values);
    for (;;) {
        const char *word = NULL;
        GB_TRY(gb_vectors_next(reader, &word, err));
        if (!word)
            return GB_OK;
        GB_TRY(gb_vectors_values(reader, values, err));
        if (!gb_unicode_same(word, wanted))
            offer(best, word, gb_cosine(query, values, dim));
    }
}

gb_status gb_neighbours_in_file(const char *path, const char *word, size_t top,
                                gb_neighbours *found, gb_error *err)
{
    GB_TRY(gb_vectors_refuse_pipe(path, err));
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_TRY(gb_vectors_reader_open(path, &reader, err));
    GB_TRY(move_to(reader, path, word, err));
    const size_t dim = gb_vectors_dim(reader);
    GB_AUTO(gb_free) float *query = gb_alloc(dim, sizeof *query);
    GB_TRY(gb_vectors_values(reader, query, err));
    gb_vectors_reader_destroy(&reader);

    GB_AUTO(ranking_clear) ranking best = {.top = top, .bar = -INFINITY};
    GB_TRY(rank_by_cosine(path, word, query, dim, &best, err));
    *found = take_best(&best);
    return GB_OK;
}

struct gb_vector_set {
    gb_lexicon words;
    size_t dim, capacity;
    float *values; /* each word's vector, and then 1 / its length */
};

static float *vector_of(const gb_vector_set *set, size_t row)
{
    return set->values + row * (set->dim + 1);
}

static gb_status read_vector(gb_vector_set *set, gb_vectors_reader *reader, const char *word,
                             gb_error *err)
{
    const size_t row = set->words.count;
    if (!gb_try_grow(&set->values, &set->capacity, row + 1, (set->dim + 1) * sizeof *set->values))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu vectors", row + 1);
    GB_TRY(gb_lexicon_append(&set->words, word, 0, err));
    float *vector = vector_of(set, row);
    GB_TRY(gb_vectors_values(reader, vector, err));
    const double length = sqrt(gb_dot_floats(vector, vector, set->dim));
    vector[set->dim] = length > 1e-18 && length < 1e18 ? (float)(1 / length) : NAN;
    return GB_OK;
}

gb_status gb_vector_set_read(const char *path, gb_vector_set **set, gb_error *err)
{
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_TRY(gb_vectors_reader_open(path, &reader, err));
    GB_AUTO(gb_vector_set_destroy) gb_vector_set *fresh = gb_alloc(1, sizeof *fresh);
    fresh->dim = gb_vectors_dim(reader);
    for (const char *word = NULL;;) {
        GB_TRY(gb_vectors_next(reader, &word, err));
        if (!word)
            break;
        GB_TRY(read_vector(fresh, reader, word, err));
    }
    if (fresh->words.count == 0)
        return gb_fail(err, GB_MALFORMED, "%s has no vectors", path);
    *set = GB_MOVE(fresh);
    return GB_OK;
}

void gb_vector_set_destroy(gb_vector_set **setp)
{
    if (!*setp)
        return;
    gb_lexicon_release(&(*setp)->words);
    free((*setp)->values);
    gb_free(setp);
}

const char *gb_vector_set_first_word(const gb_vector_set *set)
{
    return gb_lexicon_word(&set->words, 0);
}

/* The next row whose cosine with a vector of length 1 may reach `least`, by a sum of floats, which
 * is several times faster than gb_cosine. NaN counts as reaching it. */
GB_INLINE size_t next_near(const gb_vector_set *set, const float *unit, size_t row, float least)
{
    for (const size_t dim = set->dim; row < set->words.count; row++) {
        const float *vector = set->values + row * (dim + 1);
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < dim; i++)
            sum += unit[i] * vector[i];
        if (!(sum * vector[dim] < least))
            break;
    }
    return row;
}
GB_FOR_EACH_ISA(size_t, next_near,
                (const gb_vector_set *set, const float *unit, size_t row, float least),
                return next_near(set, unit, row, least));

static gb_status find_word(const gb_lexicon *words, const char *name, const char *wanted,
                           uint32_t *row, gb_error *err)
{
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer own = {0};
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer others = {0};
    const gb_view normal = gb_unicode_normalize((gb_view){(char *)wanted, strlen(wanted)}, &own);
    for (*row = 0; *row < words->count; ++*row) {
        const char *word = gb_lexicon_word(words, *row);
        if (gb_views_equal(gb_unicode_normalize((gb_view){(char *)word, strlen(word)}, &others),
                           normal))
            return GB_OK;
    }
    GB_AUTO(ranking_clear) ranking spellings = {.top = SUGGESTIONS, .bar = -INFINITY};
    for (uint32_t other = 0; other < words->count; other++)
        offer_spelling(&spellings, gb_lexicon_word(words, other), wanted);
    return unknown_word(name, wanted, words->count, &spellings, err);
}

gb_status gb_neighbours_in_set(const gb_vector_set *set, const char *name, const char *word,
                               size_t top, gb_neighbours *found, gb_error *err)
{
    uint32_t own = 0;
    GB_TRY(find_word(&set->words, name, word, &own, err));
    const float *query = vector_of(set, own);
    GB_AUTO(gb_free) float *unit = gb_alloc(set->dim, sizeof *unit);
    for (size_t i = 0; i < set->dim; i++)
        unit[i] = query[i] * query[set->dim];
    const double rounding = (double)(set->dim + 8) * FLT_EPSILON;
    const gb_isa isa = gb_cpu_isa();
    GB_AUTO(ranking_clear) ranking best = {.top = top, .bar = -INFINITY};
    for (size_t row = 0;; row++) {
        row = next_near_by_isa[isa](set, unit, row, (float)(best.bar - rounding));
        if (row == set->words.count)
            break;
        const char *other = gb_lexicon_word(&set->words, (uint32_t)row);
        if (!gb_unicode_same(other, word))
            offer(&best, other, gb_cosine(query, vector_of(set, row), set->dim));
    }
    *found = take_best(&best);
    return GB_OK;
}

/* With one pass over the model. */
static gb_status nearest_by_scan(const gb_embed_source *source, uint32_t row, size_t top,
                                 gb_neighbours *found, gb_error *err)
{
    const size_t dim = source->shape.dim;
    GB_AUTO(gb_free) float *query = gb_alloc(dim, sizeof *query);
    GB_TRY(gb_embed_fetch(source, GB_WHOLE_VECTORS, &row, 1, query, err));
    GB_AUTO(ranking_clear) ranking best = {.top = top, .bar = -INFINITY};
    GB_AUTO(gb_embed_scan_release) gb_embed_scan scan = {source, GB_WHOLE_VECTORS};
    for (uint32_t other = 0; other < source->words->count; other++) {
        GB_TRY(gb_embed_scan_next(&scan, err));
        if (other != row)
            offer(&best, gb_lexicon_word(source->words, other), gb_cosine(query, scan.values, dim));
    }
    *found = take_best(&best);
    return GB_OK;
}

/* Each of a matrix's row names ends with a NUL. */
static gb_status read_row_names(gb_node matrix, const char *name, gb_lexicon *words, gb_error *err)
{
    gb_array names;
    if (gb_node_array(gb_field(matrix, "row_names"), GB_UINT8, &names, err) != GB_OK)
        return gb_fail(err, GB_UNSUPPORTED, "'%s' has no words; 'train --keep' makes one that has",
                       name);
    const char *end = (const char *)names.data + names.count;
    for (const char *at = names.data, *last; (last = memchr(at, '\0', (size_t)(end - at)));
         at = last + 1)
        GB_TRY(gb_lexicon_append(words, at, 0, err));
    return GB_OK;
}

static gb_status nearest_rows(gb_matrix *matrix, const gb_lexicon *words, uint64_t row,
                              uint64_t top, gb_neighbours *found, gb_error *err)
{
    const uint64_t numbers[] = {row, words->count, GB_MIN(top, words->count - 1) + 1};
    gb_value args[GB_COUNT(numbers)];
    for (size_t i = 0; i < GB_COUNT(numbers); i++)
        args[i] = (gb_value){GB_UINT64, GB_SCALAR, &numbers[i]};
    GB_AUTO(gb_result_destroy) gb_result *result = NULL;
    gb_value rows;
    gb_value scores;
    GB_TRY(gb_matrix_psf(matrix, "nearest_cosine", args, GB_COUNT(args), &result, err));
    GB_TRY(gb_result_get(result, "rows", GB_UINT64, &rows, err));
    GB_TRY(gb_result_get(result, "scores", GB_FLOAT64, &scores, err));
    found->items = gb_alloc(numbers[2], sizeof *found->items);
    for (size_t i = 0; i < GB_MIN(rows.count, scores.count) && found->count + 1 < numbers[2]; i++) {
        const uint64_t near = ((const uint64_t *)rows.data)[i];
        if (near != row && near < words->count)
            found->items[found->count++] =
                (gb_neighbour){gb_strdup(gb_lexicon_word(words, (uint32_t)near)),
                               ((const double *)scores.data)[i]};
    }
    return GB_OK;
}

static gb_status nearest_keys(gb_client *client, gb_node description, const char *name,
                              const char *word, uint64_t top, gb_neighbours *found, gb_error *err)
{
    gb_number number;
    if (gb_number_parse(word, &number, err) != GB_OK || !number.is_integer)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a table's key is a whole number, not '%.60s'",
                       word);
    const uint64_t key = (uint64_t)number.integer;
    GB_AUTO(gb_table_destroy) gb_table *table = NULL;
    GB_TRY(gb_table_adopt(client, description, &table, err));
    GB_AUTO(gb_free) float *vector = gb_alloc(gb_table_dim(table), sizeof *vector);
    bool present = false;
    GB_TRY(gb_table_start_pull(&(gb_pull){table, &key, 1, vector, &present}, 1, err));
    GB_TRY(gb_table_wait(table, err));
    if (!present)
        return gb_fail(err, GB_NOT_FOUND, "'%s' has no key %s", name, word);
    if (top >= GB_MAX_NEAREST)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "--top must be below %d for a table",
                       GB_MAX_NEAREST);
    size_t count = top + 1;
    GB_AUTO(gb_free) uint64_t *keys = gb_alloc(count, sizeof *keys);
    GB_AUTO(gb_free) float *scores = gb_alloc(count, sizeof *scores);
    found->items = gb_alloc(count, sizeof *found->items);
    GB_TRY(gb_table_nearest(table, vector, "cosine", &count, keys, scores, err));
    for (size_t i = 0; i < count && found->count < top; i++)
        if (keys[i] != key)
            found->items[found->count++] =
                (gb_neighbour){gb_format("%" PRIu64, keys[i]), scores[i]};
    return GB_OK;
}

gb_status gb_neighbours_in_object(gb_client *client, gb_node description, const char *word,
                                  uint64_t top, gb_neighbours *found, gb_error *err)
{
    gb_reader in = gb_read(description, err);
    const char *name = gb_need_str(&in, "name"), *kind = gb_need_str(&in, "kind");
    GB_TRY(in.status);
    if (strcmp(kind, "table") == 0)
        return nearest_keys(client, description, name, word, top, found, err);
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = NULL;
    GB_AUTO(gb_lexicon_release) gb_lexicon words = {0};
    GB_TRY(read_row_names(description, name, &words, err));
    uint32_t row = 0;
    GB_AUTO(gb_free) char *quoted = gb_format("'%s'", name);
    GB_TRY(find_word(&words, quoted, word, &row, err));
    /* A matrix that a user has given row names need have no settings. */
    gb_embed_shape shape;
    if (gb_embed_shape_read(gb_field(description, "settings"), &shape, err) != GB_OK ||
        !shape.joined) {
        GB_TRY(gb_matrix_adopt(client, description, &matrix, err));
        return nearest_rows(matrix, &words, row, top, found, err);
    }
    /* Such a vector is made of two rows, which the shards' functions can't rank together. */
    gb_embed_source source;
    GB_AUTO(vector_store_close) vector_store store = {0};
    GB_TRY(embedding_source(client, description, &words, &store, &source, err));
    return nearest_by_scan(&source, row, top, found, err);
}
