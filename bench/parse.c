/* Parses a file as training does, and only counts what it finds: `words` numbers and counts the
 * words of a text, and `rows` turns LIBSVM, CSV or TSV into labels, keys and values. */

#include "formats/text/tokenizer.h"
#include "formats/text/vocabulary.h"
#include "trainers/click/log.h"

#include <inttypes.h>

static gb_status count_words(const char *path, gb_error *err)
{
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    GB_TRY(gb_input_open(path, (gb_input_watcher){0}, &input, err));
    GB_AUTO(gb_vocabulary_destroy) gb_vocabulary *vocabulary = gb_vocabulary_new();
    gb_tokenizer tokenizer = {.input = input};
    gb_token_batch batch;
    uint32_t ids[GB_TOKEN_BATCH];
    uint64_t tokens = 0;
    do {
        GB_TRY(gb_tokenizer_next(&tokenizer, &batch, err));
        GB_TRY(gb_vocabulary_add(vocabulary, batch.tokens, batch.count, ids, err));
        tokens += batch.count;
    } while (batch.count > 0);
    printf("%" PRIu64 " words, %" PRIu32 " distinct\n", tokens - tokenizer.lines,
           gb_vocabulary_size(vocabulary));
    return GB_OK;
}

static gb_status count_rows(const char *path, gb_error *err)
{
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    const gb_row_source source = {&path, 1, .needs_label = true};
    GB_TRY(gb_click_log_open(source, &(gb_column_choices){0}, &schema, &log, err));
    uint64_t rows = 0;
    uint64_t features = 0;
    for (gb_example example;; rows++, features += example.count) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
    }
    printf("%" PRIu64 " rows, %" PRIu64 " features\n", rows, features);
    return GB_OK;
}

int main(int argc, char **argv)
{
    gb_error err = {.text = "usage: parse words|rows FILE"};
    if (argc == 3 && strcmp(argv[1], "words") == 0 && count_words(argv[2], &err) == GB_OK)
        return GB_EXIT_DONE;
    if (argc == 3 && strcmp(argv[1], "rows") == 0 && count_rows(argv[2], &err) == GB_OK)
        return GB_EXIT_DONE;
    fprintf(stderr, "%s\n", err.text);
    return GB_EXIT_FAILED;
}
