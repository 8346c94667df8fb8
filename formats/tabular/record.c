#include "formats/tabular/record.h"

#include "common/base/memory.h"
#include "common/base/text.h"

#include <stdint.h>
#include <stdlib.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define NO_BREAK_SPACE "\xC2\xA0"

enum {
    BLOCK_BYTES = GB_INPUT_PADDING,
    LONGEST_RECORD_BYTES = 16 << 20,
    LOOKAHEAD_BYTES = 8, /* enough for any separator */
};

typedef signed char lanes __attribute__((vector_size(16)));

/* A bit for each lane of a comparison. */
static uint64_t bits_of(lanes matches)
{
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)matches);
#else
    uint64_t halves[2];
    memcpy(halves, &matches, sizeof halves);
    const uint64_t each = 0x0101010101010101, gather = 0x0102040810204080;
    return (halves[0] & each) * gather >> 56 | (halves[1] & each) * gather >> 56 << 8;
#endif
}

static void reserve(gb_record *record, size_t count)
{
    if (count > record->capacity) {
        record->capacity = 2 * count;
        record->cells = gb_resize(record->cells, record->capacity, sizeof *record->cells);
        record->escapes = gb_resize(record->escapes, record->capacity, 1);
    }
}

static size_t padding_size(const char *at, char separator)
{
    if (*at == ' ' || (*at == '\t' && separator != '\t'))
        return 1;
    if (*at == NO_BREAK_SPACE[0] && at[1] == NO_BREAK_SPACE[1])
        return 2;
    return *at == GB_BYTE_ORDER_MARK[0] && !memcmp(at, GB_BYTE_ORDER_MARK, 3) ? 3 : 0;
}

static gb_view trim(gb_view cell)
{
    for (size_t size; cell.size > 0 && (size = padding_size(cell.data, 0));)
        cell = (gb_view){cell.data + size, cell.size - GB_MIN(size, cell.size)};
    while (cell.size > 0) {
        const char *last = cell.data + cell.size - 1;
        if (*last == ' ' || *last == '\t')
            cell.size--;
        else if (cell.size > 1 && padding_size(last - 1, 0) == 2)
            cell.size -= 2;
        else
            break;
    }
    return cell;
}

/* The common record: one line of ASCII without quotes. False for any other. */
static bool split_plain(gb_record *record, gb_view text, char separator)
{
    size_t count = 0;
    char *start = text.data;
    uint64_t any_spaces = 0, stops = 0;
    char *block = text.data;
    for (;; block += BLOCK_BYTES) { /* the zeros after the text stop it */
        uint64_t separators = 0, spaces = 0;
        for (size_t i = 0; i < BLOCK_BYTES && !stops; i += sizeof(lanes)) {
            lanes bytes;
            memcpy(&bytes, block + i, sizeof bytes);
            const lanes separates = bytes == (signed char)separator;
            separators |= bits_of(separates) << i;
            spaces |= bits_of(bytes == ' ') << i;
            stops |= bits_of(((bytes < ' ') | (bytes == '"')) & ~separates) << i;
        }
        const uint64_t before_stop = (stops - 1) & ~stops;
        any_spaces |= spaces & before_stop;
        reserve(record, count + BLOCK_BYTES + 1);
        gb_view *const cells = record->cells;
        for (separators &= before_stop; separators; separators &= separators - 1) {
            char *end = block + __builtin_ctzll(separators);
            cells[count++] = (gb_view){start, (size_t)(end - start)};
            start = end + 1;
        }
        if (stops)
            break;
    }
    const char *end = block + __builtin_ctzll(stops);
    if (*end != '\n' && (*end != '\r' || end + 1 == text.data + text.size))
        return false;
    record->cells[count++] = (gb_view){start, (size_t)(end - start)};
    for (size_t i = 0; any_spaces && i < count; i++) {
        if (separator != ' ')
            record->cells[i] = trim(record->cells[i]);
        else if (record->cells[i].size == 0) /* a run of blanks */
            return false;
    }
    record->count = count;
    record->bytes = (size_t)(end - text.data) + 1 + (end[0] == '\r' && end[1] == '\n');
    return true;
}

typedef struct {
    gb_record *record;
    char *at;
    const char *end;
    char separator;         /* its first byte */
    const char *separators; /* all its bytes */
    size_t separator_size;
    bool last;
} splitter;

static bool at_separator(const splitter *s, const char *at)
{
    return *at == s->separator &&
           (s->separator_size == 1 || memcmp(at, s->separators, s->separator_size) == 0);
}

/* A byte-order mark after a cell begins the next file, where the last had no final line end. */
static bool ends_cell(const splitter *s, const char *at)
{
    return at_separator(s, at) || *at == '\n' || *at == '\r' || *at == '\0' ||
           (*at == '\t' && s->separator == ' ') || padding_size(at, 0) == GB_BYTE_ORDER_MARK_BYTES;
}

static void take_bare(splitter *s, gb_view *cell)
{
    char *start = s->at;
    while (!ends_cell(s, s->at))
        s->at++;
    *cell = trim((gb_view){start, (size_t)(s->at - start)});
}

/* One way to read a quoted cell. */
typedef struct {
    gb_record_outcome outcome;
    char *quote, *after; /* that closes it, and what follows that */
    size_t lines;
    char escape;      /* 0 unless it was used */
    bool closed;      /* the cell ends after the quote */
    bool backslashed; /* a quote in it follows a backslash */
} quoting;

static quoting read_quoted(const splitter *s, char escape, bool one_line)
{
    quoting q = {GB_RECORD_WHOLE};
    char *at = s->at + 1;
    for (;; at++) {
        if (*at > '"' && *at != escape)
            continue;
        q.backslashed |= *at == '"' && at[-1] == '\\';
        q.lines += *at == '\n' || (*at == '\r' && at[1] != '\n');
        if (*at == escape && (at[1] == '"' || at[1] == escape))
            q.escape = *at++;
        else if (*at == '"' || *at == '\0' || (one_line && q.lines > 0))
            break;
    }
    q.quote = at;
    q.after = at + (*at == '"');
    while (!ends_cell(s, q.after) && padding_size(q.after, s->separator))
        q.after += padding_size(q.after, s->separator);
    if (*at == '\0' && at < s->end)
        q.outcome = GB_RECORD_NUL;
    else if (!s->last && s->end - q.after < LOOKAHEAD_BYTES &&
             !memchr(q.after, '\n', (size_t)(s->end - q.after)))
        q.outcome = GB_RECORD_PARTIAL;
    q.closed = *at == '"' && ends_cell(s, q.after);
    return q;
}

/* Quotes in a cell are doubled, or follow a backslash as Spark and R write them. */
static gb_record_outcome take_quoted(splitter *s, gb_view *cell, char *escape)
{
    quoting q = read_quoted(s, '"', false);
    if (q.backslashed) {
        const quoting other = read_quoted(s, '\\', q.closed && q.lines == 0);
        if (other.outcome == GB_RECORD_PARTIAL || (other.closed && (!q.closed || other.lines == 0)))
            q = other;
    }
    if (q.outcome != GB_RECORD_WHOLE)
        return q.outcome;
    if (q.closed) {
        *cell = trim((gb_view){s->at + 1, (size_t)(q.quote - s->at - 1)});
        *escape = q.escape;
        s->record->lines += q.lines;
        s->at = q.after;
    } else if (q.lines == 0 && *q.quote == '"') { /* they are text, as in: "Heroes" by Bowie */
        take_bare(s, cell);
    } else {
        return GB_RECORD_OPEN_QUOTE;
    }
    return GB_RECORD_WHOLE;
}

/* Moves the cells that have escapes, without them, to the record's own memory. */
static void unescape(gb_record *record)
{
    if (record->bytes > record->unescaped_capacity) {
        record->unescaped_capacity = record->bytes;
        record->unescaped = gb_resize(record->unescaped, record->bytes + GB_INPUT_PADDING, 1);
    }
    char *out = record->unescaped;
    for (size_t i = 0; i < record->count; i++) {
        const char escape = record->escapes[i];
        const gb_view cell = record->cells[i];
        char *const start = out;
        for (const char *at = cell.data; escape && at < cell.data + cell.size; *out++ = *at++)
            at += *at == escape && (at[1] == '"' || at[1] == escape);
        if (escape)
            record->cells[i] = (gb_view){start, (size_t)(out - start)};
    }
    memset(out, 0, GB_INPUT_PADDING);
}

static void skip_padding(splitter *s)
{
    for (size_t size; (size = padding_size(s->at, s->separator));)
        s->at += size;
}

static gb_record_outcome split_any(gb_record *record, gb_view text, bool last,
                                   const char *separator)
{
    splitter s = {
        record, text.data, text.data + text.size, *separator, separator, strlen(separator), last};
    bool escaped = false;
    for (record->count = 0;; record->count++) {
        reserve(record, record->count + 1);
        gb_view *cell = &record->cells[record->count];
        char *escape = &record->escapes[record->count];
        *escape = 0;
        skip_padding(&s);
        if (*s.at == '"') {
            const gb_record_outcome outcome = take_quoted(&s, cell, escape);
            if (outcome != GB_RECORD_WHOLE)
                return outcome;
            escaped |= *escape != 0;
        } else {
            take_bare(&s, cell);
        }
        if (s.separator == ' ' && (*s.at == ' ' || *s.at == '\t')) {
            skip_padding(&s);
            if (ends_cell(&s, s.at))
                break;
        } else if (at_separator(&s, s.at)) {
            s.at += s.separator_size;
        } else {
            break;
        }
    }
    if (!last && s.end - s.at < 2 && *s.at != '\n')
        return GB_RECORD_PARTIAL;
    if (*s.at == '\0' && s.at < s.end)
        return GB_RECORD_NUL;
    const size_t line_end = (*s.at == '\r') + (s.at[*s.at == '\r'] == '\n');
    record->count++;
    record->lines -= line_end == 0;
    record->bytes = (size_t)(s.at - text.data) + line_end;
    char all = 0;
    for (size_t i = 0; i < record->bytes; i++)
        all |= text.data[i];
    record->ascii = !(all & 0x80);
    if (escaped)
        unescape(record);
    return GB_RECORD_WHOLE;
}

static gb_record_outcome unfinished(gb_view text)
{
    return text.size > LONGEST_RECORD_BYTES ? GB_RECORD_TOO_LONG : GB_RECORD_PARTIAL;
}

gb_record_outcome gb_record_split(gb_record *record, gb_view text, bool last, const char *separator)
{
    record->lines = 1;
    record->ascii = true;
    if (!separator[1] && split_plain(record, text, *separator))
        return GB_RECORD_WHOLE;
    const gb_record_outcome outcome = split_any(record, text, last, separator);
    return outcome == GB_RECORD_PARTIAL ? unfinished(text) : outcome;
}

gb_record_outcome gb_record_skip_line(gb_record *record, gb_view text, bool last)
{
    const char *end = text.data + strcspn(text.data, "\r\n");
    const size_t size = (size_t)(end - text.data);
    record->count = 0;
    if (!last && size + 2 > text.size && *end != '\n')
        return unfinished(text);
    record->bytes = size + (*end == '\r') + (end[*end == '\r'] == '\n');
    record->lines = 1;
    return *end || size == text.size ? GB_RECORD_WHOLE : GB_RECORD_NUL;
}

const char *gb_record_fault(gb_record_outcome outcome)
{
    if (outcome == GB_RECORD_OPEN_QUOTE)
        return "the quote that opens this cell is not closed";
    if (outcome == GB_RECORD_NUL)
        return "a NUL byte, so this is a binary file, not text; if it is UTF-16, pass "
               "--encoding utf-16le";
    return "the row is longer than 16 MiB; is a quote left open?";
}

const char *gb_record_check_encoding(const gb_record *record, size_t *cell)
{
    for (*cell = 0; !record->ascii && *cell < record->count; ++*cell) {
        if (!gb_text_is_utf8(record->cells[*cell].data, record->cells[*cell].size))
            return "this is not UTF-8; name the file's encoding, as in --encoding cp1252";
    }
    return NULL;
}

size_t gb_record_filled(const gb_record *record)
{
    size_t filled = 0;
    for (size_t i = 0; i < record->count; i++)
        filled += record->cells[i].size > 0;
    return filled;
}

void gb_record_clear(gb_record *record)
{
    free(record->cells);
    free(record->unescaped);
    free(record->escapes);
    *record = (gb_record){0};
}
