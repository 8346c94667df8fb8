#include "cli/commands.h"
#include "cli/report.h"
#include "common/system/options.h"
#include "formats/vectors/vectors.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct {
    gb_lexicon words;
    size_t dim;
    float *values;
} loaded_vectors;

static void release(loaded_vectors *all)
{
    gb_lexicon_release(&all->words);
    free(all->values);
}

static gb_status load(const char *path, loaded_vectors *all, gb_error *err)
{
    GB_AUTO(gb_vectors_reader_destroy) gb_vectors_reader *reader = NULL;
    GB_TRY(gb_vectors_reader_open(path, &reader, err));
    all->dim = gb_vectors_dim(reader);
    for (size_t row = 0, capacity = 0;; row++) {
        const char *word = NULL;
        GB_TRY(gb_vectors_next(reader, &word, err));
        if (!word)
            return GB_OK;
        if (!gb_try_grow(&all->values, &capacity, row + 1, all->dim * sizeof *all->values))
            return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for the vectors of %s", path);
        GB_AUTO(gb_free) char *joined = gb_strdup(word);
        for (char *at = joined; *at; at++)
            *at = (char)(isspace((unsigned char)*at) ? '_' : *at);
        GB_TRY(gb_lexicon_append(&all->words, joined, 0, err));
        GB_TRY(gb_vectors_values(reader, all->values + row * all->dim, err));
    }
}

static gb_status fetch(void *context, const uint64_t *rows, size_t count, float *values,
                       gb_error *err)
{
    (void)err;
    const loaded_vectors *all = context;
    for (size_t i = 0; i < count; i++)
        memcpy(values + i * all->dim, all->values + rows[i] * all->dim, all->dim * sizeof *values);
    return GB_OK;
}

static gb_status convert(const char *from, const char *to, gb_error *err)
{
    GB_TRY(gb_vectors_check_path(to, err));
    GB_AUTO(gb_output_destroy) gb_output *output = NULL;
    GB_TRY(gb_output_open(to, &output, err));
    GB_AUTO(release) loaded_vectors all = {0};
    GB_TRY(load(from, &all, err));
    const gb_embed_source source = {&all.words, {all.dim, all.dim, 1, {"vectors"}}, fetch, &all};
    return gb_vectors_write(output, to, &source, (gb_node){0}, err);
}

int cli_convert(int argc, char **argv)
{
    const char *output = NULL;
    gb_option flags[] = {
        {"output", "FILE", "ends in .bin, .txt, .vec or .safetensors", .text = &output,
         .letter = 'o', .required = true},
        {0},
    };
    const gb_command command = {
        "gradbus convert",
        "VECTORS -o FILE",
        "Writes the words and vectors of a file in another format. A space in a word becomes _.",
        .options = {flags},
        .least_arguments = 1,
        .most_arguments = 1};
    const char *input = gb_options_parse(&command, argc, argv).items[0];
    gb_error err;
    return cli_exit_code(convert(input, output, &err), &err);
}
