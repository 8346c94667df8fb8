#include "formats/vectors/lexicon.h"

#include "common/base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static gb_status out_of_memory(uint64_t count, gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu64 " words", count);
}

gb_status gb_lexicon_append(gb_lexicon *lexicon, const char *word, uint64_t count, gb_error *err)
{
    if (lexicon->count == INT32_MAX)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "a model can have at most %d words", INT32_MAX);
    if (lexicon->count == lexicon->capacity) {
        const size_t capacity = 2 * lexicon->capacity + 1;
        if (!gb_try_resize(&lexicon->counts, capacity, sizeof *lexicon->counts) ||
            !gb_try_resize(&lexicon->offsets, capacity, sizeof *lexicon->offsets))
            return out_of_memory(capacity, err);
        lexicon->capacity = capacity;
    }
    const size_t size = strlen(word) + 1;
    if (!gb_try_grow(&lexicon->text, &lexicon->text_capacity, lexicon->text_bytes + size, 1))
        return out_of_memory(lexicon->count, err);
    memcpy(lexicon->text + lexicon->text_bytes, word, size);
    lexicon->counts[lexicon->count] = count;
    lexicon->offsets[lexicon->count++] = lexicon->text_bytes;
    lexicon->text_bytes += size;
    return GB_OK;
}

void gb_lexicon_release(gb_lexicon *lexicon)
{
    free(lexicon->counts);
    free(lexicon->text);
    free(lexicon->offsets);
    *lexicon = (gb_lexicon){0};
}

static int by_falling_count(const void *left, const void *right, void *counts)
{
    const uint32_t a = *(const uint32_t *)left;
    const uint32_t b = *(const uint32_t *)right;
    const uint64_t *count = counts;
    return (count[a] == count[b] ? a < b : count[a] > count[b]) ? -1 : 1;
}

gb_status gb_lexicon_by_count(const gb_lexicon *lexicon, uint32_t **rows, gb_error *err)
{
    *rows = gb_try_alloc(lexicon->count, sizeof **rows);
    if (!*rows)
        return out_of_memory(lexicon->count, err);
    for (uint32_t row = 0; row < lexicon->count; row++)
        (*rows)[row] = row;
    qsort_r(*rows, lexicon->count, sizeof **rows, by_falling_count, lexicon->counts);
    return GB_OK;
}
