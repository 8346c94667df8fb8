#include "common/decimal.h"
#include "common/json.h"
#include "learn/safetensors.h"
#include "learn/vectors.h"
#include "learn/vectors_format.h"
#include "protocol/text.h"

#include <inttypes.h>
#include <stdlib.h>

enum { FETCH_BYTES = 4 << 20 };

typedef void row_writer(gb_output *output, const char *word, const float *values, size_t dim);
typedef gb_status file_writer(gb_output *output, const gb_vectors_source *source, gb_error *err);

struct gb_vectors_writer {
    gb_output *output;
    file_writer *write;
};

static void write_string(gb_output *output, const char *text)
{
    gb_output_write(output, text, strlen(text));
}

static void write_bare_row(gb_output *output, const char *word, const float *values, size_t dim)
{
    (void)word;
    gb_output_write(output, values, dim * sizeof *values);
}

static void write_binary_row(gb_output *output, const char *word, const float *values, size_t dim)
{
    write_string(output, word);
    write_string(output, " ");
    write_bare_row(output, word, values, dim);
    write_string(output, "\n");
}

static void write_text_row(gb_output *output, const char *word, const float *values, size_t dim)
{
    write_string(output, word);
    char text[4096];
    size_t size = 0;
    for (size_t i = 0; i < dim; i++) {
        if (size + 1 + GB_DECIMAL_BYTES > sizeof text) {
            gb_output_write(output, text, size);
            size = 0;
        }
        text[size++] = ' ';
        size += gb_decimal_from_float(values[i], text + size);
    }
    text[size++] = '\n';
    gb_output_write(output, text, size);
}

static gb_status write_rows(gb_output *output, const gb_vectors_source *source, uint64_t rows,
                            row_writer *write_row, gb_error *err)
{
    const size_t dim = source->dim;
    const size_t step = GB_MAX(FETCH_BYTES / (dim * sizeof(float)), 1);
    GB_AUTO(gb_free) float *block = reallocarray(NULL, step * dim, sizeof *block);
    if (!block)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for a vector of %zu values", dim);
    for (uint64_t row = 0; row < rows; row++) {
        if (row % step == 0)
            GB_TRY(source->fetch(source->context, row, GB_MIN(step, rows - row), block, err));
        const float *values = block + row % step * dim;
        const char *word = source->words[row % source->count];
        if (!gb_all_finite(values, dim))
            return gb_fail(err, GB_OUT_OF_RANGE,
                           "the vector of '%.60s' is not finite, so no model was written", word);
        write_row(output, word, values, dim);
    }
    return GB_OK;
}

static gb_status write_word2vec(gb_output *output, const gb_vectors_source *source,
                                row_writer *write_row, gb_error *err)
{
    GB_AUTO(gb_free)
    char *header = gb_format("%" PRIu32 " %" PRIu32 "\n", source->count, source->dim);
    write_string(output, header);
    return write_rows(output, source, source->count, write_row, err);
}

static gb_status write_binary(gb_output *output, const gb_vectors_source *source, gb_error *err)
{
    return write_word2vec(output, source, write_binary_row, err);
}

static gb_status write_text(gb_output *output, const gb_vectors_source *source, gb_error *err)
{
    return write_word2vec(output, source, write_text_row, err);
}

static gb_status write_safetensors(gb_output *output, const gb_vectors_source *source,
                                   gb_error *err)
{
    GB_AUTO_MSG *metadata = gb_msg_new();
    GB_AUTO(gb_free) char *settings = gb_json_text(source->settings);
    gb_put_str(gb_root(metadata), "format", GB_VECTORS_FORMAT);
    gb_put_str(gb_root(metadata), "format_version", GB_VECTORS_VERSION);
    gb_put_str(gb_root(metadata), "settings", settings);

    uint64_t word_bytes = 0;
    for (uint32_t i = 0; i < source->count; i++)
        word_bytes += strlen(source->words[i]) + 1;
    const gb_tensor tensors[] = {
        {"counts", GB_INT64, 1, {source->count}}, /* signed, which every framework has */
        {"vectors", GB_FLOAT32, 2, {source->count, source->dim}},
        {"output_vectors", GB_FLOAT32, 2, {source->count, source->dim}},
        {"words", GB_UINT8, 1, {word_bytes}},
    };
    gb_safetensors_write_header(output, tensors, GB_COUNT(tensors), gb_root(metadata));
    gb_output_write(output, source->counts, source->count * sizeof *source->counts);
    GB_TRY(write_rows(output, source, 2 * (uint64_t)source->count, write_bare_row, err));
    for (uint32_t i = 0; i < source->count; i++) {
        write_string(output, source->words[i]);
        write_string(output, "\n");
    }
    return GB_OK;
}

static const struct {
    const char *extension;
    file_writer *write;
} formats[] = {
    {".bin", write_binary},
    {".txt", write_text},
    {".vec", write_text},
    {".safetensors", write_safetensors},
};

gb_status gb_vectors_writer_open(const char *path, gb_vectors_writer **writer, gb_error *err)
{
    for (size_t i = 0; i < GB_COUNT(formats); i++) {
        if (!gb_has_extension(path, formats[i].extension))
            continue;
        gb_output *output = NULL;
        GB_TRY(gb_output_open(path, &output, err));
        *writer = gb_alloc(1, sizeof **writer);
        **writer = (gb_vectors_writer){output, formats[i].write};
        return GB_OK;
    }
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "can't tell which format to write %s in: end its name with .bin, .txt, .vec "
                   "or .safetensors",
                   path);
}

gb_status gb_vectors_write(gb_vectors_writer *writer, const gb_vectors_source *source,
                           gb_error *err)
{
    if (source->count == 0 || source->dim == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the model has no vectors to write");
    for (uint32_t i = 0; i < source->count; i++) {
        const char *word = source->words[i];
        if (!*word || strpbrk(word, " \t\n\v\f\r") || !gb_text_is_utf8(word, strlen(word)))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "can't write '%.60s': a word must be UTF-8 without white space", word);
    }
    GB_TRY(writer->write(writer->output, source, err));
    return gb_output_commit(writer->output, err);
}

void gb_vectors_writer_destroy(gb_vectors_writer **writerp)
{
    if (*writerp)
        gb_output_destroy(&(*writerp)->output);
    gb_free(writerp);
}
