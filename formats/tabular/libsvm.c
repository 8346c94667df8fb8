#include "formats/tabular/libsvm.h"

#include "common/base/decimal.h"
#include "formats/tabular/lines.h"
#include "formats/tabular/sparse_row.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { HEAD_LINES = 100, HEAD_BYTES = 64 << 10 };

/* What a pair at the start of a line is, if it could be XGBoost's LABEL:WEIGHT. */
typedef enum { FIRST_UNCLEAR, FIRST_FEATURE, FIRST_WEIGHT } first_pair;

typedef struct {
    gb_row_file *file;
    gb_lines lines;
    const char *line_start;
    gb_sparse_row features;
    bool has_fields; /* libffm's FIELD:INDEX:VALUE */
    first_pair first;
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

static size_t count_colons(const char *word, size_t size)
{
    size_t colons = 0;
    for (size_t i = 0; i < size; i++)
        colons += word[i] == ':';
    return colons;
}

/* Cells with another separator, as in 1::10::5. */
static bool is_other_cell(const char *word, size_t size)
{
    return memchr(word, ',', size) || memchr(word, ';', size) || memchr(word, '|', size) ||
           memmem(word, size, "::", 2);
}

/* Tells LIBSVM and libffm from the rest, and notes which of the two it is. */
static gb_fit recognise(gb_view head, bool *has_fields)
{
    size_t with_pairs = 0, with_triples = 0, others = 0;
    for (char *at = head.data; *at && with_pairs + others < HEAD_LINES; at += strspn(at, "\r\n")) {
        size_t words = 0, pairs = 0, triples = 0, times = 0;
        bool fits = true;
        for (at = skip_blanks(skip_mark(at)); !ends_row(at); words++) {
            const size_t size = word_size(at), colons = count_colons(at, size);
            const bool pair =
                colons > 0 && !is_other_cell(at, size) && !(words > 0 && is_prefixed_cell(at));
            const bool label = words == 0 && strspn(at, "0123456789+-.,eE") == size;
            const bool cut_off = at + size == head.data + head.size && pairs > 0;
            fits &= pair || cut_off || (label && (is_blank(at[size]) || !memchr(at, ',', size)));
            fits &= !(words == 0 && size >= 10 && at[4] == '-' && at[7] == '-'); /* a date */
            pairs += pair;
            triples += pair && colons == 2;
            times += pair && size == 8 && at[2] == ':' && at[5] == ':' && at[6] <= '5';
            at = skip_blanks(at + size);
        }
        fits &= times < pairs || pairs == 0; /* 10:30:00 alone is no sign of libffm */
        with_pairs += fits && pairs > 0;
        with_triples += fits && triples > 0 && 2 * triples >= pairs;
        others += !fits;
        at += strcspn(at, "\r\n");
    }
    *has_fields = 2 * with_triples > with_pairs;
    return with_pairs < others ? GB_FIT_NONE : with_pairs ? GB_FIT_SURE : GB_FIT_POSSIBLE;
}

static gb_fit libsvm_recognise(gb_view head)
{
    bool has_fields = false;
    const gb_fit fit = recognise(head, &has_fields);
    return has_fields ? GB_FIT_NONE : fit;
}

static gb_fit libffm_recognise(gb_view head)
{
    bool has_fields = false;
    const gb_fit fit = recognise(head, &has_fields);
    return has_fields ? fit : GB_FIT_NONE;
}

/* "1:2 5:1" is a row without a label, or else one with a weight. Some rows can be only one. */
static first_pair first_pair_of_row(char *at)
{
    char *end = at, *next = skip_blanks(at + word_size(at));
    const double number =
        isdigit((unsigned char)at[*at == '-' || *at == '+']) ? strtod(at, &end) : 0;
    if (end == at || *end != ':')
        return FIRST_UNCLEAR;
    if (at + strspn(at, "0123456789") != end || strncmp(next, "qid:", 4) == 0)
        return FIRST_WEIGHT;
    if (number > 1 || end[1] == '-')
        return FIRST_FEATURE;
    return next[0] == at[0] && next[1] == ':' ? FIRST_WEIGHT : FIRST_UNCLEAR;
}

static first_pair first_pair_of_file(gb_view head)
{
    first_pair first = FIRST_UNCLEAR;
    for (char *at = head.data; *at && first == FIRST_UNCLEAR; at += strspn(at, "\r\n")) {
        first = first_pair_of_row(skip_blanks(skip_mark(at)));
        at += strcspn(at, "\r\n");
    }
    return first;
}

/* Labels would vary, where the first feature of dense rows does not. */
static bool rows_start_alike(gb_view head)
{
    const char *first = NULL;
    size_t alike = 0;
    for (char *at = head.data; *at; at += strspn(at, "\r\n")) {
        at = skip_blanks(skip_mark(at));
        if (!ends_row(at) && at[1] == ':') {
            first = first ? first : at;
            if (*at != *first)
                return false;
            alike++;
        }
        at += strcspn(at, "\r\n");
    }
    return alike > 1 || (first && first[2] == '1' && ends_word(first + 3));
}

static gb_status start(gb_row_file *file, bool has_fields, first_pair first)
{
    gb_libsvm *reader = file->state = gb_alloc(1, sizeof *reader);
    *reader = (gb_libsvm){file, {file->input}, .has_fields = has_fields, .first = first};
    file->line = 1;
    return GB_OK;
}

static gb_status libsvm_open(gb_row_file *file, gb_error *err)
{
    if (file->keeps_empty_rows && file->options->format)
        return start(file, false, FIRST_FEATURE);
    gb_view head;
    GB_TRY(gb_input_sample(file->input, 0, HEAD_BYTES, &head, err));
    const first_pair first = first_pair_of_file(head);
    if (first != FIRST_UNCLEAR || !file->keeps_empty_rows)
        return start(file, false, first == FIRST_UNCLEAR ? FIRST_WEIGHT : first);
    if (!rows_start_alike(head))
        return start(file, false, FIRST_UNCLEAR);
    gb_row_file_note(file, 1,
                     "the first pair of each row is read as a feature; if it is XGBoost's "
                     "LABEL:WEIGHT, pass --format libsvm-weighted");
    return start(file, false, FIRST_FEATURE);
}

static gb_status weighted_open(gb_row_file *file, gb_error *err)
{
    (void)err;
    return start(file, false, FIRST_WEIGHT);
}

static gb_status libffm_open(gb_row_file *file, gb_error *err)
{
    (void)err;
    return start(file, true, FIRST_WEIGHT);
}

static void libsvm_close(gb_row_file *file)
{
    gb_libsvm *reader = file->state;
    if (reader)
        gb_sparse_row_clear(&reader->features);
    gb_free(&file->state);
}

static gb_status gb_libsvm_fail(const gb_libsvm *reader, gb_error *err, const char *sentence)
{
    return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": %s",
                   gb_input_name(reader->file->input), reader->file->line, sentence);
}

static gb_status fail_at(gb_libsvm *reader, char *word, const char *fault, gb_error *err)
{
    reader->lines.at = word + strcspn(word, "\r\n");
    return gb_row_file_fail(reader->file, (size_t)(word - reader->line_start), err, "'%.*s' %s",
                            (int)GB_MIN(word_size(word), 60), word, fault);
}

/* Takes the next whole lines, and makes room for all features that the longest could have. */
static gb_status refill(gb_libsvm *reader, gb_error *err)
{
    reader->lines.number = reader->file->line - 1;
    GB_TRY(gb_lines_refill(&reader->lines, 1, err));
    gb_sparse_row_reserve(&reader->features, reader->lines.text.size / 4);
    return GB_OK;
}

/* Returns the end of the digits, or NULL if there are none or too many. */
static inline __attribute__((always_inline)) char *read_index(char *at, uint64_t *index)
{
    const uint64_t each = 0x0101010101010101;
    uint64_t digits;
    memcpy(&digits, at, sizeof digits);
    digits ^= each * '0';
    const uint64_t others = ((digits + each * 6) | digits) & each * 0xF0;
    const unsigned count = others ? (unsigned)__builtin_ctzll(others) / 8 : 8;
    if (count == 0)
        return NULL;
    *index = gb_eight_digits(digits << (64 - 8 * count));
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

static inline __attribute__((always_inline)) gb_status
read_features(gb_libsvm *reader, bool has_fields, gb_example *example, gb_error *err)
{
    uint64_t *const keys = reader->features.keys;
    double *const values = reader->features.values;
    size_t count = 0, valued = 0;
    bool ascending = true;
    char *at = skip_blanks(reader->lines.at);
    for (uint64_t key = 0, previous = 0; !ends_row(at); previous = key) {
        char *const word = at;
        at = read_index(word, &key);
        if (has_fields && at && *at == ':')
            at = read_index(at + 1, &key); /* the index alone names a feature, as in libffm */
        if (!at || *at != ':') {
            if (has_fields)
                return fail_at(reader, word, "is not FIELD:INDEX:VALUE", err);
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
        if (at[1] == '1' && at[2] == '\n') {
            values[count++] = 1;
            at += 2;
            break;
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
    reader->lines.at = at;
    *example = (gb_example){keys, count, values, valued, .weight = 1};
    return ascending ? GB_OK
                     : gb_sparse_row_merge(&reader->features, count, reader->file, example, err);
}

/* Moves past the rest of the last row's line, comments and blank lines. */
static gb_status find_row(gb_libsvm *reader, gb_error *err)
{
    for (;;) {
        if (!reader->lines.at ||
            reader->lines.at == reader->lines.text.data + reader->lines.text.size) {
            GB_TRY(refill(reader, err));
            reader->line_start = reader->lines.at;
            if (reader->lines.text.size == 0)
                return GB_OK;
        }
        char *at = reader->lines.at = skip_blanks(reader->lines.at);
        if (!ends_row(at))
            return GB_OK;
        if (*at == '\0' && at < reader->lines.text.data + reader->lines.text.size)
            return gb_libsvm_fail(reader, err, "a NUL byte, so this is a binary file, not text");
        if (*at == '\n' || *at == '\r') {
            reader->line_start = reader->lines.at += 1 + (at[0] == '\r' && at[1] == '\n');
            reader->file->line++;
        } else {
            reader->lines.at = *at == '#' ? at + strcspn(at, "\r\n") : skip_mark(at);
        }
    }
}

static gb_status read_weighted_label(gb_libsvm *reader, gb_row *row, gb_error *err)
{
    char *word = reader->lines.at, *end = word;
    if (reader->first == FIRST_UNCLEAR && (*word == '0' || *word == '1') && word[1] == ':') {
        fail_at(reader, word,
                "could be a feature, or XGBoost's LABEL:WEIGHT; pass --format libsvm if it is a "
                "feature, or else --format libsvm-weighted",
                err);
        reader->file->bad_row = false;
        return GB_MALFORMED;
    }
    if (reader->first != FIRST_WEIGHT || strncmp(word, "qid:", 4) == 0)
        return GB_OK;
    row->label = gb_decimal_parse(word + (word[0] == '+' && isdigit((unsigned char)word[1])), &end);
    reader->lines.at = end > word && *end == ':' ? read_number(end + 1, &row->weight) : NULL;
    if (!reader->lines.at || !isfinite(row->label) || !(row->weight >= 0 && row->weight <= FLT_MAX))
        return fail_at(reader, word, "is not a label, nor LABEL:WEIGHT with a weight of 0 or more",
                       err);
    return GB_OK;
}

static gb_status libsvm_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    gb_libsvm *reader = file->state;
    GB_TRY(find_row(reader, err));
    row->ended = reader->lines.text.size == 0;
    if (row->ended)
        return GB_OK;
    char *word = reader->lines.at;
    const bool is_digit = (unsigned char)(*word - '0') < 10 && word[1] == ' ';
    const size_t colons = is_digit ? 0 : count_colons(word, word_size(word));
    if (is_digit) {
        row->label = *word - '0';
        reader->lines.at += 2;
    } else if (colons == 0) {
        reader->lines.at = read_number(word, &row->label);
        if (!reader->lines.at || !isfinite(row->label))
            return fail_at(reader, word, "is not a label, which is one number", err);
    } else if (colons == 1) {
        GB_TRY(read_weighted_label(reader, row, err));
    }
    return reader->has_fields ? read_features(reader, true, &row->example, err)
                              : read_features(reader, false, &row->example, err);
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

const gb_row_format gb_weighted_libsvm_format = {
    "libsvm-weighted",     "LIBSVM", .sparse = true, .open = weighted_open, .next = libsvm_next,
    .close = libsvm_close,
};

const gb_row_format gb_libffm_format = {
    "libffm",
    "libffm",
    .sparse = true,
    .recognise = libffm_recognise,
    .open = libffm_open,
    .next = libsvm_next,
    .close = libsvm_close,
};
