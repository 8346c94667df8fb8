/* Files of named vectors: word2vec's binary (.bin) and text (.txt, .vec) formats, and .safetensors.
 * The extension chooses the format to write. */
#pragma once

#include "protocol/message.h"

/* The rows of a trained model. Rows 0..count-1 are the words' vectors, and rows count..2*count-1
 * their output vectors, which only .safetensors keeps. */
typedef struct {
    uint32_t count, dim;
    const char *const *words;
    const uint64_t *counts; /* kept by .safetensors */
    gb_node settings;       /* a map of plain values, kept by .safetensors */
    /* Writers fetch a few megabytes at a time, so the model is never in memory twice. */
    gb_status (*fetch)(void *context, uint64_t first_row, size_t rows, float *values,
                       gb_error *err);
    void *context;
} gb_vectors_source;

typedef struct gb_vectors_writer gb_vectors_writer;

/* Fails now if the extension is unknown (GB_INVALID_ARGUMENT) or the path can't be written. */
gb_status gb_vectors_writer_open(const char *path, gb_vectors_writer **writer, gb_error *err);
/* Replaces the file, or leaves it as it was. Refuses values that are not finite. */
gb_status gb_vectors_write(gb_vectors_writer *writer, const gb_vectors_source *source,
                           gb_error *err);
void gb_vectors_writer_destroy(gb_vectors_writer **writerp);

typedef struct gb_vectors_reader gb_vectors_reader;

/* Reads one row at a time, and tells the format by the content. It also takes what word2vec,
 * gensim, fastText (.vec) and GloVe write, gzipped or not. */
gb_status gb_vectors_reader_open(const char *path, gb_vectors_reader **reader, gb_error *err);
void gb_vectors_reader_destroy(gb_vectors_reader **readerp);
size_t gb_vectors_dim(const gb_vectors_reader *reader);

/* Moves to the next row. `word` lasts until the next move, and is NULL after the last row. */
gb_status gb_vectors_next(gb_vectors_reader *reader, const char **word, gb_error *err);
/* The row's values, all finite. Rows whose values nobody asks for are not parsed or checked. */
gb_status gb_vectors_values(gb_vectors_reader *reader, float *values, gb_error *err);
