#include "formats/vectors/vectors_read_plain.h"

#include "common/base/decimal.h"
#include "common/base/memory.h"
#include "common/system/file.h"
#include "formats/vectors/vectors_format.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r"
enum { SAMPLE_BYTES = 4096 };

/* Finds the first CR or LF, and what follows a run of CRs. */
static gb_status find_any_line_end(gb_input *input, gb_view *view, size_t *at, char *next,
                                   gb_error *err)
{
    size_t past = *at = 0;
    do {
        GB_TRY(gb_input_peek(input, past + 1, view, err));
        if (past == view->size)
            break;
        while (*at < view->size && view->data[*at] != '\r' && view->data[*at] != '\n')
            ++*at;
        past = *at + strspn(view->data + *at, "\r");
    } while (past == view->size);
    *next = view->data[past];
    return GB_OK;
}

static gb_status peek_line(const gb_plain_vectors *file, gb_view *line, size_t *with_end,
                           gb_error *err)
{
    gb_view view;
    GB_TRY(file->ends_lines_with_cr
               ? find_any_line_end(file->input, &view, &line->size, &(char){0}, err)
               : gb_input_find(file->input, '\n', &view, &line->size, err));
    if (line->size < view.size)
        view.data[line->size] = '\n';
    line->data = view.data;
    *with_end = GB_MIN(line->size + 1, view.size);
    return GB_OK;
}

static gb_view after(gb_view text, size_t size)
{
    return (gb_view){text.data + size, text.size - size};
}

static gb_view trim_start(gb_view line)
{
    return after(line, strspn(line.data, BLANKS)); /* a line stops at LF or the padding */
}

static size_t field_size(gb_view line)
{
    return strcspn(line.data, BLANKS "\n");
}

/* Counts the numbers that `text` starts with, and stores the first `room`. Returns what is left. */
static gb_view take_numbers(gb_view text, float *values, size_t room, size_t *count)
{
    for (*count = 0; (text = trim_start(text)).size > 0; ++*count) {
        char *end = NULL;
        const double value = gb_decimal_parse(text.data, &end);
        const size_t size = (size_t)(end - text.data);
        if (size == 0 || size > text.size || (size < text.size && (!*end || !strchr(BLANKS, *end))))
            break;
        if (*count < room)
            values[*count] = (float)value;
        text = after(text, size);
    }
    return text;
}

/* How many numbers end the line after its word. Prose would pass for a word with spaces and one. */
static size_t dim_as_text(gb_view line)
{
    size_t dim = 0, words = 0;
    for (line = trim_start(line); line.size > 0 && field_size(line) > 0; words++)
        line = take_numbers(after(line, field_size(line)), NULL, 0, &dim);
    return line.size == 0 && (words == 1 || dim > 1) ? dim : 0;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r';
}

/* A word has spaces in it, like "new york", if the line has fields to spare. Where the last of
 * those is a number, it may as well be a value too many, unless a tab ends the word. */
static size_t word_size(gb_view line, size_t dim)
{
    size_t further_fields = 0;
    for (size_t i = 1; i < line.size; i++)
        further_fields += (int)is_blank(line.data[i - 1]) > (int)is_blank(line.data[i]);
    if (further_fields <= dim)
        return field_size(line);
    gb_view last = line;
    for (size_t i = dim; i < further_fields; i++)
        last = trim_start(after(last, field_size(last)));
    const size_t size = (size_t)(last.data - line.data) + field_size(last);
    size_t numbers = 0;
    take_numbers(last, NULL, 0, &numbers);
    const bool is_clear = numbers == 0 || memchr(line.data, '\t', line.size) == line.data + size;
    return is_clear ? size : field_size(line);
}

static bool parse_header(gb_view line, uint64_t *count, size_t *dim)
{
    if (strspn(line.data, "0123456789" BLANKS) != line.size || dim_as_text(line) != 1)
        return false;
    char *end = NULL;
    *count = strtoull(line.data, &end, 10);
    *dim = strtoull(end, NULL, 10);
    return true;
}

/* Tools write either format under any name, so the name only settles what the content leaves
 * open: a damaged file, and one value a row, whose four bytes may happen to be digits. */
static gb_status choose_binary_or_text(gb_plain_vectors *file, gb_error *err)
{
    gb_view view;
    size_t ignored = 0;
    GB_TRY(peek_line(file, &view, &ignored, err));
    if (file->dim > 1 && dim_as_text(view) == file->dim)
        return GB_OK;
    GB_TRY(gb_input_peek(file->input, SAMPLE_BYTES, &view, err));
    file->is_binary = gb_has_extension(gb_input_name(file->input), ".bin");
    for (size_t i = 0; i < GB_MIN(view.size, SAMPLE_BYTES); i++)
        file->is_binary |= (unsigned char)view.data[i] < '\t';
    return GB_OK;
}

gb_status gb_plain_vectors_begin(gb_plain_vectors *file, gb_error *err)
{
    const char *name = gb_input_name(file->input);
    gb_view line;
    size_t with_end = 0;
    GB_TRY(gb_input_peek(file->input, GB_BYTE_ORDER_MARK_BYTES, &line, err));
    if (memcmp(line.data, GB_BYTE_ORDER_MARK, GB_BYTE_ORDER_MARK_BYTES) == 0)
        gb_input_skip(file->input, GB_BYTE_ORDER_MARK_BYTES);
    char next = 0;
    GB_TRY(find_any_line_end(file->input, &line, &with_end, &next, err));
    file->ends_lines_with_cr = next != '\n';
    GB_TRY(peek_line(file, &line, &with_end, err));
    file->has_header = parse_header(line, &file->count, &file->dim);
    if (!file->has_header)
        file->dim = dim_as_text(line);
    if (file->dim == 0 || file->dim > GB_MAX_VECTOR_DIM)
        return gb_fail(err, GB_MALFORMED,
                       "%s is not a file of word vectors: line 1 should be 'COUNT DIM', or a word "
                       "and its numbers, with spaces between",
                       name);
    if (!file->has_header)
        return GB_OK;
    gb_input_skip(file->input, with_end);
    file->line = 1;
    return choose_binary_or_text(file, err);
}

static gb_status next_text_row(gb_plain_vectors *file, gb_error *err)
{
    gb_view line = {0};
    while (line.size == 0) {
        size_t with_end = 0;
        GB_TRY(peek_line(file, &line, &with_end, err));
        if (with_end == 0)
            return GB_OK;
        gb_input_skip(file->input, with_end);
        file->line++;
        line = trim_start(line);
    }
    const size_t size = word_size(line, file->dim);
    if (size == line.size || line.data[size] == '\0')
        return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": '%.*s' has no numbers after it",
                       gb_input_name(file->input), file->line, (int)GB_MIN(size, 60), line.data);
    line.data[size] = '\0';
    file->word = line.data;
    file->values = after(line, size + 1);
    return GB_OK;
}

static gb_status next_binary_row(gb_plain_vectors *file, gb_error *err)
{
    const char *name = gb_input_name(file->input);
    gb_view view;
    size_t space = 0;
    GB_TRY(gb_input_find(file->input, ' ', &view, &space, err));
    const size_t start = strspn(view.data, "\n"); /* word2vec ends a row with one; gensim doesn't */
    if (start == view.size)
        return GB_OK;
    const size_t value_bytes = file->dim * sizeof(float);
    GB_TRY(gb_input_peek(file->input, space + 1 + value_bytes, &view, err));
    view.data[GB_MIN(space, view.size)] = '\0';
    const char *word = view.data + start;
    if (view.size < space + 1 + value_bytes)
        return gb_fail(err, GB_MALFORMED,
                       "%s is truncated: it ends in word %" PRIu64 " of %" PRIu64 ", '%.60s'", name,
                       file->rows + 1, file->count, word);
    if (start == space || start + strcspn(word, "\n") != space)
        return gb_fail(err, GB_MALFORMED,
                       "%s is damaged at word %" PRIu64 ", or its vectors do not have %zu values",
                       name, file->rows + 1, file->dim);
    file->word = word;
    file->values = (gb_view){view.data + space + 1, value_bytes};
    gb_input_skip(file->input, space + 1 + value_bytes);
    return GB_OK;
}

gb_status gb_plain_vectors_next(gb_plain_vectors *file, gb_error *err)
{
    const char *name = gb_input_name(file->input);
    file->word = NULL;
    GB_TRY(file->is_binary ? next_binary_row(file, err) : next_text_row(file, err));
    file->rows += file->word != NULL;
    if (file->has_header && file->rows > file->count)
        return gb_fail(err, GB_MALFORMED,
                       "%s goes on with '%.60s' after the %" PRIu64 " words that line 1 promises",
                       name, file->word, file->count);
    if (file->has_header && !file->word && file->rows < file->count)
        return gb_fail(err, GB_MALFORMED,
                       "%s is truncated: it has %" PRIu64 " of the %" PRIu64
                       " words that line 1 promises",
                       name, file->rows, file->count);
    return GB_OK;
}

gb_status gb_plain_vectors_values(const gb_plain_vectors *file, float *values, gb_error *err)
{
    if (file->is_binary) {
        memcpy(values, file->values.data, file->values.size);
        return GB_OK;
    }
    const char *name = gb_input_name(file->input);
    size_t count = 0;
    const gb_view rest = take_numbers(file->values, values, file->dim, &count);
    if (rest.size > 0)
        return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": '%.*s' is not a number", name,
                       file->line, (int)GB_MIN(field_size(rest), 40), rest.data);
    if (count != file->dim)
        return gb_fail(
            err, GB_MALFORMED, "%s, line %" PRIu64 ": '%.60s' has %zu numbers, not %zu%s", name,
            file->line, file->word, count, file->dim,
            count > file->dim ? "; if the word has a space and a number in it, put a tab after it"
                              : "");
    return GB_OK;
}
