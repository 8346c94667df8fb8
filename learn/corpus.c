#include "learn/corpus.h"

#include "common/file.h"
#include "learn/corpus_format.h"
#include "protocol/memory.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct gb_corpus {
    char *path;
    int fd;
    gb_corpus_header header;
    uint64_t *counts;
    char *text;
    const char **words; /* into `text` */
};

static gb_status damaged(const gb_corpus *corpus, const char *part, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "the corpus file %s is damaged in its %s", corpus->path,
                   part);
}

static gb_status out_of_memory(const gb_corpus *corpus, gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the %" PRIu32 " words of %s",
                   corpus->header.word_count, corpus->path);
}

static gb_status read_header(gb_corpus *corpus, gb_error *err)
{
    gb_corpus_header *header = &corpus->header;
    struct stat info;
    if (fstat(corpus->fd, &info) != 0)
        return gb_fail_errno(err, "can't read %s", corpus->path);
    if (!S_ISREG(info.st_mode))
        return gb_fail(err, GB_MALFORMED, "%s is not a corpus file", corpus->path);
    GB_TRY(gb_read_at(corpus->fd, corpus->path, header, sizeof *header, 0, err));
    if (memcmp(header->magic, GB_CORPUS_MAGIC, sizeof header->magic) != 0)
        return gb_fail(err, GB_MALFORMED, "%s is not a corpus file", corpus->path);
    if (header->version != GB_CORPUS_VERSION)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "the corpus file %s has format version %" PRIu32 ", but this program "
                       "reads %d; run the same gradbus everywhere",
                       corpus->path, header->version, GB_CORPUS_VERSION);
    if (header->header_checksum != gb_corpus_header_checksum(header) || header->word_count == 0 ||
        header->text_bytes == 0)
        return damaged(corpus, "header", err);
    const uint64_t size = (uint64_t)info.st_size;
    if (header->length > size / sizeof(uint32_t) || header->text_bytes > size ||
        gb_corpus_text_offset(header) + header->text_bytes != size)
        return gb_fail(err, GB_MALFORMED, "the corpus file %s is truncated or has been added to",
                       corpus->path);
    return GB_OK;
}

static gb_status read_counts(gb_corpus *corpus, gb_error *err)
{
    const gb_corpus_header *header = &corpus->header;
    const size_t size = header->word_count * sizeof *corpus->counts;
    corpus->counts = malloc(size);
    if (!corpus->counts)
        return out_of_memory(corpus, err);
    GB_TRY(gb_read_at(corpus->fd, corpus->path, corpus->counts, size,
                      gb_corpus_id_offset(header->length), err));
    bool sound = XXH3_64bits(corpus->counts, size) == header->counts_checksum;
    for (uint32_t id = 0; id < header->word_count; id++)
        sound &= corpus->counts[id] >= 1 && corpus->counts[id] <= header->length;
    return sound ? GB_OK : damaged(corpus, "counts", err);
}

gb_status gb_corpus_open(const char *path, gb_corpus **corpus, gb_error *err)
{
    GB_AUTO(gb_corpus_destroy) gb_corpus *fresh = gb_alloc(1, sizeof *fresh);
    fresh->path = gb_strdup(path);
    fresh->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hang a worker */
    if (fresh->fd < 0)
        return gb_fail_errno(err, "can't read %s", path);
    GB_TRY(read_header(fresh, err));
    GB_TRY(read_counts(fresh, err));
    *corpus = GB_MOVE(fresh);
    return GB_OK;
}

void gb_corpus_destroy(gb_corpus **corpusp)
{
    gb_corpus *corpus = *corpusp;
    if (!corpus)
        return;
    if (corpus->fd >= 0)
        close(corpus->fd);
    free(corpus->path);
    free(corpus->counts);
    free(corpus->text);
    free(corpus->words);
    gb_free(corpusp);
}

uint32_t gb_corpus_word_count(const gb_corpus *corpus)
{
    return corpus->header.word_count;
}

const uint64_t *gb_corpus_counts(const gb_corpus *corpus)
{
    return corpus->counts;
}

static gb_status read_words(gb_corpus *corpus, gb_error *err)
{
    const gb_corpus_header *header = &corpus->header;
    GB_AUTO(gb_free) char *text = reallocarray(NULL, header->text_bytes, 1);
    GB_AUTO(gb_free) const char **words = reallocarray(NULL, header->word_count, sizeof *words);
    if (!text || !words)
        return out_of_memory(corpus, err);
    GB_TRY(gb_read_at(corpus->fd, corpus->path, text, header->text_bytes,
                      gb_corpus_text_offset(header), err));
    size_t at = 0;
    uint32_t found = 0;
    for (; found < header->word_count && at < header->text_bytes; found++) {
        words[found] = text + at;
        at += strnlen(text + at, header->text_bytes - at) + 1;
    }
    if (found != header->word_count || at != header->text_bytes ||
        XXH3_64bits(text, header->text_bytes) != header->text_checksum)
        return damaged(corpus, "words", err);
    corpus->text = GB_MOVE(text);
    corpus->words = GB_MOVE(words);
    return GB_OK;
}

gb_status gb_corpus_words(gb_corpus *corpus, const char *const **words, gb_error *err)
{
    if (!corpus->words)
        GB_TRY(read_words(corpus, err));
    *words = corpus->words;
    return GB_OK;
}

uint64_t gb_corpus_length(const gb_corpus *corpus)
{
    return corpus->header.length;
}

gb_status gb_corpus_read(const gb_corpus *corpus, uint64_t first, size_t count, uint32_t *ids,
                         gb_error *err)
{
    const gb_corpus_header *header = &corpus->header;
    if (first > header->length || count > header->length - first)
        return gb_fail(err, GB_OUT_OF_RANGE,
                       "%zu ids from %" PRIu64 " on are outside the %" PRIu64 " of %s", count,
                       first, header->length, corpus->path);
    GB_TRY(gb_read_at(corpus->fd, corpus->path, ids, count * sizeof *ids,
                      gb_corpus_id_offset(first), err));
    uint32_t strays = 0;
    for (size_t i = 0; i < count; i++)
        strays |= ids[i] + 1 > header->word_count; /* GB_LINE_END wraps to 0 */
    return strays ? damaged(corpus, "ids", err) : GB_OK;
}
