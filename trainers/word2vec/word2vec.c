#include "trainers/word2vec/word2vec.h"

#include "common/base/random.h"
#include "protocol/reader.h"

/* A chunk is a fraction of a second of work. A small corpus still has some for each worker. */
enum { LARGEST_CHUNK = 1 << 18, SMALLEST_CHUNK = 1 << 12, CHUNKS_WANTED = 16 };

void gb_word2vec_write(const gb_word2vec *settings, gb_node map)
{
    gb_put_str(map, "trainer", "word2vec");
    gb_put_bool(map, "cbow", settings->cbow);
    gb_put_u64(map, "words", settings->words);
    gb_put_u64(map, "dim", settings->dim);
    gb_put_u64(map, "window", settings->window);
    gb_put_u64(map, "negative", settings->negative);
    gb_put_u64(map, "min_count", settings->min_count);
    gb_put_f64(map, "subsample", settings->subsample);
    gb_put_u64(map, "epochs", settings->epochs);
    gb_put_f64(map, "lr", settings->lr);
    gb_put_u64(map, "seed", settings->seed);
}

gb_status gb_word2vec_read(gb_node map, gb_word2vec *settings, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    settings->cbow = gb_opt_bool(&in, "cbow");
    settings->words = gb_need_u64(&in, "words", 1, INT32_MAX);
    settings->dim = gb_need_u64(&in, "dim", 1, UINT32_MAX);
    settings->window = gb_need_u64(&in, "window", 1, GB_WORD2VEC_MAX_WINDOW);
    settings->negative = gb_need_u64(&in, "negative", 1, GB_WORD2VEC_MAX_NEGATIVE);
    settings->min_count = gb_need_u64(&in, "min_count", 0, UINT64_MAX);
    settings->subsample = gb_need_f64(&in, "subsample");
    settings->epochs = gb_need_u64(&in, "epochs", 1, UINT32_MAX);
    settings->lr = gb_need_f64(&in, "lr");
    settings->seed = gb_need_u64(&in, "seed", 0, UINT64_MAX);
    GB_TRY(in.status);
    if (settings->lr <= 0 || settings->subsample < 0)
        return gb_fail(err, GB_OUT_OF_RANGE, "lr must be above 0, and subsample not below");
    return GB_OK;
}

uint64_t gb_word2vec_chunks(uint64_t length, uint64_t most_ids)
{
    return GB_MAX((length + most_ids - 1) / most_ids, 1);
}

uint64_t gb_word2vec_column_chunks(uint64_t length)
{
    return gb_word2vec_chunks(
        length, GB_MIN(GB_MAX(length / CHUNKS_WANTED, SMALLEST_CHUNK), LARGEST_CHUNK));
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

gb_chunk gb_word2vec_chunk(uint64_t seed, uint64_t length, uint64_t chunks, uint64_t task)
{
    /* Steps of the golden ratio spread any run of tasks evenly over the corpus. */
    uint64_t step = (uint64_t)(0.618 * (double)chunks);
    while (common_divisor(step, chunks) != 1)
        step++;
    const uint64_t start = gb_random_at(gb_random_stream(seed, UINT64_MAX), task / chunks);
    const gb_wide chunk = ((gb_wide)(task % chunks) * step + start) % chunks;
    const uint64_t first = (uint64_t)(chunk * length / chunks);
    return (gb_chunk){first, (size_t)((chunk + 1) * length / chunks - first)};
}
