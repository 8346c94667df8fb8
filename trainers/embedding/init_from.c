#include "trainers/embedding/init_from.h"

#include "common/system/process.h"
#include "formats/vectors/vectors.h"
#include "trainers/embedding/output_guess.h"

#include <inttypes.h>

enum { LOAD_BYTES = 1 << 20 };

static gb_status adopt_setting(gb_option *flag, gb_node settings, gb_error *err)
{
    GB_AUTO(gb_free) char *key = gb_strdup(flag->name);
    for (char *dash = key; (dash = strchr(dash, '-'));)
        *dash = '_';
    if (flag->source != GB_FROM_DEFAULT || !gb_has(settings, key))
        return GB_OK;
    gb_reader in = gb_read(settings, err);
    if (flag->on)
        *flag->on = gb_opt_bool(&in, key);
    if (flag->integer)
        *flag->integer = gb_need_u64(&in, key, (uint64_t)flag->least,
                                     flag->most > 0 ? (uint64_t)flag->most : UINT64_MAX);
    if (flag->real)
        *flag->real = gb_need_f64(&in, key);
    return in.status;
}

static gb_status adopt_order(const training *run, const char *order, gb_error *err)
{

    const gb_option *flag = training_flag(run, "order");
    if (!flag)
        return GB_OK;
    if (flag->source != GB_FROM_DEFAULT && strcmp(*flag->text, order) != 0)
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s has order %.20s, not %s; leave out --order",
                       run->init_from, order, *flag->text);
    /* The copy must last as long as the run. */
    const size_t size = strlen(order) + 1;
    *flag->text = memcpy(gb_msg_scratch(run->result.msg, size), order, size);
    return GB_OK;
}

static gb_status adopt_settings(training *run, const gb_vectors_reader *reader, gb_error *err)
{
    const gb_node settings = gb_vectors_settings(reader);
    gb_reader in = gb_read(settings, err);
    const char *kind = gb_opt_str(&in, "trainer", "");
    if (!gb_is_map(settings)) {
        training_note(run,
                      "%s has vectors only; a .safetensors model also keeps its counts, output "
                      "vectors and settings",
                      run->init_from);
    } else if (strcmp(kind, run->kind->name) != 0) {
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s is a %.20s model, not a %s one", run->init_from,
                       kind, run->kind->name);
    } else {
        GB_TRY(adopt_order(run, gb_opt_str(&in, "order", ""), err));
        for (gb_option *flag = run->flags; flag < run->flags + run->own_flags; flag++)
            if (adopt_setting(flag, settings, err) != GB_OK)
                return gb_explain(err, "the settings in %s", run->init_from);
    }
    const gb_option *flag = training_flag(run, "dim");
    const size_t dim = gb_vectors_dim(reader);
    if (flag->source != GB_FROM_DEFAULT && *flag->integer != dim)
        return gb_fail(err, GB_SHAPE_MISMATCH,
                       "the vectors of %s have %zu values, not %" PRIu64 "; leave out --dim",
                       run->init_from, dim, *flag->integer);
    if ((double)dim > flag->most)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "the vectors of %s have %zu values, over the limit of %.0f", run->init_from,
                       dim, flag->most);
    *flag->integer = dim;
    return GB_OK;
}

/* Skips a name that is in `met`, as gensim does with repeats, and adds the others to it. */
static gb_status next_new_name(gb_vectors_reader *reader, gb_vocabulary *met, const char **name,
                               gb_error *err)
{
    for (;;) {
        uint32_t id;
        GB_TRY(gb_vectors_next(reader, name, err));
        if (!*name)
            return GB_OK;
        GB_TRY(gb_vectors_check_word(*name, err));
        GB_TRY(gb_vocabulary_add_one(met, *name, &id, err));
        if (gb_vocabulary_count(met, id) == 1)
            return GB_OK;
    }
}

static gb_status recall(training *run, gb_lexicon *names, gb_history *history, gb_error *err)
{
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *met = gb_vocabulary_new();
    GB_TRY(gb_vectors_refuse_pipe(run->init_from, err));
    GB_TRY(gb_vectors_reader_open(run->init_from, &reader, err));
    GB_TRY(adopt_settings(run, reader, err));
    const gb_node settings = gb_vectors_settings(reader);
    history->vectors_only = !gb_is_map(settings);
    gb_reader in = gb_read(settings, err);
    history->uncounted = gb_opt_u64(&in, "uncounted", 0, UINT64_MAX, 0);
    if (gb_is_map(settings))
        GB_TRY(in.status);
    for (;;) {
        const char *name;
        uint64_t count = 0;
        GB_TRY(next_new_name(reader, met, &name, err));
        if (!name)
            return GB_OK;
        if (gb_is_map(settings))
            GB_TRY(gb_vectors_count(reader, &count, err));
        GB_TRY(gb_lexicon_append(names, name, count, err));
        GB_TRY(gb_check_interrupt(NULL, err));
    }
}

gb_status earlier_model_recall(training *run, gb_lexicon *names, gb_history *history, gb_error *err)
{
    *history = (gb_history){names};
    if (run->init_from && recall(run, names, history, err) != GB_OK)
        return gb_explain(err, "--init-from");
    return GB_OK;
}

/* Rows on their way to the shards. */
typedef struct {
    vector_store *store;
    gb_embed_shape shape;
    size_t count, capacity;
    uint64_t *rows;
    float *values;
    float *whole;          /* one vector */
    gb_output_guess guess; /* all zeros, unless the file lacks output vectors */
} row_buffer;

static void release_row_buffer(row_buffer *load)
{
    gb_free(&load->rows);
    gb_free(&load->values);
    gb_free(&load->whole);
    gb_output_guess_release(&load->guess);
}

static gb_status send_rows(row_buffer *load, gb_error *err)
{
    const size_t count = load->count;
    load->count = 0;
    return count ? vector_store_start_write(load->store, load->rows, count, load->values, err)
                 : GB_OK;
}

static gb_status add_row(row_buffer *load, uint64_t row, gb_error *err)
{
    load->rows[load->count++] = row;
    return load->count == load->capacity ? send_rows(load, err) : GB_OK;
}

/* Reads the file for its vectors' mean and spread, and guesses output vectors for all `names` as
 * for words that are new. */
static gb_status prepare_guess(training *run, row_buffer *load, uint32_t names, gb_error *err)
{
    const gb_embed_shape shape = load->shape;
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_TRY(gb_vectors_reader_open(run->init_from, &reader, err));
    if (gb_vectors_dim(reader) != shape.dim)
        return gb_fail(err, GB_FAILED, "%s changed while it was being read", run->init_from);
    gb_output_guess_begin(&load->guess, shape.width, *training_flag(run, "negative")->integer);
    for (const char *name;;) {
        GB_TRY(gb_vectors_next(reader, &name, err));
        if (!name)
            break;
        GB_TRY(gb_vectors_values(reader, load->whole, err));
        gb_embed_split(shape, load->whole, shape.blocks - 2, load->values);
        gb_output_guess_learn(&load->guess, load->values);
    }
    for (uint32_t row = 0; row < names; row++) {
        gb_output_guess_make(&load->guess, NULL, load->values + load->count * shape.width);
        GB_TRY(add_row(load, (shape.blocks - 1) * names + row, err));
    }
    return send_rows(load, err);
}

static gb_status load_name(row_buffer *load, gb_vectors_reader *reader, uint32_t row,
                           uint32_t names, gb_error *err)
{
    const gb_embed_shape shape = load->shape;
    const bool has_blocks = gb_is_map(gb_vectors_settings(reader));
    if (!has_blocks)
        GB_TRY(gb_vectors_values(reader, load->whole, err));
    for (size_t block = 0; block < shape.blocks; block++) {
        float *values = load->values + load->count * shape.width;
        if (has_blocks) {
            GB_TRY(gb_vectors_block(reader, shape, block, values, err));
        } else if (block < gb_embed_vector_blocks(shape)) {
            gb_embed_split(shape, load->whole, block, values);
        } else {
            gb_embed_split(shape, load->whole, block - 1, values);
            gb_output_guess_make(&load->guess, values, values);
        }
        GB_TRY(add_row(load, block * names + row, err));
    }
    return GB_OK;
}

gb_status earlier_model_load(training *run, const gb_lexicon *names, vector_store *store,
                             gb_error *err)
{
    const gb_embed_shape shape = store->shape;
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *rows = gb_vocabulary_new();
    for (uint32_t row = 0, id; row < names->count; row++)
        GB_TRY(gb_vocabulary_add_one(rows, gb_lexicon_word(names, row), &id, err));
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *met = gb_vocabulary_new();
    GB_TRY(gb_vectors_reader_open(run->init_from, &reader, err));
    const size_t capacity = LOAD_BYTES / (shape.width * sizeof(float)) + 1;
    GB_AUTO(release_row_buffer)
    row_buffer load = {store,
                       shape,
                       .capacity = capacity,
                       .rows = gb_alloc(capacity, sizeof(uint64_t)),
                       .values = gb_alloc(capacity * shape.width, sizeof(float)),
                       .whole = gb_alloc(shape.dim, sizeof(float))};
    if (!gb_is_map(gb_vectors_settings(reader)) && shape.blocks > gb_embed_vector_blocks(shape))
        GB_TRY(prepare_guess(run, &load, names->count, err));
    for (;;) {
        const char *name;
        GB_TRY(next_new_name(reader, met, &name, err));
        if (!name)
            break;
        const uint32_t row = gb_vocabulary_find(rows, name);
        if (row == GB_NO_WORD || gb_vectors_dim(reader) != shape.dim)
            return gb_fail(err, GB_FAILED, "%s changed while it was being read", run->init_from);
        GB_TRY(load_name(&load, reader, row, names->count, err));
    }
    GB_TRY(send_rows(&load, err));
    return vector_store_wait(store, err);
}
