/* The corpus file, which corpus_prepare.c writes and corpus.c reads. After the header come `length`
 * 32-bit ids, a 64-bit count for each word, and the words, each ending in NUL. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <xxhash.h>

#define GB_CORPUS_MAGIC "gbcorpus"
#define GB_CORPUS_VERSION 1

/* Written last, so an unfinished file has none. */
typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t word_count;
    uint64_t length;
    uint64_t text_bytes;
    uint64_t counts_checksum, text_checksum, header_checksum;
} gb_corpus_header;

static inline uint64_t gb_corpus_header_checksum(const gb_corpus_header *header)
{
    return XXH3_64bits(header, offsetof(gb_corpus_header, header_checksum));
}

static inline uint64_t gb_corpus_id_offset(uint64_t index)
{
    return sizeof(gb_corpus_header) + index * sizeof(uint32_t);
}

static inline uint64_t gb_corpus_text_offset(const gb_corpus_header *header)
{
    return gb_corpus_id_offset(header->length) + header->word_count * sizeof(uint64_t);
}
