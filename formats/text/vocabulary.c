#include "formats/text/vocabulary.h"

#include "common/base/memory.h"
#include "formats/text/unicode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { INLINE_BYTES = 12, GROUP = 64, FIRST_SLOT_BITS = 10 };

/* A short word is its own key, padded with zeros, so finding it touches one cache line. A long
 * word's key is a zero byte, which no word starts with, and its hash and length. */
typedef struct {
    uint64_t head; /* 0 in a free slot */
    uint32_t tail;
    uint32_t id;
} slot;

struct gb_vocabulary {
    slot *slots; /* linear probing, at most half full */
    unsigned slot_bits;
    uint32_t size;
    uint64_t *counts; /* by id, with room for half the slots */
    size_t *offsets;  /* into `text`, likewise */
    char *text;       /* the words, each ending in NUL */
    size_t text_size, text_capacity;
    gb_unicode_buffer normalized;
};

gb_vocabulary *gb_vocabulary_new(void)
{
    const size_t slots = (size_t)1 << FIRST_SLOT_BITS;
    gb_vocabulary *vocabulary = gb_alloc(1, sizeof *vocabulary);
    vocabulary->slot_bits = FIRST_SLOT_BITS;
    vocabulary->slots = gb_alloc(slots, sizeof(slot));
    vocabulary->counts = gb_alloc(slots / 2, sizeof(uint64_t));
    vocabulary->offsets = gb_alloc(slots / 2, sizeof(size_t));
    return vocabulary;
}

void gb_vocabulary_destroy(gb_vocabulary **vocabularyp)
{
    gb_vocabulary *vocabulary = *vocabularyp;
    if (!vocabulary)
        return;
    free(vocabulary->slots);
    free(vocabulary->counts);
    free(vocabulary->offsets);
    free(vocabulary->text);
    gb_unicode_buffer_release(&vocabulary->normalized);
    gb_free(vocabularyp);
}

static slot key_of(gb_view word)
{
    if (word.size > INLINE_BYTES)
        return (slot){XXH3_64bits(word.data, word.size) << 8 | 0x100, (uint32_t)word.size};
    /* Loading from here gives a mask of `size` bytes, with no branch on the size. */
    static const uint8_t ones[2 * INLINE_BYTES] = {255, 255, 255, 255, 255, 255,
                                                   255, 255, 255, 255, 255, 255};
    const uint8_t *masks = ones + INLINE_BYTES - word.size;
    uint64_t head, head_mask;
    uint32_t tail, tail_mask;
    memcpy(&head, word.data, sizeof head);
    memcpy(&tail, word.data + sizeof head, sizeof tail);
    memcpy(&head_mask, masks, sizeof head);
    memcpy(&tail_mask, masks + sizeof head, sizeof tail);
    return (slot){head & head_mask, tail & tail_mask};
}

static size_t home_of(slot key, unsigned slot_bits)
{
    const uint64_t mixed = key.head * 0x9E3779B97F4A7C15 + key.tail * 0xD6E8FEB86659FD93;
    return (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9 >> (64 - slot_bits);
}

static gb_status out_of_memory(const gb_vocabulary *vocabulary, gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for more than %" PRIu32 " distinct words",
                   vocabulary->size);
}

static gb_status grow(gb_vocabulary *vocabulary, gb_error *err)
{
    const unsigned bits = vocabulary->slot_bits + 1;
    const size_t capacity = (size_t)1 << bits;
    if (capacity / 2 > GB_NO_WORD)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "there are more than %" PRIu32 " distinct words",
                       vocabulary->size);
    if (!gb_try_resize(&vocabulary->counts, capacity / 2, sizeof *vocabulary->counts) ||
        !gb_try_resize(&vocabulary->offsets, capacity / 2, sizeof *vocabulary->offsets))
        return out_of_memory(vocabulary, err);
    slot *slots = calloc(capacity, sizeof *slots);
    if (!slots)
        return out_of_memory(vocabulary, err);

    for (const slot *old = vocabulary->slots; old < vocabulary->slots + capacity / 2; old++) {
        if (!old->head)
            continue;
        size_t at = home_of(*old, bits);
        while (slots[at].head)
            at = (at + 1) & (capacity - 1);
        slots[at] = *old;
    }
    free(vocabulary->slots);
    vocabulary->slots = slots;
    vocabulary->slot_bits = bits;
    return GB_OK;
}

static gb_status append(gb_vocabulary *vocabulary, gb_view word, gb_error *err)
{
    const size_t needed = vocabulary->text_size + word.size + 1;
    if (!gb_try_grow(&vocabulary->text, &vocabulary->text_capacity, needed, 1))
        return out_of_memory(vocabulary, err);
    *(char *)mempcpy(vocabulary->text + vocabulary->text_size, word.data, word.size) = '\0';
    vocabulary->offsets[vocabulary->size] = vocabulary->text_size;
    vocabulary->counts[vocabulary->size++] = 0;
    vocabulary->text_size = needed;
    return GB_OK;
}

static bool holds(const gb_vocabulary *vocabulary, const slot *place, slot key, gb_view word)
{
    if (place->head != key.head || place->tail != key.tail)
        return false;
    if (word.size <= INLINE_BYTES)
        return true;
    const char *known = gb_vocabulary_word(vocabulary, place->id);
    return strncmp(known, word.data, word.size) == 0 && known[word.size] == '\0';
}

/* The word's slot, or the free one where it belongs. */
static slot *probe(const gb_vocabulary *vocabulary, size_t home, slot key, gb_view word)
{
    const size_t last_slot = ((size_t)1 << vocabulary->slot_bits) - 1;
    size_t at = home;
    while (vocabulary->slots[at].head && !holds(vocabulary, vocabulary->slots + at, key, word))
        at = (at + 1) & last_slot;
    return vocabulary->slots + at;
}

static slot *probe_normalized(const gb_vocabulary *vocabulary, gb_view *word,
                              gb_unicode_buffer *buffer)
{
    const gb_view normal = gb_unicode_normalize(*word, buffer);
    *word = normal.size > 0 ? normal : *word;
    const slot key = key_of(*word);
    return probe(vocabulary, home_of(key, vocabulary->slot_bits), key, *word);
}

/* Only a word that was not found as it stands pays for normalizing. */
static gb_status add_unknown(gb_vocabulary *vocabulary, gb_view word, slot **place, gb_error *err)
{
    if (!gb_view_is_ascii(word))
        *place = probe_normalized(vocabulary, &word, &vocabulary->normalized);
    if ((*place)->head)
        return GB_OK;
    GB_TRY(append(vocabulary, word, err));
    **place = key_of(word);
    (*place)->id = vocabulary->size - 1;
    return GB_OK;
}

static gb_status add_group(gb_vocabulary *vocabulary, const gb_view *words, size_t count,
                           uint32_t *ids, gb_error *err)
{
    slot keys[GROUP];
    size_t homes[GROUP];
    for (size_t i = 0; i < count; i++) {
        keys[i] = key_of(words[i]);
        homes[i] = home_of(keys[i], vocabulary->slot_bits);
        __builtin_prefetch(vocabulary->slots + homes[i]);
    }
    for (size_t i = 0; i < count; i++) {
        ids[i] = GB_NO_WORD;
        if (words[i].size == 0)
            continue;
        slot *place = probe(vocabulary, homes[i], keys[i], words[i]);
        if (!place->head)
            GB_TRY(add_unknown(vocabulary, words[i], &place, err));
        ids[i] = place->id;
        vocabulary->counts[ids[i]]++;
    }
    return GB_OK;
}

gb_status gb_vocabulary_add(gb_vocabulary *vocabulary, const gb_view *words, size_t count,
                            uint32_t *ids, gb_error *err)
{
    for (size_t done = 0; done < count; done += GROUP) {
        if ((size_t)vocabulary->size + GROUP > (size_t)1 << (vocabulary->slot_bits - 1))
            GB_TRY(grow(vocabulary, err));
        GB_TRY(add_group(vocabulary, words + done, GB_MIN(count - done, GROUP), ids + done, err));
    }
    return GB_OK;
}

/* Only a short word is read past its end, so only that is copied. */
static gb_view pad(const char *word, char room[INLINE_BYTES])
{
    const size_t size = strlen(word);
    return (gb_view){size < INLINE_BYTES ? memcpy(room, word, size + 1) : (char *)word, size};
}

gb_status gb_vocabulary_add_one(gb_vocabulary *vocabulary, const char *word, uint32_t *id,
                                gb_error *err)
{
    char room[INLINE_BYTES] = {0};
    const gb_view padded = pad(word, room);
    return gb_vocabulary_add(vocabulary, &padded, 1, id, err);
}

uint32_t gb_vocabulary_find(const gb_vocabulary *vocabulary, const char *word)
{
    char room[INLINE_BYTES] = {0};
    gb_view padded = pad(word, room);
    GB_AUTO(gb_unicode_buffer_release) gb_unicode_buffer buffer = {0};
    const slot *place = probe_normalized(vocabulary, &padded, &buffer);
    return place->head ? place->id : GB_NO_WORD;
}

uint32_t gb_vocabulary_size(const gb_vocabulary *vocabulary)
{
    return vocabulary->size;
}

uint64_t gb_vocabulary_count(const gb_vocabulary *vocabulary, uint32_t id)
{
    return vocabulary->counts[id];
}

const char *gb_vocabulary_word(const gb_vocabulary *vocabulary, uint32_t id)
{
    return vocabulary->text + vocabulary->offsets[id];
}
