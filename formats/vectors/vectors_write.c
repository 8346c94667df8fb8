#include "common/base/decimal.h"
#include "common/base/text.h"
#include "common/system/json.h"
#include "formats/tensors/safetensors.h"
#include "formats/vectors/vectors.h"
#include "formats/vectors/vectors_format.h"

#include <inttypes.h>
#include <stdlib.h>

/* What is being written. */
typedef struct {
    gb_output *output;
    const gb_embed_source *source;
    gb_node settings;
    const uint32_t *order; /* of the words' rows */
} job;

typedef void row_writer(gb_output *output, const char *word, const float *values, size_t dim);
typedef gb_status file_writer(const job *work, gb_error *err);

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

static gb_status write_rows(const job *work, size_t block, row_writer *write_row, gb_error *err)
{
    const gb_lexicon *words = work->source->words;
    GB_AUTO(gb_embed_scan_release) gb_embed_scan scan = {work->source, block, work->order};
    for (uint32_t i = 0; i < words->count; i++) {
        GB_TRY(gb_embed_scan_next(&scan, err));
        const char *word = gb_lexicon_word(words, work->order[i]);
        if (!gb_all_finite(scan.values, scan.width))
            return gb_fail(err, GB_OUT_OF_RANGE,
                           "the vector of '%.60s' is not finite, so no model was written", word);
        write_row(work->output, word, scan.values, scan.width);
    }
    return GB_OK;
}

static gb_status write_word2vec(const job *work, row_writer *write_row, gb_error *err)
{
    GB_AUTO(gb_free)
    char *header =
        gb_format("%" PRIu32 " %zu\n", work->source->words->count, work->source->shape.dim);
    write_string(work->output, header);
    return write_rows(work, GB_WHOLE_VECTORS, write_row, err);
}

static gb_status write_binary(const job *work, gb_error *err)
{
    return write_word2vec(work, write_binary_row, err);
}

static gb_status write_text(const job *work, gb_error *err)
{
    return write_word2vec(work, write_text_row, err);
}

static gb_status write_safetensors(const job *work, gb_error *err)
{
    GB_AUTO_MSG *metadata = gb_msg_new();
    GB_AUTO(gb_free) char *settings = gb_json_text(work->settings);
    gb_put_str(gb_root(metadata), "format", GB_VECTORS_FORMAT);
    gb_put_str(gb_root(metadata), "format_version", GB_VECTORS_VERSION);
    if (work->settings.value)
        gb_put_str(gb_root(metadata), "settings", settings);

    const gb_lexicon *words = work->source->words;
    const gb_embed_shape shape = work->source->shape;
    const size_t first_block = shape.joined ? 0 : 1; /* of those that are not `vectors` */
    gb_tensor tensors[GB_MOST_BLOCKS + 3] = {
        {"counts", GB_INT64, 1, {words->count}}, /* signed, which every framework has */
        {"vectors", GB_FLOAT32, 2, {words->count, shape.dim}},
    };
    size_t count = 2;
    for (size_t block = first_block; block < shape.blocks; block++)
        tensors[count++] =
            (gb_tensor){shape.block_names[block], GB_FLOAT32, 2, {words->count, shape.width}};
    tensors[count++] = (gb_tensor){"words", GB_UINT8, 1, {words->text_bytes}};
    gb_safetensors_write_header(work->output, tensors, count, gb_root(metadata));

    for (uint32_t i = 0; i < words->count; i++)
        gb_output_write(work->output, &words->counts[work->order[i]], sizeof *words->counts);
    GB_TRY(write_rows(work, GB_WHOLE_VECTORS, write_bare_row, err));
    for (size_t block = first_block; block < shape.blocks; block++)
        GB_TRY(write_rows(work, block, write_bare_row, err));
    for (uint32_t i = 0; i < words->count; i++) {
        write_string(work->output, gb_lexicon_word(words, work->order[i]));
        write_string(work->output, "\n");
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

static file_writer *writer_for(const char *path)
{
    for (size_t i = 0; i < GB_COUNT(formats); i++)
        if (gb_has_extension(path, formats[i].extension))
            return formats[i].write;
    return NULL;
}

gb_status gb_vectors_check_path(const char *path, gb_error *err)
{
    if (writer_for(path))
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "can't tell which format to write %s in: end its name with .bin, .txt, .vec "
                   "or .safetensors",
                   path);
}

gb_status gb_vectors_check_word(const char *word, gb_error *err)
{
    if (!*word || strpbrk(word, " \t\n\v\f\r") || !gb_text_is_utf8(word, strlen(word)))
        return gb_fail(err, GB_MALFORMED,
                       "'%.60s' can't be written: a word must be UTF-8 without white space", word);
    return GB_OK;
}

gb_status gb_vectors_write(gb_output *output, const char *path, const gb_embed_source *source,
                           gb_node settings, gb_error *err)
{
    GB_TRY(gb_vectors_check_path(path, err));
    for (uint32_t row = 0; row < source->words->count; row++)
        GB_TRY(gb_vectors_check_word(gb_lexicon_word(source->words, row), err));
    GB_AUTO(gb_free) uint32_t *order = NULL;
    GB_TRY(gb_lexicon_by_count(source->words, &order, err));
    GB_TRY(writer_for(path)(&(job){output, source, settings, order}, err));
    return gb_output_commit(output, err);
}
