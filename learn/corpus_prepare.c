/* A pipe can be read only once, and ids are known only at its end. So the first pass writes ids in
 * order of appearance, and the second renumbers them in place and drops the rare words. */
#include "common/file.h"
#include "learn/corpus.h"
#include "learn/corpus_format.h"
#include "learn/tokenizer.h"
#include "learn/vocabulary.h"
#include "protocol/memory.h"
#include "protocol/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(GB_NO_WORD == GB_LINE_END, "the tokenizer's empty token becomes a line end");

enum { BUFFER_IDS = 1 << 16 };
#define DROPPED (GB_LINE_END - 1)

typedef struct {
    const char *path;
    int fd;
    gb_corpus_watcher watcher;
    gb_corpus_totals *totals;
    gb_vocabulary *vocabulary;
    uint32_t *buffer;
    size_t buffered;
    uint64_t length; /* ids in the file */
} draft;

static bool carry_on(void *context)
{
    const draft *out = context;
    return !out->watcher.report || out->watcher.report(out->watcher.context, out->totals->tokens);
}

static gb_status flush(draft *out, gb_error *err)
{
    GB_TRY(gb_write_at(out->fd, out->path, out->buffer, out->buffered * sizeof *out->buffer,
                       gb_corpus_id_offset(out->length), err));
    out->length += out->buffered;
    out->buffered = 0;
    return GB_OK;
}

/* Checks the words that the batch brought, which have the ids from `first_new` on. */
static gb_status check_new_words(const draft *out, const char *name, const gb_token_batch *batch,
                                 uint32_t first_new, gb_error *err)
{
    for (uint32_t id = first_new; id < gb_vocabulary_size(out->vocabulary); id++) {
        const char *word = gb_vocabulary_word(out->vocabulary, id);
        if (gb_text_is_utf8(word, strlen(word)))
            continue;
        uint64_t line = batch->first_line;
        for (const uint32_t *seen = out->buffer + out->buffered; *seen != id; seen++)
            line += *seen == GB_LINE_END;
        return gb_fail(err, GB_MALFORMED,
                       "%s, line %" PRIu64 ": '%.40s' is not UTF-8; unless the file is binary or "
                       "truncated, convert it, as with iconv -f WINDOWS-1252 -t UTF-8",
                       name, line, word);
    }
    return GB_OK;
}

static gb_status read_input(draft *out, const char *path, gb_error *err)
{
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    GB_TRY(gb_input_open(path, (gb_input_watcher){carry_on, out}, &input, err));
    const uint64_t tokens_before = out->totals->tokens;
    gb_tokenizer tokenizer = {.input = input};
    gb_token_batch batch;
    do {
        if (out->buffered + GB_TOKEN_BATCH > BUFFER_IDS)
            GB_TRY(flush(out, err));
        const uint32_t known = gb_vocabulary_size(out->vocabulary);
        GB_TRY(gb_tokenizer_next(&tokenizer, &batch, err));
        GB_TRY(gb_vocabulary_add(out->vocabulary, batch.tokens, batch.count,
                                 out->buffer + out->buffered, err));
        GB_TRY(check_new_words(out, gb_input_name(input), &batch, known, err));
        out->buffered += batch.count;
        out->totals->tokens += batch.count - (tokenizer.lines + 1 - batch.first_line);
    } while (batch.count > 0);
    out->totals->lines += tokenizer.lines;
    if (out->totals->tokens == tokens_before)
        return gb_fail(err, GB_MALFORMED, "%s is empty: it has no words", gb_input_name(input));
    return GB_OK;
}

typedef struct {
    uint64_t count;
    const char *word;
    uint32_t first_id;
} ranked_word;

/* Ties go by bytes, so ids don't depend on the order of the inputs. */
static int by_rank(const void *left, const void *right)
{
    const ranked_word *a = left;
    const ranked_word *b = right;
    return a->count == b->count ? strcmp(a->word, b->word) : a->count > b->count ? -1 : 1;
}

/* Fills `ranking` with the words to keep, and returns the highest count of any word. */
static uint64_t rank_words(const draft *out, uint64_t min_count, ranked_word *ranking)
{
    gb_corpus_totals *totals = out->totals;
    uint64_t highest = 0;
    for (uint32_t id = 0; id < totals->distinct; id++) {
        const uint64_t count = gb_vocabulary_count(out->vocabulary, id);
        highest = GB_MAX(highest, count);
        if (count < min_count)
            continue;
        ranking[totals->kept_words++] =
            (ranked_word){count, gb_vocabulary_word(out->vocabulary, id), id};
        totals->kept_tokens += count;
    }
    qsort(ranking, totals->kept_words, sizeof *ranking, by_rank);
    return highest;
}

/* Also drops the ends of lines that are left with no words. */
static gb_status renumber(draft *out, const ranked_word *ranking, gb_error *err)
{
    const uint32_t distinct = gb_vocabulary_size(out->vocabulary);
    GB_AUTO(gb_free)
    uint32_t *final_ids = reallocarray(NULL, (size_t)distinct + 1, sizeof *final_ids);
    if (!final_ids)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to number %" PRIu32 " words", distinct);
    for (uint32_t id = 0; id < distinct; id++)
        final_ids[id] = DROPPED;
    for (uint32_t rank = 0; rank < out->totals->kept_words; rank++)
        final_ids[ranking[rank].first_id] = rank;
    final_ids[distinct] = GB_LINE_END;

    const uint64_t old_length = out->length;
    uint32_t *const ids = out->buffer;
    bool in_line = false;
    out->length = 0;
    for (uint64_t first = 0; first < old_length; first += BUFFER_IDS) {
        if (!carry_on(out))
            return gb_fail(err, GB_INTERRUPTED, "interrupted while numbering the words");
        const size_t count = GB_MIN(old_length - first, BUFFER_IDS);
        GB_TRY(gb_read_at(out->fd, out->path, ids, count * sizeof *ids, gb_corpus_id_offset(first),
                          err));
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            const uint32_t id = final_ids[GB_MIN(ids[i], distinct)];
            ids[kept] = id;
            kept += (id < DROPPED) | (in_line & (id == GB_LINE_END));
            in_line = (id < DROPPED) | (in_line & (id == DROPPED));
        }
        out->buffered = kept;
        GB_TRY(flush(out, err));
    }
    return GB_OK;
}

static gb_status write_vocabulary(const draft *out, const ranked_word *ranking, gb_error *err)
{
    gb_corpus_header header = {GB_CORPUS_MAGIC, GB_CORPUS_VERSION,
                               .word_count = (uint32_t)out->totals->kept_words,
                               .length = out->length};
    for (uint32_t id = 0; id < header.word_count; id++)
        header.text_bytes += strlen(ranking[id].word) + 1;
    const size_t count_bytes = header.word_count * sizeof(uint64_t);
    const size_t size = count_bytes + header.text_bytes;
    GB_AUTO(gb_free) uint64_t *counts = reallocarray(NULL, size, 1);
    if (!counts)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu bytes of words", size);
    char *const text = (char *)counts + count_bytes;
    char *next = text;
    for (uint32_t id = 0; id < header.word_count; id++) {
        counts[id] = ranking[id].count;
        next = stpcpy(next, ranking[id].word) + 1;
    }
    header.counts_checksum = XXH3_64bits(counts, count_bytes);
    header.text_checksum = XXH3_64bits(text, header.text_bytes);
    header.header_checksum = gb_corpus_header_checksum(&header);

    const uint64_t offset = gb_corpus_id_offset(header.length);
    GB_TRY(gb_write_at(out->fd, out->path, counts, size, offset, err));
    if (ftruncate(out->fd, (off_t)(offset + size)) != 0)
        return gb_fail_errno(err, "can't write %s", out->path);
    return gb_write_at(out->fd, out->path, &header, sizeof header, 0, err);
}

static gb_status fill(draft *out, const char *const *inputs, size_t input_count, uint64_t min_count,
                      gb_error *err)
{
    for (size_t i = 0; i < input_count; i++)
        GB_TRY(read_input(out, inputs[i], err));
    GB_TRY(flush(out, err));

    const uint32_t distinct = gb_vocabulary_size(out->vocabulary);
    out->totals->distinct = distinct;
    GB_AUTO(gb_free) ranked_word *ranking = reallocarray(NULL, distinct, sizeof *ranking);
    if (!ranking)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to sort %" PRIu32 " words", distinct);
    const uint64_t highest = rank_words(out, min_count, ranking);
    if (out->totals->kept_words == 0)
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "no word in %s%s occurs %" PRIu64 " times; give more text, or lower "
                       "--min-count to %" PRIu64 " or less",
                       gb_input_name_of(inputs[0]), input_count > 1 ? " and the other inputs" : "",
                       min_count, highest);
    GB_TRY(renumber(out, ranking, err));
    return write_vocabulary(out, ranking, err);
}

gb_status gb_corpus_prepare(const char *const *inputs, size_t input_count, uint64_t min_count,
                            const char *path, gb_corpus_watcher watcher, gb_corpus_totals *totals,
                            gb_error *err)
{
    *totals = (gb_corpus_totals){0};
    if (input_count == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "no input was given");
    GB_TRY(gb_input_check(inputs, input_count, err));
    const int fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return gb_fail_errno(err, "can't write %s", path);

    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *vocabulary = gb_vocabulary_new();
    GB_AUTO(gb_free) uint32_t *buffer = gb_alloc(BUFFER_IDS, sizeof *buffer);
    draft out = {path, fd, watcher, totals, vocabulary, buffer};
    gb_status status = fill(&out, inputs, input_count, min_count, err);
    if (close(fd) != 0 && status == GB_OK)
        status = gb_fail_errno(err, "can't write %s", path);
    if (status != GB_OK)
        unlink(path);
    return status;
}
