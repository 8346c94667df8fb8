/* Files of named vectors: word2vec's binary (.bin) and text (.txt, .vec) formats, and .safetensors.
 * The extension chooses the format to write. */
#pragma once

#include "common/system/output.h"
#include "formats/vectors/rows.h"

/* Fails if the extension is unknown. */
gb_status gb_vectors_check_path(const char *path, gb_error *err);
/* `output` is open on `path`. Replaces the file, or leaves it as it was. Refuses values that are
 * not finite. The most frequent word comes first. Only .safetensors keeps the counts, every block
 * and `settings`, a map of plain values. */
gb_status gb_vectors_write(gb_output *output, const char *path, const gb_embed_source *source,
                           gb_node settings, gb_error *err);

/* Whether every format can hold the word. */
gb_status gb_vectors_check_word(const char *word, gb_error *err);

typedef struct gb_vectors_reader gb_vectors_reader;

/* Reads one row at a time, and tells the format by the content. It also takes what word2vec,
 * gensim, fastText (.vec) and GloVe write, compressed or not. */
gb_status gb_vectors_reader_open(const char *path, gb_vectors_reader **reader, gb_error *err);
void gb_vectors_reader_destroy(gb_vectors_reader **readerp);
size_t gb_vectors_dim(const gb_vectors_reader *reader);
/* Those of the training that made it; absent unless it is a .safetensors file. */
gb_node gb_vectors_settings(const gb_vectors_reader *reader);
/* For those who open a file twice. */
gb_status gb_vectors_refuse_pipe(const char *path, gb_error *err);

/* Moves to the next row. `word` lasts until the next move, and is NULL after the last row. */
gb_status gb_vectors_next(gb_vectors_reader *reader, const char **word, gb_error *err);
/* The row's values, all finite. Rows whose values nobody asks for are not parsed or checked. */
gb_status gb_vectors_values(gb_vectors_reader *reader, float *values, gb_error *err);

/* What only a file with settings has: how often the row's word was seen, and its row in a block. */
gb_status gb_vectors_count(gb_vectors_reader *reader, uint64_t *count, gb_error *err);
gb_status gb_vectors_block(gb_vectors_reader *reader, gb_embed_shape shape, size_t block,
                           float *values, gb_error *err);
