#include "formats/arrow/values.h"

#include "common/base/decimal.h"
#include "common/base/text.h"
#include "formats/arrow/spelling.h"
#include "formats/tabular/typed_columns.h"
#include "protocol/array.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SCRATCH_BYTES = 32 << 10, INLINE_VIEW_BYTES = 12, MEMOS = 1 << 14 };

static const char *const too_large = "a cell is too large for this machine's memory";

struct gb_arrow_scratch {
    gb_arrow_scratch *older;
    size_t used, size;
    _Alignas(gb_datum) char bytes[];
};

void gb_arrow_scratch_clear(gb_arrow_scratch **scratch)
{
    while (*scratch) {
        gb_arrow_scratch *older = (*scratch)->older;
        free(*scratch);
        *scratch = older;
    }
}

/* Zeroed, and padded like any view. NULL if there is no memory. */
static void *take(gb_arrow_scratch **scratch, size_t count, size_t each)
{
    if (count > SIZE_MAX / 2 / each)
        return NULL;
    const size_t size = (count * each + 8) & ~(size_t)7;
    gb_arrow_scratch *block = *scratch;
    if (!block || block->size - block->used < size) {
        const size_t room = GB_MAX(size, SCRATCH_BYTES);
        if (!(block = gb_try_alloc(1, sizeof *block + room + GB_INPUT_PADDING)))
            return NULL;
        block->older = *scratch;
        block->size = room;
        *scratch = block;
    }
    block->used += size;
    return block->bytes + block->used - size;
}

typedef enum {
    NOTHING,
    BOOLEAN,
    SIGNED,
    UNSIGNED,
    REAL,
    DECIMAL,
    DATE,
    TIMESTAMP,
    TIME,
    DURATION,
    TEXT,
    TEXT_VIEW,
    FIXED_TEXT,
    LIST,
    LIST_VIEW,
    FIXED_LIST,
    DICTIONARY,
    SPARK_VECTOR,
} value_kind;

struct gb_arrow_decoder {
    value_kind kind;
    size_t width;  /* bytes of a value or an offset, or the length of a fixed list */
    int64_t scale; /* ticks in a second, or a decimal's digits after the point */
    bool binary, zoned, numeric, spelled;
    uint64_t *memos;         /* of the integers below MEMOS, if they are categories */
    gb_arrow_decoder *inner; /* of a list's items or a dictionary's values */
    gb_arrow_decoder *index; /* into a dictionary */
};

/* The format strings of Arrow's C data interface. Those that end in ':' have parameters. */
static const struct {
    const char *format;
    gb_arrow_decoder decoder;
} types[] = {
    {"n", {NOTHING}},
    {"b", {BOOLEAN}},
    {"c", {SIGNED, 1}},
    {"s", {SIGNED, 2}},
    {"i", {SIGNED, 4}},
    {"l", {SIGNED, 8}},
    {"C", {UNSIGNED, 1}},
    {"S", {UNSIGNED, 2}},
    {"I", {UNSIGNED, 4}},
    {"L", {UNSIGNED, 8}},
    {"e", {REAL, 2}},
    {"f", {REAL, 4}},
    {"g", {REAL, 8}},
    {"d:", {DECIMAL}},
    {"u", {TEXT, 4}},
    {"U", {TEXT, 8}},
    {"vu", {TEXT_VIEW}},
    {"z", {TEXT, 4, .binary = true}},
    {"Z", {TEXT, 8, .binary = true}},
    {"vz", {TEXT_VIEW, .binary = true}},
    {"w:", {FIXED_TEXT, .binary = true}},
    {"tdD", {DATE, 4, 1}},
    {"tdm", {TIMESTAMP, 8, 1000}},
    {"tss:", {TIMESTAMP, 8, 1}},
    {"tsm:", {TIMESTAMP, 8, 1000}},
    {"tsu:", {TIMESTAMP, 8, 1000000}},
    {"tsn:", {TIMESTAMP, 8, 1000000000}},
    {"tts", {TIME, 4, 1}},
    {"ttm", {TIME, 4, 1000}},
    {"ttu", {TIME, 8, 1000000}},
    {"ttn", {TIME, 8, 1000000000}},
    {"tDs", {DURATION, 8, 1}},
    {"tDm", {DURATION, 8, 1000}},
    {"tDu", {DURATION, 8, 1000000}},
    {"tDn", {DURATION, 8, 1000000000}},
    {"+l", {LIST, 4}},
    {"+L", {LIST, 8}},
    {"+vl", {LIST_VIEW, 4}},
    {"+vL", {LIST_VIEW, 8}},
    {"+w:", {FIXED_LIST}},
};

void gb_arrow_decoder_destroy(gb_arrow_decoder **decoderp)
{
    if (*decoderp) {
        gb_arrow_decoder_destroy(&(*decoderp)->inner);
        gb_arrow_decoder_destroy(&(*decoderp)->index);
        free((*decoderp)->memos);
    }
    gb_free(decoderp);
}

static gb_arrow_decoder *decoder_of_format(const char *format, gb_column_role role)
{
    size_t i = 0;
    while (i < GB_COUNT(types) && strncmp(format, types[i].format, strlen(types[i].format)) != 0)
        i++;
    if (i == GB_COUNT(types))
        return NULL;
    gb_arrow_decoder *decoder = gb_alloc(1, sizeof *decoder);
    *decoder = types[i].decoder;
    decoder->numeric = role & GB_COLUMN_NUMERIC;
    decoder->spelled = role == GB_COLUMN_CATEGORICAL || role == GB_COLUMN_LABEL;
    if (decoder->kind == SIGNED && role & GB_COLUMN_CATEGORICAL)
        decoder->memos = gb_try_alloc(MEMOS, sizeof *decoder->memos);
    char *parameters = (char *)format + strlen(types[i].format);
    decoder->zoned = *parameters;
    if (decoder->kind == FIXED_TEXT || decoder->kind == FIXED_LIST)
        decoder->width = strtoul(parameters, NULL, 10);
    if (decoder->kind == DECIMAL) { /* precision, scale and maybe bits */
        decoder->scale = strtol(parameters + strcspn(parameters, ",") + 1, &parameters, 10);
        decoder->width = *parameters ? strtoul(parameters + 1, NULL, 10) / 8 : 16;
    }
    return decoder;
}

static gb_arrow_decoder *decoder_of(const struct ArrowSchema *type, gb_column_role role,
                                    bool in_list)
{
    GB_AUTO(gb_arrow_decoder_destroy)
    gb_arrow_decoder *decoder = decoder_of_format(type->format, role);
    if (!decoder)
        return NULL;
    if (type->dictionary) {
        gb_arrow_decoder *index = decoder;
        decoder = gb_alloc(1, sizeof *decoder);
        *decoder = (gb_arrow_decoder){DICTIONARY, .index = index,
                                      .inner = decoder_of(type->dictionary, role, in_list)};
    } else if (type->n_children == 0) {
        return GB_MOVE(decoder);
    } else if (!in_list) {
        decoder->inner = decoder_of(type->children[0], role, true);
    }
    return decoder->inner ? GB_MOVE(decoder) : NULL;
}

gb_arrow_decoder *gb_arrow_decoder_new(const gb_arrow_column *column, gb_column_role role)
{
    if (!column->spark_vector)
        return decoder_of(&column->type, role, false);
    gb_arrow_decoder *decoder = gb_alloc(1, sizeof *decoder);
    decoder->kind = SPARK_VECTOR;
    return decoder;
}

gb_datum_type gb_arrow_decoder_type(const gb_arrow_decoder *decoder)
{
    switch (decoder->kind) {
    case NOTHING:
        return GB_DATUM_MISSING;
    case BOOLEAN:
        return GB_DATUM_BOOLEAN;
    case SIGNED:
        return GB_DATUM_INTEGER;
    case UNSIGNED:
        return GB_DATUM_UNSIGNED;
    case REAL:
    case DECIMAL:
    case DURATION:
        return GB_DATUM_REAL;
    case DICTIONARY:
        return gb_arrow_decoder_type(decoder->inner);
    default:
        return decoder->kind >= LIST ? GB_DATUM_LIST : GB_DATUM_TEXT;
    }
}

bool gb_arrow_decoder_has_vectors(const gb_arrow_decoder *decoder)
{
    return decoder->kind == SPARK_VECTOR ||
           (decoder->kind == FIXED_LIST && decoder->inner->kind == REAL);
}

static inline int64_t signed_at(const void *values, size_t width, int64_t i)
{
    return width == 8   ? ((const int64_t *)values)[i]
           : width == 4 ? ((const int32_t *)values)[i]
           : width == 2 ? ((const int16_t *)values)[i]
                        : ((const int8_t *)values)[i];
}

static inline bool bit_at(const void *bits, int64_t i)
{
    return ((const uint8_t *)bits)[i >> 3] >> (i & 7) & 1;
}

/* `i` includes the array's offset, here and below. */
static inline bool is_null(const struct ArrowArray *array, int64_t i)
{
    return array->null_count != 0 && array->buffers[0] && !bit_at(array->buffers[0], i);
}

static inline double real_at(const gb_arrow_decoder *decoder, const void *values, int64_t i)
{
    double value =
        decoder->width == 8 ? ((const double *)values)[i]
        : decoder->width == 4
            ? ((const float *)values)[i]
            : gb_array_at((gb_array){GB_FLOAT16, 1, (const uint16_t *)values + i}, 0).real;
    if (decoder->spelled && decoder->width == 4 && isfinite(value) && value != floor(value)) {
        char text[GB_DECIMAL_BYTES], *end = NULL; /* the category 0.1, not 0.10000000149 */
        gb_decimal_from_float((float)value, text);
        value = gb_decimal_parse(text, &end);
    }
    return value;
}

static const char *decimal_at(const gb_arrow_decoder *decoder, const char *values, int64_t i,
                              gb_datum *cell, gb_arrow_scratch **scratch)
{
    char *text = take(scratch, GB_SPELLING_BYTES, 1);
    if (!text)
        return too_large;
    *cell = gb_arrow_decimal(values + (size_t)i * decoder->width, decoder->width,
                             (int32_t)decoder->scale, text);
    return NULL;
}

static const char *time_at(const gb_arrow_decoder *decoder, const void *values, int64_t i,
                           gb_datum *cell, gb_arrow_scratch **scratch)
{
    int64_t ticks = signed_at(values, decoder->width, i);
    ticks *= decoder->kind == DATE ? 86400 : 1;
    if (decoder->numeric || decoder->kind == DURATION) {
        const int64_t whole = ticks / decoder->scale, rest = ticks % decoder->scale;
        *cell = (gb_datum){GB_DATUM_REAL,
                           .real = (double)whole + (double)rest / (double)decoder->scale};
        return NULL;
    }
    char *text = take(scratch, GB_SPELLING_BYTES, 1);
    if (!text)
        return too_large;
    gb_datum_set_text(cell, text,
                      decoder->kind == TIME
                          ? gb_spell_time(ticks, decoder->scale, text)
                          : gb_spell_moment(ticks, decoder->scale, decoder->zoned, text));
    return NULL;
}

/* Bytes that are no text, such as those of a UUID, are spelled in hex. */
static const char *copy_text(const gb_arrow_decoder *decoder, const char *bytes, size_t size,
                             gb_datum *cell, gb_arrow_scratch **scratch)
{
    const bool hex =
        decoder->binary && size > 0 && (memchr(bytes, 0, size) || !gb_text_is_utf8(bytes, size));
    char *text = take(scratch, size, 1 + hex);
    if (!text)
        return too_large;
    for (size_t i = 0; hex && i < 2 * size; i++)
        text[i] = "0123456789abcdef"[(uint8_t)bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    if (!hex && size > 0)
        memcpy(text, bytes, size);
    gb_datum_set_text(cell, text, size << hex);
    return NULL;
}

static inline const char *text_at(const gb_arrow_decoder *decoder, const struct ArrowArray *array,
                                  int64_t i, gb_datum *cell, gb_arrow_scratch **scratch)
{
    const void *offsets = array->buffers[1];
    const int64_t start = signed_at(offsets, decoder->width, i);
    const int64_t end = signed_at(offsets, decoder->width, i + 1);
    const int64_t last = signed_at(offsets, decoder->width, array->offset + array->length);
    const char *bytes = end > start ? (const char *)array->buffers[2] + start : "";
    if (decoder->binary || end == start || last - end < GB_INPUT_PADDING)
        return copy_text(decoder, bytes, (size_t)(end - start), cell, scratch);
    gb_datum_set_text(cell, bytes, (size_t)(end - start));
    return NULL;
}

static const char *view_at(const gb_arrow_decoder *decoder, const struct ArrowArray *array,
                           int64_t i, gb_datum *cell, gb_arrow_scratch **scratch)
{
    const int32_t *view = (const int32_t *)array->buffers[1] + 4 * i; /* size, prefix, place */
    const char *bytes = view[0] <= INLINE_VIEW_BYTES
                            ? (const char *)(view + 1)
                            : (const char *)array->buffers[2 + view[2]] + view[3];
    return copy_text(decoder, bytes, (size_t)view[0], cell, scratch);
}

static const char *list_at(const gb_arrow_decoder *decoder, const struct ArrowArray *array,
                           int64_t i, gb_datum *cell, gb_arrow_scratch **scratch)
{
    int64_t count = (int64_t)decoder->width, start = i * count;
    if (decoder->kind != FIXED_LIST) {
        start = signed_at(array->buffers[1], decoder->width, i);
        count = decoder->kind == LIST_VIEW
                    ? signed_at(array->buffers[2], decoder->width, i)
                    : signed_at(array->buffers[1], decoder->width, i + 1) - start;
    }
    gb_datum *items = take(scratch, (size_t)count, sizeof *items);
    if (!items)
        return too_large;
    *cell = (gb_datum){GB_DATUM_LIST, .list = {items, (size_t)count}};
    return gb_arrow_decode(decoder->inner, array->children[0], start,
                           (gb_arrow_cells){items, (size_t)count, 1, scratch});
}

/* The values of row `i` of a list with 32-bit offsets. */
static size_t span_of(const struct ArrowArray *list, int64_t i, size_t width, const void **values)
{
    const int32_t *offsets = (const int32_t *)list->buffers[1] + list->offset + i;
    if (is_null(list, list->offset + i) || offsets[1] == offsets[0])
        return 0;
    const struct ArrowArray *items = list->children[0];
    *values = (const char *)items->buffers[1] + (size_t)(items->offset + offsets[0]) * width;
    return (size_t)(offsets[1] - offsets[0]);
}

/* Spark ML's struct of type (0 if sparse), size, indices and values. */
static const char *spark_vector_at(const struct ArrowArray *array, int64_t i, gb_datum *cell,
                                   gb_arrow_scratch **scratch)
{
    struct ArrowArray *const *parts = array->children;
    const bool sparse = signed_at(parts[0]->buffers[1], 1, parts[0]->offset + i) == 0;
    const void *indices = NULL, *values = NULL;
    const size_t count = span_of(parts[3], i, sizeof(double), &values);
    const size_t size =
        sparse ? (size_t)signed_at(parts[1]->buffers[1], 4, parts[1]->offset + i) : count;
    if (size > GB_LONGEST_VECTOR)
        return "a vector has more than 16384 entries; have Spark write the format libsvm instead";
    if (sparse && span_of(parts[2], i, sizeof(int32_t), &indices) != count)
        return "a sparse vector has not as many indices as values";
    gb_datum *items = take(scratch, size, sizeof *items);
    if (!items)
        return too_large;
    for (size_t j = 0; j < size; j++)
        items[j].type = GB_DATUM_REAL;
    for (size_t j = 0; j < count; j++) {
        const size_t place = sparse ? (size_t)signed_at(indices, 4, (int64_t)j) : j;
        if (place >= size)
            return "a sparse vector has an index beyond its size";
        items[place].real = ((const double *)values)[j];
    }
    *cell = (gb_datum){GB_DATUM_LIST, .list = {items, size}};
    return NULL;
}

/* Sets the fields one by one, since copying a whole cell would wait for its stores. */
static inline __attribute__((always_inline)) const char *
value_at(value_kind kind, const gb_arrow_decoder *decoder, const struct ArrowArray *array,
         int64_t i, gb_datum *cell, gb_arrow_scratch **scratch)
{
    const size_t width = kind == DICTIONARY ? decoder->index->width : decoder->width;
    switch (kind) {
    case BOOLEAN:
        cell->type = GB_DATUM_BOOLEAN;
        cell->boolean = bit_at(array->buffers[1], i);
        return NULL;
    case SIGNED:
        cell->type = GB_DATUM_INTEGER;
        cell->integer = signed_at(array->buffers[1], width, i);
        if (decoder->memos && cell->natural < MEMOS)
            cell->memo = &decoder->memos[cell->natural];
        return NULL;
    case UNSIGNED:
    case DICTIONARY: {
        const uint64_t value =
            (uint64_t)signed_at(array->buffers[1], width, i) & UINT64_MAX >> (64 - 8 * width);
        cell->type = GB_DATUM_UNSIGNED;
        cell->natural = value;
        return kind == UNSIGNED ? NULL
                                : gb_arrow_decode(decoder->inner, array->dictionary, (int64_t)value,
                                                  (gb_arrow_cells){cell, 1, 1, scratch});
    }
    case REAL:
        cell->type = GB_DATUM_REAL;
        cell->real = real_at(decoder, array->buffers[1], i);
        return NULL;
    case DECIMAL:
        return decimal_at(decoder, array->buffers[1], i, cell, scratch);
    case TEXT:
        return text_at(decoder, array, i, cell, scratch);
    case TEXT_VIEW:
        return view_at(decoder, array, i, cell, scratch);
    case FIXED_TEXT:
        return copy_text(decoder, width ? (const char *)array->buffers[1] + (size_t)i * width : "",
                         width, cell, scratch);
    case LIST:
    case LIST_VIEW:
    case FIXED_LIST:
        return list_at(decoder, array, i, cell, scratch);
    case SPARK_VECTOR:
        return spark_vector_at(array, i, cell, scratch);
    default:
        return time_at(decoder, array->buffers[1], i, cell, scratch);
    }
}

static inline __attribute__((always_inline)) const char *
decode_as(value_kind kind, const gb_arrow_decoder *shared, const struct ArrowArray *array,
          int64_t start, gb_arrow_cells cells)
{
    const gb_arrow_decoder decoder = *shared; /* so that no store to a cell can change it */
    const char *fault = NULL;
    gb_datum *cell = cells.first;
    for (size_t n = 0; n < cells.count && !fault; n++, cell += cells.stride) {
        const int64_t i = array->offset + start + (int64_t)n;
        cell->memo = NULL;
        if (kind == NOTHING || is_null(array, i))
            cell->type = GB_DATUM_MISSING;
        else
            fault = value_at(kind, &decoder, array, i, cell, cells.scratch);
    }
    return fault;
}

const char *gb_arrow_decode(const gb_arrow_decoder *decoder, const struct ArrowArray *array,
                            int64_t start, gb_arrow_cells cells)
{
    switch (decoder->kind) { /* the usual types get loops of their own */
    case SIGNED:
        return decode_as(SIGNED, decoder, array, start, cells);
    case REAL:
        return decode_as(REAL, decoder, array, start, cells);
    case TEXT:
        return decode_as(TEXT, decoder, array, start, cells);
    default:
        return decode_as(decoder->kind, decoder, array, start, cells);
    }
}
