/* A pipe can be read only once, and ids are known only at its end. So the first pass writes ids in
 * order of appearance, and the second renumbers them in place and drops the rare words. */
#include "common/base/memory.h"
#include "common/base/text.h"
#include "formats/text/inputs.h"
#include "formats/text/tokenizer.h"
#include "trainers/word2vec/corpus.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(GB_NO_WORD == GB_LINE_END, "the tokenizer's empty token becomes a line end");

enum { BUFFER_IDS = 1 << 16 };
#define DROPPED (GB_LINE_END - 1)

typedef struct {
    const gb_preparation *what;
    gb_id_file *file;
    gb_corpus_totals *totals;
    gb_vocabulary *vocabulary;
    uint32_t *buffer;
    size_t buffered;
    uint64_t length; /* ids in the file */
} draft;

static bool carry_on(void *context)
{
    const draft *out = context;
    return !out->what->report || out->what->report(out->what->context, out->totals->tokens);
}

static gb_status flush(draft *out, gb_error *err)
{
    GB_TRY(gb_id_file_write(out->file, out->length * sizeof *out->buffer, out->buffer,
                            out->buffered * sizeof *out->buffer, err));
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
                       "truncated, pass --encoding, such as --encoding windows-1252",
                       name, line, word);
    }
    return GB_OK;
}

static gb_status fail_empty(const char *name, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s is empty: it has no words", name);
}

static gb_status read_input(draft *out, gb_input *input, gb_error *err)
{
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
    if (out->totals->tokens == tokens_before && !gb_input_source(input)->is_part)
        return fail_empty(gb_input_name(input), err);
    return GB_OK;
}

static gb_status read_inputs(draft *out, gb_error *err)
{
    const gb_preparation *what = out->what;
    gb_sentence_listener listener = what->listener;
    listener.watcher = (gb_input_watcher){carry_on, out};
    GB_AUTO(gb_inputs_destroy) gb_inputs *inputs = NULL;
    GB_TRY(gb_inputs_open(what->inputs, what->input_count,
                          (gb_input_options){listener.watcher, what->text.reading.encoding},
                          &inputs, err));
    listener.has_told = &(bool){false};
    for (;;) {
        GB_AUTO(gb_input_destroy) gb_input *input = NULL;
        GB_TRY(gb_inputs_next(inputs, &input, err));
        if (!input)
            return out->totals->tokens ? GB_OK : fail_empty(gb_input_name_of(what->inputs[0]), err);
        GB_TRY(gb_sentences_open(&input, &what->text, listener, err));
        GB_TRY(read_input(out, input, err));
    }
}

/* Also drops the ends of lines that are left with no words. */
static gb_status renumber(draft *out, const uint32_t *rows, gb_error *err)
{
    const uint32_t distinct = gb_vocabulary_size(out->vocabulary);
    GB_AUTO(gb_free)
    uint32_t *final_ids = reallocarray(NULL, (size_t)distinct + 1, sizeof *final_ids);
    if (!final_ids)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to number %" PRIu32 " words", distinct);
    for (uint32_t id = 0; id < distinct; id++)
        final_ids[id] = GB_MIN(rows[id], DROPPED);
    final_ids[distinct] = GB_LINE_END;

    const uint64_t old_length = out->length;
    uint32_t *const ids = out->buffer;
    bool in_line = false;
    out->length = 0;
    for (uint64_t first = 0; first < old_length; first += BUFFER_IDS) {
        if (!carry_on(out))
            return gb_fail(err, GB_INTERRUPTED, "interrupted while numbering the words");
        const size_t count = GB_MIN(old_length - first, BUFFER_IDS);
        GB_TRY(gb_id_file_read(out->file, first * sizeof *ids, ids, count * sizeof *ids, err));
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

static gb_status all_too_rare(const draft *out, uint64_t min_count, gb_error *err)
{
    uint64_t highest = 0;
    for (uint32_t id = 0; id < out->totals->distinct; id++)
        highest = GB_MAX(highest, gb_vocabulary_count(out->vocabulary, id));
    return gb_fail(err, GB_OUT_OF_RANGE,
                   "no word in %s%s occurs %" PRIu64 " times; give more text, or lower "
                   "--min-count to %" PRIu64 "%s",
                   gb_input_name_of(out->what->inputs[0]),
                   out->what->input_count > 1 ? " and the other inputs" : "", min_count, highest,
                   highest > 1 ? " or less" : "");
}

static gb_status finish(const draft *out, const gb_numbering *numbering, gb_error *err)
{
    gb_corpus_totals *totals = out->totals;
    GB_AUTO(gb_free) uint64_t *counts = gb_try_alloc(numbering->trained, sizeof *counts);
    if (!counts)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to count %" PRIu32 " words",
                       numbering->trained);
    for (uint32_t id = 0; id < totals->distinct; id++)
        if (numbering->rows[id] != GB_NO_WORD)
            totals->kept_tokens += counts[numbering->rows[id]] =
                gb_vocabulary_count(out->vocabulary, id);
    totals->kept_words = numbering->trained;
    totals->length = out->length;
    return gb_id_file_finish(out->file, GB_CORPUS_KIND, out->length * sizeof *out->buffer, counts,
                             numbering->trained, err);
}

gb_status gb_corpus_prepare(const gb_preparation *what, uint64_t min_count, gb_lexicon *words,
                            gb_corpus_totals *totals, gb_error *err)
{
    *totals = (gb_corpus_totals){0};
    GB_AUTO(gb_id_file_close) gb_id_file file = {0};
    GB_TRY(gb_id_file_create(&file, what->path, err));
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *vocabulary = gb_vocabulary_new();
    GB_AUTO(gb_free) uint32_t *buffer = gb_alloc(BUFFER_IDS, sizeof *buffer);
    draft out = {what, &file, totals, vocabulary, buffer};
    GB_TRY(read_inputs(&out, err));
    GB_TRY(flush(&out, err));

    totals->distinct = gb_vocabulary_size(vocabulary);
    GB_AUTO(gb_numbering_release) gb_numbering numbering = {0};
    GB_TRY(gb_number_words((gb_numbering_rules){vocabulary, NULL, min_count, what->earlier},
                           &numbering, err));
    if (numbering.trained == 0)
        return all_too_rare(&out, min_count, err);
    GB_TRY(renumber(&out, numbering.rows, err));
    GB_TRY(finish(&out, &numbering, err));
    *words = numbering.lexicon;
    numbering.lexicon = (gb_lexicon){0};
    return GB_OK;
}
