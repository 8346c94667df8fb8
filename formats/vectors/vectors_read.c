#include "common/system/json.h"
#include "formats/tensors/safetensors.h"
#include "formats/vectors/vectors.h"
#include "formats/vectors/vectors_format.h"
#include "formats/vectors/vectors_read_plain.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

struct gb_vectors_reader {
    gb_input *input;
    const char *word; /* of this row */
    gb_plain_vectors plain;

    gb_safetensors *tensors; /* NULL for the plain formats */
    gb_msg *settings;
    gb_tensor vectors, counts, blocks[GB_MOST_BLOCKS]; /* all but `vectors` are found when needed */
    char *words, *next_word;
    uint64_t next_row;
};

static gb_status load_words(gb_vectors_reader *reader, const gb_tensor *words, gb_error *err)
{
    const char *path = gb_input_name(reader->input);
    const size_t size = words->shape[0];
    char *text = reader->words = reader->next_word = malloc(size + 1);
    if (!text)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the words of %s", path);
    GB_TRY(gb_safetensors_read(reader->tensors, words, 0, size, text, err));
    text[size] = '\0';
    uint64_t count = 0;
    for (char *end = NULL; (end = strchr(text, '\n')); text = end + 1, count++)
        *end = '\0';
    if (count != reader->vectors.shape[0] || text != reader->words + size)
        return gb_fail(err, GB_MALFORMED,
                       "%s is damaged: its words do not match its %" PRIu64 " vectors", path,
                       reader->vectors.shape[0]);
    return GB_OK;
}

static gb_status open_tensors(gb_vectors_reader *reader, const char *path, gb_error *err)
{
    GB_TRY(gb_safetensors_open(path, &reader->tensors, err));
    gb_reader metadata = gb_read(gb_safetensors_metadata(reader->tensors), err);
    if (strcmp(gb_need_str(&metadata, "format"), GB_VECTORS_FORMAT) != 0)
        return gb_fail(err, GB_UNSUPPORTED, "%s holds tensors, but not word vectors from gradbus",
                       path);
    GB_TRY(gb_safetensors_expect(reader->tensors, GB_VECTORS_FORMAT, GB_VECTORS_VERSION, err));
    gb_tensor *vectors = &reader->vectors;
    gb_tensor words;
    GB_TRY(gb_safetensors_find(reader->tensors, "vectors", vectors, err));
    GB_TRY(gb_safetensors_find(reader->tensors, "words", &words, err));
    if (vectors->dtype != GB_FLOAT32 || vectors->rank != 2 || vectors->shape[1] == 0 ||
        vectors->shape[1] > GB_MAX_VECTOR_DIM || words.dtype != GB_UINT8 || words.rank != 1)
        return gb_fail(err, GB_MALFORMED,
                       "%s: 'vectors' must be a matrix of F32, and 'words' a list of U8", path);
    const char *settings = gb_opt_str(&metadata, "settings", "");
    if (metadata.status != GB_OK ||
        (*settings && gb_json_parse(settings, strlen(settings), &reader->settings, err) != GB_OK))
        return gb_explain(err, "the settings in %s", path);
    return load_words(reader, &words, err);
}

gb_status gb_vectors_reader_open(const char *path, gb_vectors_reader **reader, gb_error *err)
{
    enum { HEAD_BYTES = 16 };
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *fresh = gb_alloc(1, sizeof *fresh);
    gb_view head;
    GB_TRY(gb_model_check_path(path, err));
    GB_TRY(gb_input_open(path, (gb_input_watcher){0}, &fresh->input, err));
    GB_TRY(gb_input_peek(fresh->input, HEAD_BYTES, &head, err));
    if (memcmp(head.data, "\xba\x16\x4f\x2f", 4) == 0)
        return gb_fail(err, GB_UNSUPPORTED, "%s is a fastText model; give its .vec file", path);
    /* The length of a header may begin like a pickle. */
    const bool has_tensors = gb_safetensors_recognise(head.data, head.size);
    if (!has_tensors && head.data[0] == '\x80' && head.data[1] >= 2 && head.data[1] <= 5)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is a Python pickle; in gensim, save with save_word2vec_format", path);
    if (has_tensors) {
        GB_TRY(open_tensors(fresh, path, err));
    } else {
        fresh->plain.input = fresh->input;
        GB_TRY(gb_plain_vectors_begin(&fresh->plain, err));
    }
    *reader = GB_MOVE(fresh);
    return GB_OK;
}

void gb_vectors_reader_destroy(gb_vectors_reader **readerp)
{
    gb_vectors_reader *reader = *readerp;
    if (!reader)
        return;
    gb_input_destroy(&reader->input);
    gb_safetensors_destroy(&reader->tensors);
    gb_msg_destroy(&reader->settings);
    free(reader->words);
    gb_free(readerp);
}

size_t gb_vectors_dim(const gb_vectors_reader *reader)
{
    return reader->tensors ? reader->vectors.shape[1] : reader->plain.dim;
}

gb_node gb_vectors_settings(const gb_vectors_reader *reader)
{
    return reader->settings ? gb_root(reader->settings) : (gb_node){0};
}

gb_status gb_vectors_refuse_pipe(const char *path, gb_error *err)
{
    struct stat info;
    if (strcmp(path, "-") == 0 || (stat(path, &info) == 0 && S_ISFIFO(info.st_mode)))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is a pipe, but the model is read twice; save it to a file", path);
    return GB_OK;
}

gb_status gb_vectors_next(gb_vectors_reader *reader, const char **word, gb_error *err)
{
    reader->word = NULL;
    if (!reader->tensors) {
        GB_TRY(gb_plain_vectors_next(&reader->plain, err));
        reader->word = reader->plain.word;
    } else if (reader->next_row < reader->vectors.shape[0]) {
        reader->word = reader->next_word;
        reader->next_word += strlen(reader->word) + 1;
        reader->next_row++;
    }
    *word = reader->word;
    return GB_OK;
}

static gb_status check_finite(const gb_vectors_reader *reader, const float *values, size_t count,
                              gb_error *err)
{
    if (!gb_all_finite(values, count))
        return gb_fail(err, GB_MALFORMED, "%s: the vector of '%.60s' is not finite",
                       gb_input_name(reader->input), reader->word);
    return GB_OK;
}

gb_status gb_vectors_values(gb_vectors_reader *reader, float *values, gb_error *err)
{
    const size_t dim = gb_vectors_dim(reader);
    GB_TRY(reader->tensors ? gb_safetensors_read(reader->tensors, &reader->vectors,
                                                 (reader->next_row - 1) * dim, dim, values, err)
                           : gb_plain_vectors_values(&reader->plain, values, err));
    return check_finite(reader, values, dim, err);
}

/* Reads this row's `width` elements from a tensor that must be like `wanted`. */
static gb_status read_row(gb_vectors_reader *reader, gb_tensor wanted, gb_tensor *found,
                          size_t width, void *elements, gb_error *err)
{
    if (found->rank == 0)
        GB_TRY(gb_safetensors_find(reader->tensors, wanted.name, found, err));
    if (found->dtype != wanted.dtype || found->rank != wanted.rank ||
        memcmp(found->shape, wanted.shape, wanted.rank * sizeof *wanted.shape) != 0)
        return gb_fail(err, GB_MALFORMED, "%s is damaged: its '%s' do not match its vectors",
                       gb_input_name(reader->input), wanted.name);
    return gb_safetensors_read(reader->tensors, found, (reader->next_row - 1) * width, width,
                               elements, err);
}

gb_status gb_vectors_count(gb_vectors_reader *reader, uint64_t *count, gb_error *err)
{
    const gb_tensor wanted = {"counts", GB_INT64, 1, {reader->vectors.shape[0]}};
    GB_TRY(read_row(reader, wanted, &reader->counts, 1, count, err));
    if (*count > INT64_MAX)
        return gb_fail(err, GB_MALFORMED, "%s: the count of '%.60s' is negative",
                       gb_input_name(reader->input), reader->word);
    return GB_OK;
}

gb_status gb_vectors_block(gb_vectors_reader *reader, gb_embed_shape shape, size_t block,
                           float *values, gb_error *err)
{
    const gb_tensor wanted = {
        shape.block_names[block], GB_FLOAT32, 2, {reader->vectors.shape[0], shape.width}};
    GB_TRY(read_row(reader, wanted, &reader->blocks[block], shape.width, values, err));
    return check_finite(reader, values, shape.width, err);
}
