#include "formats/tabular/vw.h"

#include "common/base/decimal.h"
#include "formats/tabular/lines.h"
#include "formats/tabular/record.h"
#include "formats/tabular/sparse_row.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { HEAD_LINES = 100, MOST_LABEL_WORDS = 3 };

typedef struct {
    gb_row_file *file;
    gb_lines lines;
    gb_view line;
    gb_sparse_row features;
    size_t count;
} vw_file;

typedef struct {
    uint64_t seed; /* 0 for the one without a name */
    double scale;
    uint64_t nameless; /* features so far */
} vw_namespace;

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* Takes the next word off the text. It is empty after the last. */
static gb_view take_word(gb_view *text)
{
    char *at = text->data, *const end = at + text->size;
    while (at < end && is_blank(*at))
        at++;
    char *const start = at;
    while (at < end && !is_blank(*at))
        at++;
    *text = (gb_view){at, (size_t)(end - at)};
    return (gb_view){start, (size_t)(at - start)};
}

/* Cuts the text short at the first mark, and returns what followed it, or a NULL view. */
static gb_view cut_at(gb_view *text, char mark)
{
    char *at = memchr(text->data, mark, text->size);
    if (!at)
        return (gb_view){0};
    const gb_view rest = {at + 1, text->size - (size_t)(at + 1 - text->data)};
    text->size -= rest.size + 1;
    return rest;
}

static bool read_number(gb_view word, double *value)
{
    if (word.size == 0 || isspace((unsigned char)*word.data))
        return false;
    if (gb_cell_read_plain(word, true, value))
        return true;
    char *end = NULL;
    *value = gb_decimal_parse(word.data, &end);
    return end == word.data + word.size && !memchr(word.data, 'x', word.size);
}

/* What comes before the first bar. */
typedef struct {
    gb_view words[MOST_LABEL_WORDS + 1];
    size_t count;
    gb_view tag;
} vw_label;

static vw_label split_label(gb_view text)
{
    vw_label label = {0};
    for (gb_view word; (word = take_word(&text)).size > 0;) {
        gb_view rest = text;
        if (text.size == 0 || (*word.data == '\'' && take_word(&rest).size == 0))
            label.tag = word;
        else if (label.count < GB_COUNT(label.words))
            label.words[label.count++] = word;
    }
    return label;
}

/* The use of a label that is not a simple one, or NULL. */
static const char *other_kind_of_label(gb_view word)
{
    static const char *const kinds[][2] = {
        {"shared", "multiline examples with shared features (--cb_adf, --csoaa_ldf)"},
        {"ccb", "conditional contextual bandits (--ccb_explore_adf)"},
        {"slates", "slates (--slates)"},
        {"ca", "continuous actions (--cats)"},
    };
    for (size_t i = 0; i < GB_COUNT(kinds); i++) {
        if (gb_view_equals(word, kinds[i][0]))
            return kinds[i][1];
    }
    if (strspn(word.data, "0123456789+-.:,eE") < word.size)
        return NULL;
    gb_view rest = cut_at(&word, ':');
    if (rest.data)
        return cut_at(&rest, ':').data ? "contextual bandits (--cb)"
                                       : "cost-sensitive labels (--csoaa, --wap)";
    return cut_at(&word, ',').data ? "multilabel examples (--multilabel_oaa)" : NULL;
}

typedef enum { LINE_OTHER, LINE_POSSIBLE, LINE_LIKELY, LINE_SURE } line_fit;

/* How much the bars of a line look like those of namespaces, and not of a table. */
static line_fit fit_of_features(gb_view features, bool spaced, bool tagged)
{
    size_t bars = 0, named = 0, crowded = 0, valued = 0, empty = 0;
    for (gb_view part = features; part.data; part = features, bars++) {
        features = cut_at(&part, '|');
        const bool has_name = part.size > 0 && !is_blank(*part.data);
        size_t words = 0;
        double value = 0;
        for (gb_view word; (word = take_word(&part)).size > 0; words++) {
            const gb_view after = cut_at(&word, ':');
            const bool is_time = after.size == 2 && word.size <= 2 && isdigit((uint8_t)*word.data);
            valued += words >= has_name && !is_time && read_number(after, &value);
        }
        named += has_name && words > 1;
        crowded += words > 1;
        empty += words == 0;
    }
    if (valued > 0 && (spaced || tagged || named == bars))
        return LINE_SURE;
    if (spaced && named > 0 && 2 * named >= bars - empty)
        return LINE_SURE;
    if ((tagged && named == bars) || (bars == 1 && (spaced || (tagged && crowded))))
        return LINE_LIKELY;
    return LINE_POSSIBLE;
}

static line_fit fit_of_line(gb_view line)
{
    const gb_view features = cut_at(&line, '|');
    if (!features.data)
        return LINE_OTHER;
    const vw_label label = split_label(line);
    const bool has_other_label = label.count > 0 && other_kind_of_label(label.words[0]);
    double value = 0;
    for (size_t i = 0; i < label.count && !has_other_label; i++) {
        if (!read_number(label.words[i], &value))
            return LINE_OTHER;
    }
    const bool quoted = label.tag.size > 0 && *label.tag.data == '\'';
    if (memchr(label.tag.data ? label.tag.data : "", ',', label.tag.size) && !quoted)
        return LINE_OTHER;
    const line_fit fit = fit_of_features(features, label.tag.size == 0 || quoted, label.count > 0);
    /* A tab may be what separates a table's cells. */
    return fit == LINE_LIKELY && label.tag.size && memchr(line.data, '\t', line.size)
               ? LINE_POSSIBLE
               : fit;
}

static gb_fit vw_recognise(gb_view head)
{
    size_t fits[LINE_SURE + 1] = {0}, lines = 0;
    for (char *at = head.data; *at && lines < HEAD_LINES; at += strspn(at, "\r\n")) {
        const gb_view line = gb_view_without_mark((gb_view){at, strcspn(at, "\r\n")});
        at = line.data + line.size;
        if (strspn(line.data, " \t") < line.size && (*at || lines == 0)) {
            fits[fit_of_line(line)]++;
            lines++;
        }
    }
    /* A header is a line of another kind, so likely ones don't outweigh it. */
    const size_t likely = fits[LINE_SURE] + fits[LINE_LIKELY];
    if ((fits[LINE_SURE] > fits[LINE_OTHER] || !fits[LINE_OTHER]) && likely > fits[LINE_POSSIBLE])
        return GB_FIT_SURE;
    return lines > 0 && fits[LINE_OTHER] == 0 ? GB_FIT_POSSIBLE : GB_FIT_NONE;
}

static gb_status fail_at(const vw_file *vw, gb_view word, const char *fault, gb_error *err)
{
    return gb_row_file_fail(vw->file, (size_t)(word.data - vw->line.data), err, "'%.*s' %s",
                            (int)GB_MIN(word.size, 60), word.data, fault);
}

static gb_status refuse(const vw_file *vw, gb_view word, const char *use, gb_error *err)
{
    GB_AUTO(gb_free) char *fault = gb_format("is for VW's %s, which gradbus doesn't support", use);
    fail_at(vw, word, fault, err);
    vw->file->bad_row = false; /* the other rows would be misread */
    return GB_MALFORMED;
}

static gb_status read_label(const vw_file *vw, gb_view text, gb_row *row, gb_error *err)
{
    if (gb_view_equals(text, "1 ") || gb_view_equals(text, "-1 ")) {
        row->label = text.size == 2 ? 1 : -1;
        return GB_OK;
    }
    const vw_label label = split_label(text);
    const char *other = label.count ? other_kind_of_label(label.words[0]) : NULL;
    if (other)
        return refuse(vw, label.words[0], other, err);
    double numbers[] = {NAN, 1, 0};
    for (size_t i = 0; i < label.count; i++) {
        if (i == MOST_LABEL_WORDS || !read_number(label.words[i], &numbers[i]) ||
            !(fabs(numbers[i]) <= FLT_MAX))
            return fail_at(vw, label.words[i],
                           "doesn't fit LABEL [IMPORTANCE] ['TAG], which comes before the bar",
                           err);
    }
    if (numbers[1] < 0)
        return fail_at(vw, label.words[1], "is a negative importance", err);
    if (numbers[2] != 0)
        return refuse(vw, label.words[2], "initial prediction (base)", err);
    if (label.count == 0 && label.tag.size > 0 && !vw->file->keeps_empty_rows)
        return fail_at(vw, label.tag,
                       "is a tag to VW, so the row has no label; a label needs a space after it",
                       err);
    row->label = numbers[0];
    row->weight = numbers[1];
    return GB_OK;
}

/* The hashes of docs/reference/sparse.md, which never change. */
uint64_t gb_vw_feature_key(uint64_t seed, gb_view name)
{
    size_t digits = 0;
    uint64_t index = 0;
    for (; digits < name.size && isdigit((unsigned char)name.data[digits]); digits++)
        index = 10 * index + (uint64_t)(name.data[digits] - '0');
    while (digits == name.size && digits > 1 && *name.data == '0') /* to VW, 007 is 7 */
        name = (gb_view){name.data + 1, --digits};
    if (digits == name.size && digits < 20 && seed == 0)
        return index;
    return XXH3_64bits_withSeed(name.data, name.size, seed);
}

static gb_status read_feature(vw_file *vw, vw_namespace *space, gb_view word, gb_error *err)
{
    gb_view name = word;
    const gb_view after = cut_at(&name, ':');
    char place[24];
    if (name.size == 0)
        name = (gb_view){place, (size_t)sprintf(place, "%" PRIu64, space->nameless++)};
    uint64_t key = gb_vw_feature_key(space->seed, name);
    double value = 1;
    if (after.data && !read_number(after, &value)) {
        if (after.size == 0 || memchr(after.data, ':', after.size))
            return fail_at(vw, word, "is not FEATURE or FEATURE:VALUE", err);
        if (strspn(after.data, "0123456789+-.,") >= after.size &&
            memchr(after.data, ',', after.size))
            return fail_at(vw, word, "has a comma in its number", err);
        key = XXH3_64bits_withSeed(after.data, after.size, key);
        value = 1; /* colour:red is a category, which VW doesn't scale */
    } else {
        value *= space->scale;
    }
    if (!(fabs(value) <= FLT_MAX))
        return fail_at(vw, word, "needs a finite number after the colon", err);
    vw->features.keys[vw->count] = key;
    vw->features.values[vw->count++] = value;
    return GB_OK;
}

/* The bytes before the first blank, colon or end of the line, which is padded. */
static inline size_t plain_size(const char *start)
{
    const uint64_t ones = UINT64_C(0x0101010101010101), tops = 0x80 * ones;
    for (const char *at = start;; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, at, sizeof word);
        const uint64_t colons = word ^ ':' * ones;
        const uint64_t stops = (((word - '!' * ones) & ~word) | ((colons - ones) & ~colons)) & tops;
        if (stops)
            return (size_t)(at - start) + (size_t)__builtin_ctzll(stops) / 8;
    }
}

/* The same as gb_vw_feature_key, with no loop for a short index. */
static inline uint64_t plain_key(uint64_t seed, gb_view name)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    if ((unsigned char)(*name.data - '0') > 9)
        return XXH3_64bits_withSeed(name.data, name.size, seed);
    uint64_t digits;
    memcpy(&digits, name.data, sizeof digits);
    digits = (digits ^ '0' * ones) << 8 * (sizeof digits - GB_MIN(name.size, sizeof digits));
    if (seed || name.size > sizeof digits || ((digits + 6 * ones) | digits) & 0xF0 * ones)
        return gb_vw_feature_key(seed, name);
    return gb_eight_digits(digits);
}

/* Takes the features that have no value, as most have none, off the start of the text. */
static void read_plain_features(vw_file *vw, const vw_namespace *space, gb_view *text)
{
    char *at = text->data, *const end = at + text->size;
    size_t count = vw->count;
    while (at < end && *at == ' ') {
        const gb_view name = {at + 1, GB_MIN(plain_size(at + 1), (size_t)(end - at - 1))};
        if (name.size == 0 || (name.data + name.size < end && name.data[name.size] != ' '))
            break;
        vw->features.keys[count] = plain_key(space->seed, name);
        vw->features.values[count++] = space->scale;
        at = name.data + name.size;
    }
    vw->count = count;
    *text = (gb_view){at, (size_t)(end - at)};
}

static gb_status read_namespace(vw_file *vw, gb_view text, gb_error *err)
{
    vw_namespace space = {.scale = 1};
    if (text.size > 0 && !is_blank(*text.data)) {
        const gb_view word = take_word(&text);
        gb_view name = word;
        const gb_view scale = cut_at(&name, ':');
        if (scale.data && !(read_number(scale, &space.scale) && isfinite(space.scale)))
            return fail_at(vw, word, "is not NAMESPACE or NAMESPACE:SCALE", err);
        space.seed = name.size ? XXH3_64bits(name.data, name.size) : 0;
    }
    for (;;) {
        if (space.scale == 1)
            read_plain_features(vw, &space, &text);
        const gb_view word = take_word(&text);
        if (word.size == 0)
            return GB_OK;
        GB_TRY(read_feature(vw, &space, word, err));
    }
}

static gb_status vw_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    vw_file *vw = file->state;
    GB_TRY(gb_lines_next(&vw->lines, &vw->line, err));
    file->line = vw->lines.number;
    row->ended = vw->line.size == 0;
    if (row->ended)
        return GB_OK;
    gb_view part = vw->line, rest = cut_at(&part, '|');
    if (!rest.data && gb_view_starts(part, "save"))
        return refuse(vw, part, "command to save a model", err);
    if (!rest.data)
        return fail_at(vw, part, "has no bar before its features", err);
    if (memchr(rest.data, *GB_BYTE_ORDER_MARK, rest.size) &&
        memmem(rest.data, rest.size, GB_BYTE_ORDER_MARK, GB_BYTE_ORDER_MARK_BYTES))
        return gb_row_file_fail(file, GB_NO_COLUMN, err,
                                "a byte-order mark; were files joined without a line end?");
    GB_TRY(read_label(vw, part, row, err));
    gb_sparse_row_reserve(&vw->features, rest.size / 2 + 1);
    for (vw->count = 0; (part = rest).data;) {
        rest = cut_at(&part, '|');
        GB_TRY(read_namespace(vw, part, err));
    }
    return gb_sparse_row_merge(&vw->features, vw->count, file, &row->example, err);
}

static gb_status vw_open(gb_row_file *file, gb_error *err)
{
    (void)err;
    vw_file *vw = file->state = gb_alloc(1, sizeof *vw);
    *vw = (vw_file){file, {file->input}};
    return GB_OK;
}

static void vw_close(gb_row_file *file)
{
    gb_sparse_row_clear(&((vw_file *)file->state)->features);
    gb_free(&file->state);
}

const gb_row_format gb_vw_format = {
    "vw",
    "Vowpal Wabbit",
    .sparse = true,
    .recognise = vw_recognise,
    .open = vw_open,
    .next = vw_next,
    .close = vw_close,
};
