#include "formats/tabular/libsvm.h"

#include "common/base/decimal.h"
#include "common/base/memory.h"
#include "formats/tabular/record.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { HEAD_LINES = 100, LONGEST_LINE_BYTES = 256 << 20 };

typedef struct {
    gb_row_file *file;
    gb_view text; /* whole lines, or the file's last */
    char *at;
    const char *line_start;
    uint64_t *keys;
    double *values;
    size_t capacity;
} gb_libsvm;

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* A byte-order mark begins the next of several files, even where the last had no line end. */
static bool ends_row(const char *at)
{
    return *at == '\n' || *at == '\r' || *at == '#' || *at == '\0' ||
           (*at == GB_BYTE_ORDER_MARK[0] && !memcmp(at, GB_BYTE_ORDER_MARK, 3));
}

static bool ends_word(const char *at)
{
    return is_blank(*at) || ends_row(at);
}

static size_t word_size(const char *at)
{
    size_t size = 0;
    while (!ends_word(at + size))
        size++;
    return size;
}

static char *skip_blanks(char *at)
{
    while (is_blank(*at))
        at++;
    return at;
}

static char *skip_mark(char *at)
{
    return at + (memcmp(at, GB_BYTE_ORDER_MARK, 3) == 0 ? GB_BYTE_ORDER_MARK_BYTES : 0);
}

/* Such as user:7 after a tab, where it is a table's category rather than a faulty pair. */
static bool is_prefixed_cell(const char *word)
{
    return word[-1] == '\t' && isalpha((unsigned char)*word) && strncmp(word, "qid:", 4) != 0;
}

static gb_fit libsvm_recognise(gb_view head)
{
    size_t with_pairs = 0, others = 0;
    for (char *at = head.data; *at && with_pairs + others < HEAD_LINES; at += strspn(at, "\r\n")) {
        size_t words = 0, pairs = 0;
        bool fits = true;
        for (at = skip_blanks(skip_mark(at)); !ends_row(at); words++) {
            const size_t size = word_size(at);
            const bool pair = memchr(at, ':', size) && !memchr(at, ',', size) &&
                              !memchr(at, ';', size) && !(words > 0 && is_prefixed_cell(at));
            const bool label = words == 0 && strspn(at, "0123456789+-.,eE") == size;
            const bool cut_off = at + size == head.data + head.size && pairs > 0;
            fits &= pair || cut_off || (label && (is_blank(at[size]) || !memchr(at, ',', size)));
            pairs += pair;
            at = skip_blanks(at + size);
        }
        with_pairs += fits && pairs > 0;
        others += !fits;
        at += strcspn(at, "\r\n");
    }
    return with_pairs < others ? GB_FIT_NONE : with_pairs ? GB_FIT_SURE : GB_FIT_POSSIBLE;
}

static gb_status libsvm_open(gb_row_file *file, gb_error *err)
{
    (void)err;
    gb_libsvm *reader = file->state = gb_alloc(1, sizeof *reader);
    reader->file = file;
    file->line = 1;
    return GB_OK;
}

static void libsvm_close(gb_row_file *file)
{
    gb_libsvm *reader = file->state;
    free(reader->keys);
    free(reader->values);
    gb_free(&file->state);
}

static gb_status gb_libsvm_fail(const gb_libsvm *reader, gb_error *err, const char *sentence)
{
    return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": %s",
                   gb_input_name(reader->file->input), reader->file->line, sentence);
}

static gb_status fail_at(gb_libsvm *reader, char *word, const char *fault, gb_error *err)
{
    reader->at = word + strcspn(word, "\r\n");
    return gb_row_file_fail(reader->file, (size_t)(word - reader->line_start), err, "'%.*s' %s",
                            (int)GB_MIN(word_size(word), 60), word, fault);
}

/* Takes the next whole lines, and makes room for all features that the longest could have. */
static gb_status refill(gb_libsvm *reader, gb_error *err)
{
    gb_input_skip(reader->file->input, reader->text.size);
    gb_view *text = &reader->text;
    for (size_t least = 1, whole = 0; whole == 0; least = 2 * text->size) {
        if (least / 2 > LONGEST_LINE_BYTES)
            return gb_libsvm_fail(reader, err, "the line is longer than 256 MiB");
        GB_TRY(gb_input_peek(reader->file->input, least, text, err));
        if (text->size < least)
            break;
        whole = text->size - (text->data[text->size - 1] == '\r'); /* LF may follow */
        while (whole > 0 && text->data[whole - 1] != '\n' && text->data[whole - 1] != '\r')
            whole--;
        text->size = whole ? whole : text->size;
    }
    reader->at = text->data;
    if (text->size / 4 >= reader->capacity) {
        reader->capacity = text->size / 4 + 1;
        reader->keys = gb_resize(reader->keys, reader->capacity, sizeof *reader->keys);
        reader->values = gb_resize(reader->values, reader->capacity, sizeof *reader->values);
    }
    return GB_OK;
}

/* Returns the end of the digits, or NULL if there are none or too many. */
static char *read_index(char *at, uint64_t *index)
{
    const uint64_t each = 0x0101010101010101;
    uint64_t digits;
    memcpy(&digits, at, sizeof digits);
    digits ^= each * '0';
    const uint64_t others = ((digits + each * 6) | digits) & each * 0xF0;
    const unsigned count = others ? (unsigned)__builtin_ctzll(others) / 8 : 8;
    if (count == 0)
        return NULL;
    digits <<= 64 - 8 * count; /* all eight at once, in pairs and then fours */
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF;
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF;
    *index = (digits * 10000 + (digits >> 32)) & 0xFFFFFFFF;
    for (at += count; count == 8 && (unsigned char)(*at - '0') < 10; at++) {
        if (__builtin_mul_overflow(*index, 10, index) ||
            __builtin_add_overflow(*index, (uint64_t)(*at - '0'), index))
            return NULL;
    }
    return at;
}

/* Returns the end of the word, or NULL unless it is a number. */
static char *read_number(char *at, double *value)
{
    char *end = at;
    if (!isspace((unsigned char)*at))
        *value = gb_decimal_parse(at + (at[0] == '+' && isdigit((unsigned char)at[1])), &end);
    return end > at && ends_word(end) ? end : NULL;
}

typedef struct {
    uint64_t key;
    double value;
} feature;

static int compare_features(const void *a, const void *b)
{
    const uint64_t x = ((const feature *)a)->key, y = ((const feature *)b)->key;
    return (x > y) - (x < y);
}

static void sort_features(feature *features, size_t count)
{
    enum { FEW = 100 };
    if (count > FEW)
        qsort(features, count, sizeof *features, compare_features);
    for (size_t i = 1; i < count; i++) {
        const feature moved = features[i];
        size_t to = i;
        for (; to > 0 && features[to - 1].key > moved.key; to--)
            features[to] = features[to - 1];
        features[to] = moved;
    }
}

static gb_status merge_repeats(gb_libsvm *reader, gb_example *example, gb_error *err)
{
    GB_AUTO(gb_free) feature *features = gb_resize(NULL, example->count, sizeof *features);
    const size_t count = example->count;
    for (size_t i = 0; i < count; i++)
        features[i] = (feature){reader->keys[i], reader->values[i]};
    sort_features(features, count);
    example->count = example->valued = 0;
    for (size_t i = 0; i < count; i++) {
        double sum = features[i].value;
        for (; i + 1 < count && features[i + 1].key == features[i].key; i++)
            sum += features[i + 1].value;
        if (!(fabs(sum) <= FLT_MAX))
            return gb_libsvm_fail(reader, err, "the values of a repeated index add up to too much");
        reader->keys[example->count] = features[i].key;
        reader->values[example->count] = sum;
        example->count += sum != 0;
        example->valued = sum != 0 && sum != 1 ? example->count : example->valued;
    }
    return GB_OK;
}

static gb_status read_features(gb_libsvm *reader, gb_example *example, gb_error *err)
{
    uint64_t *const keys = reader->keys;
    double *const values = reader->values;
    size_t count = 0, valued = 0;
    bool ascending = true;
    char *at = skip_blanks(reader->at);
    for (uint64_t key = 0, previous = 0; !ends_row(at); previous = key) {
        char *const word = at;
        at = read_index(word, &key);
        if (!at || *at != ':') {
            if (strncmp(word, "qid:", 4) != 0)
                return fail_at(reader, word, "is not INDEX:VALUE with an index from 0 to 2^64-1",
                               err);
            at = skip_blanks(word + word_size(word));
            continue;
        }
        ascending &= key > previous || count == 0;
        keys[count] = key;
        if (at[1] == '1' && at[2] == ' ') {
            values[count++] = 1;
            at = skip_blanks(at + 3);
            continue;
        }
        double value = 0;
        at = read_number(at + 1, &value);
        if (!at || !(fabs(value) <= FLT_MAX))
            return fail_at(reader, word, "needs a finite number after the colon", err);
        values[count] = value;
        count += (float)value != 0;
        valued = (float)value != 0 && value != 1 ? count : valued;
        at = skip_blanks(at);
    }
    reader->at = at;
    *example = (gb_example){keys, count, values, valued, .weight = 1};
    return ascending ? GB_OK : merge_repeats(reader, example, err);
}

/* Moves past the rest of the last row's line, comments and blank lines. */
static gb_status find_row(gb_libsvm *reader, gb_error *err)
{
    for (;;) {
        if (!reader->at || reader->at == reader->text.data + reader->text.size) {
            GB_TRY(refill(reader, err));
            reader->line_start = reader->at;
            if (reader->text.size == 0)
                return GB_OK;
        }
        char *at = reader->at = skip_blanks(reader->at);
        if (!ends_row(at))
            return GB_OK;
        if (*at == '\0' && at < reader->text.data + reader->text.size)
            return gb_libsvm_fail(reader, err, "a NUL byte, so this is a binary file, not text");
        if (*at == '\n' || *at == '\r') {
            reader->line_start = reader->at += 1 + (at[0] == '\r' && at[1] == '\n');
            reader->file->line++;
        } else {
            reader->at = *at == '#' ? at + strcspn(at, "\r\n") : skip_mark(at);
        }
    }
}

static gb_status libsvm_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    gb_libsvm *reader = file->state;
    double *label = &row->label;
    GB_TRY(find_row(reader, err));
    row->ended = reader->text.size == 0;
    if (row->ended)
        return GB_OK;
    char *word = reader->at;
    if (!memchr(word, ':', word_size(word))) {
        reader->at = read_number(word, label);
        if (!reader->at || !isfinite(*label))
            return fail_at(reader, word, "is not a label, which is one number", err);
    }
    return read_features(reader, &row->example, err);
}

const gb_row_format gb_libsvm_format = {
    "libsvm",
    "LIBSVM",
    .sparse = true,
    .recognise = libsvm_recognise,
    .open = libsvm_open,
    .next = libsvm_next,
    .close = libsvm_close,
};
