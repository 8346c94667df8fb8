#include "formats/tabular/chunks.h"

#include "common/base/clock.h"
#include "formats/tabular/record.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <xxhash.h>

enum {
    CHUNK_BYTES = 128 << 10,
    HEAD_BYTES = 1 << 20,
    LONGEST_LINE_BYTES = 64 << 20,
    CHECKED_BYTES = 1024, /* at the top, and before the place */
    SEAM_BYTES = 32,      /* above a top, for a place that has nothing below it yet */
    /* A quote that stays open for longer is a fault, and must not hold up the lines after it. */
    QUOTE_MS = 500,
    QUOTE_BYTES = 1 << 20,
};

struct gb_chunks {
    gb_input *input;
    gb_chunk_watcher *watcher;
    bool may_grow, has_ended;
    gb_chunk_place place;
    uint64_t top_lines; /* above the head, if that is known */

    /* The view starts at the top while the head is short, and after that at the place. */
    gb_view view;
    bool holds_head, ends_at_nul;
    size_t start, end;   /* of the chunk in the view */
    size_t searched;     /* the view has no end of a line between the chunk's end and here */
    size_t rewound_from; /* the head's end, while the chunks catch up with it */
    uint64_t farthest;   /* the bytes that had been passed by then */
    char *head;          /* a copy, once the view has moved on */
    size_t head_bytes;
    char tail[CHECKED_BYTES]; /* the last bytes before the place, likewise */

    gb_msg *layout;
    size_t surveyed;         /* the size of the head that it was told from */
    uint64_t quote_at;       /* where the record with the last open quote starts, plus 1 */
    int64_t quote_waited_ms; /* for the text, and not for whoever reads it */
    uint64_t sought_line;    /* of the chunk, counted from 1, which starts at `sought_at` */
    size_t sought_at;
    gb_error fault;
};

static bool carry_on(void *context)
{
    const gb_chunk_watcher *watcher = context;
    return (!watcher->deadline_ms || gb_now_ms() < watcher->deadline_ms) &&
           (!watcher->outer.carry_on || watcher->outer.carry_on(watcher->outer.context));
}

static gb_status before_wait(void *context, gb_error *err)
{
    (void)context, (void)err;
    return GB_OK;
}

gb_input_watcher gb_chunk_watcher_of(gb_chunk_watcher *watcher)
{
    return (gb_input_watcher){carry_on, watcher, before_wait};
}

gb_chunks *gb_chunks_new(gb_input *input, gb_chunk_watcher *watcher, bool may_grow)
{
    gb_chunks *chunks = gb_alloc(1, sizeof *chunks);
    *chunks = (gb_chunks){input, watcher, may_grow, .holds_head = true};
    return chunks;
}

void gb_chunks_destroy(gb_chunks **chunksp)
{
    if (!*chunksp)
        return;
    gb_input_destroy(&(*chunksp)->input);
    gb_msg_destroy(&(*chunksp)->layout);
    gb_free(&(*chunksp)->head);
    gb_free(chunksp);
}

/* Lines end in LF, CRLF or CR. */
static uint64_t count_lines(const char *text, size_t size)
{
    enum { BLOCK = 224 }; /* whose count fits a byte, which vectorises best */
    uint64_t lines = 0;
    size_t done = 0;
    for (; done + BLOCK <= size; done += BLOCK) {
        uint8_t some = 0;
        for (size_t i = 0; i < BLOCK; i++)
            some = (uint8_t)(some + (text[done + i] == '\n'));
        lines += some;
    }
    for (; done < size; done++)
        lines += text[done] == '\n';
    for (const char *at = text; (at = memchr(at, '\r', size - (size_t)(at - text))); at++)
        lines += at[1] != '\n';
    return lines;
}

/* Where the line after the one at `at` starts, or else `end`. */
static size_t after_line(const char *text, size_t at, size_t end)
{
    while (at < end && text[at] != '\n' && text[at] != '\r')
        at++;
    return GB_MIN(at + 1 + (at < end && text[at] == '\r' && text[at + 1] == '\n'), end);
}

/* The end of the last whole line that ends after `from` and no later than `end`, or 0. */
static size_t last_line_end(gb_view text, size_t from, size_t end)
{
    for (; end > from; end--)
        if (text.data[end - 1] == '\n' ||
            (text.data[end - 1] == '\r' && end < text.size && text.data[end] != '\n'))
            return end;
    return 0;
}

static void skip(gb_chunks *chunks, size_t size)
{
    gb_input_skip(chunks->input, size);
    chunks->view = (gb_view){chunks->view.data + size, chunks->view.size - size};
}

/* Gives up the bytes before the chunk. */
static void move_view(gb_chunks *chunks)
{
    const size_t size = chunks->start, kept = CHECKED_BYTES - GB_MIN(size, CHECKED_BYTES);
    memmove(chunks->tail, chunks->tail + CHECKED_BYTES - kept, kept);
    memcpy(chunks->tail + kept, chunks->view.data + size - (CHECKED_BYTES - kept),
           CHECKED_BYTES - kept);
    skip(chunks, size);
    chunks->start = chunks->end = chunks->searched = chunks->rewound_from = 0;
}

static void copy_head(gb_chunks *chunks, size_t size)
{
    chunks->head = memcpy(gb_resize(chunks->head, size, 1), chunks->view.data, size);
    chunks->head_bytes = size;
    chunks->holds_head = false;
}

static void advance(gb_chunks *chunks, size_t to)
{
    chunks->place.lines += count_lines(chunks->view.data + chunks->start, to - chunks->start);
    chunks->place.bytes += to - chunks->start;
    chunks->start = chunks->end = chunks->searched = to;
    if (chunks->holds_head && to >= HEAD_BYTES)
        copy_head(chunks, to);
    if (!chunks->holds_head)
        move_view(chunks);
}

void gb_chunks_pass(gb_chunks *chunks)
{
    advance(chunks, chunks->end);
}

gb_chunk_place gb_chunks_place(const gb_chunks *chunks)
{
    gb_chunk_place place = chunks->place;
    const size_t size = GB_MIN(place.bytes - place.top_bytes, CHECKED_BYTES);
    const char *top = chunks->holds_head ? chunks->view.data : chunks->head;
    const char *last = chunks->holds_head && size ? top + chunks->start - size : chunks->tail;
    place.check = XXH3_64bits_withSeed(last, size, XXH3_64bits(top, size));
    const size_t seam = size ? 0 : GB_MIN(place.top_bytes, SEAM_BYTES);
    if (seam)
        place.check = XXH3_64bits(chunks->tail + CHECKED_BYTES - seam, seam);
    return place;
}

/* Uses up the bytes from `at` to `to`, or as many as there are. */
static gb_status jump(gb_chunks *chunks, uint64_t at, uint64_t to, gb_error *err)
{
    if (to - at > HEAD_BYTES && gb_input_can_split(chunks->input)) {
        GB_AUTO(gb_source_release) gb_source rest = gb_source_copy(gb_input_source(chunks->input));
        gb_free(&rest.version); /* it may have grown */
        const gb_input_watcher watcher = gb_chunk_watcher_of(chunks->watcher);
        gb_stream *stream = NULL;
        GB_TRY(gb_file_stream(&rest, to, watcher, &stream, err));
        gb_input_destroy(&chunks->input);
        rest.end = UINT64_MAX; /* as in any range, its first bytes are no byte-order mark */
        return gb_input_over(stream, &rest, false, (gb_input_options){watcher}, &chunks->input,
                             err);
    }
    for (size_t size = 1; at < to && size > 0; at += size) {
        GB_TRY(gb_input_peek(chunks->input, 1, &chunks->view, err));
        skip(chunks, size = GB_MIN(chunks->view.size, to - at));
    }
    return GB_OK;
}

gb_status gb_chunks_seek(gb_chunks *chunks, gb_chunk_place place, bool *found, gb_error *err)
{
    *found = false;
    if (place.top_bytes > place.bytes)
        return GB_OK;
    const uint64_t below_top = place.bytes - place.top_bytes;
    const size_t seam = GB_MIN(place.top_bytes, SEAM_BYTES);
    GB_TRY(jump(chunks, 0, place.top_bytes - seam, err));
    GB_TRY(gb_input_peek(chunks->input, seam, &chunks->view, err));
    if (chunks->view.size < seam)
        return GB_OK;
    chunks->start = seam;
    move_view(chunks);
    GB_TRY(gb_input_peek(chunks->input, GB_MIN(below_top, HEAD_BYTES), &chunks->view, err));
    if (chunks->view.size < GB_MIN(below_top, HEAD_BYTES))
        return GB_OK;
    chunks->place = place;
    if (below_top < HEAD_BYTES) {
        chunks->start = chunks->end = chunks->searched = below_top;
        chunks->top_lines = place.lines - count_lines(chunks->view.data, below_top);
    } else {
        const size_t whole = last_line_end(chunks->view, CHECKED_BYTES, HEAD_BYTES);
        copy_head(chunks, whole ? whole : HEAD_BYTES);
        GB_TRY(jump(chunks, place.top_bytes, place.bytes - CHECKED_BYTES, err));
        GB_TRY(gb_input_peek(chunks->input, CHECKED_BYTES, &chunks->view, err));
        if (chunks->view.size < CHECKED_BYTES)
            return GB_OK;
        chunks->start = CHECKED_BYTES;
        move_view(chunks);
    }
    *found = gb_chunks_place(chunks).check == place.check;
    return GB_OK;
}

static void drop_line(gb_chunks *chunks, size_t end, const char *why)
{
    gb_error_set(&chunks->fault, GB_MALFORMED, "%s, line %" PRIu64 ": %s",
                 gb_input_name(chunks->input), chunks->place.lines + 1, why);
    advance(chunks, after_line(chunks->view.data, chunks->start, end));
}

bool gb_chunks_have_fault(const gb_chunks *chunks)
{
    return chunks->fault.code != GB_OK;
}

bool gb_chunks_take_fault(gb_chunks *chunks, gb_error *fault)
{
    return gb_error_take(&chunks->fault, fault) != GB_OK;
}

static bool awaits_quote(const gb_chunks *chunks)
{
    return chunks->quote_at == chunks->place.bytes + 1 && chunks->end > chunks->start;
}

/* `is_late` says that an open quote has had its time. */
static gb_status read_more(gb_chunks *chunks, bool *is_late, gb_error *err)
{
    const int64_t began_ms = gb_now_ms();
    const int64_t left_ms = GB_MAX(QUOTE_MS - chunks->quote_waited_ms, QUOTE_MS / 10);
    const int64_t deadline = awaits_quote(chunks) ? began_ms + left_ms : 0;
    chunks->watcher->deadline_ms = deadline;
    const gb_status status = gb_input_sample(chunks->input, chunks->searched,
                                             chunks->searched + CHUNK_BYTES, &chunks->view, err);
    chunks->watcher->deadline_ms = 0;
    chunks->quote_waited_ms += gb_now_ms() - began_ms;
    chunks->has_ended = gb_input_has_ended(chunks->input);
    *is_late = status == GB_INTERRUPTED && deadline && gb_now_ms() >= deadline;
    return *is_late ? gb_input_peek(chunks->input, 0, &chunks->view, err) : status;
}

/* Moves the chunk's end on, if more lines have come. */
static gb_status find_end(gb_chunks *chunks, bool *is_late, gb_error *err)
{
    for (size_t end = 0;; chunks->searched = chunks->view.size) {
        if (chunks->searched - chunks->start > LONGEST_LINE_BYTES)
            return gb_fail(err, GB_MALFORMED, "%s, line %" PRIu64 ": it is longer than 64 MiB",
                           gb_input_name(chunks->input), chunks->place.lines + 1);
        GB_TRY(read_more(chunks, is_late, err));
        const gb_view view = chunks->view;
        const size_t from = GB_MAX(chunks->searched, chunks->end + 1) - 1;
        end = last_line_end(view, from, GB_MIN(view.size, from + 2 * CHUNK_BYTES));
        end = end ? end : last_line_end(view, from, view.size);
        if (!end && chunks->has_ended && !chunks->may_grow)
            end = view.size;
        if (end || chunks->has_ended || *is_late) {
            chunks->searched = chunks->end = GB_MAX(end, chunks->end);
            return GB_OK;
        }
    }
}

gb_status gb_chunks_next(gb_chunks *chunks, bool *found, gb_error *err)
{
    const bool awaits = awaits_quote(chunks);
    const size_t before = chunks->end;
    bool is_late = false;
    GB_TRY(find_end(chunks, &is_late, err));
    *found = chunks->end > chunks->start;
    if (awaits && chunks->end == before && chunks->may_grow && !is_late) {
        *found = false;
    } else if (awaits && (chunks->end == before || before - chunks->start > QUOTE_BYTES)) {
        drop_line(chunks, chunks->end, gb_record_fault(GB_RECORD_OPEN_QUOTE));
    }
    return GB_OK;
}

bool gb_chunks_are_ending(const gb_chunks *chunks)
{
    return chunks->has_ended &&
           (chunks->may_grow ? !last_line_end(chunks->view, chunks->end, chunks->view.size)
                             : chunks->end == chunks->view.size);
}

bool gb_chunks_have_rest(const gb_chunks *chunks)
{
    return chunks->view.size > chunks->start;
}

static gb_view head_of(const gb_chunks *chunks)
{
    return chunks->holds_head
               ? (gb_view){chunks->view.data, GB_MAX(chunks->end, chunks->rewound_from)}
               : (gb_view){chunks->head, chunks->head_bytes};
}

gb_chunk_head gb_chunks_head(const gb_chunks *chunks)
{
    const gb_view head = head_of(chunks);
    return (gb_chunk_head){head.size,
                           chunks->holds_head ? count_lines(head.data, head.size) : SIZE_MAX,
                           chunks->holds_head && !chunks->place.top_bytes,
                           !chunks->may_grow && gb_chunks_are_ending(chunks)};
}

void gb_chunks_rewind(gb_chunks *chunks)
{
    chunks->farthest = GB_MAX(chunks->farthest, chunks->place.bytes);
    chunks->place = (gb_chunk_place){0};
    chunks->rewound_from = GB_MAX(chunks->rewound_from, chunks->end);
    chunks->start = chunks->end = chunks->searched = 0;
    chunks->surveyed = chunks->quote_at = 0;
}

bool gb_chunks_are_behind(const gb_chunks *chunks)
{
    return chunks->place.bytes < chunks->farthest;
}

static gb_status open_copy(const gb_chunks *chunks, gb_view text, gb_input **input, gb_error *err)
{
    gb_source source = *gb_input_source(chunks->input);
    source.version = NULL; /* or a reader might open it again */
    source.end = UINT64_MAX;
    gb_stream *stream = gb_stream_new(sizeof *stream, source.name, NULL);
    stream->data = memcpy(gb_resize(NULL, text.size + GB_INPUT_PADDING, 1), text.data, text.size);
    memset(stream->data + text.size, 0, GB_INPUT_PADDING);
    stream->end = stream->capacity = text.size;
    stream->ended = true;
    return gb_input_over(stream, &source, false, (gb_input_options){0}, input, err);
}

gb_status gb_chunks_open_head(const gb_chunks *chunks, gb_row_source *source, gb_error *err)
{
    const gb_view head = head_of(chunks);
    GB_TRY(open_copy(chunks, head, &source->opened, err));
    source->part.lines_before = chunks->top_lines;
    /* Below a first line of text, a NUL spoils only its own row. */
    gb_view copy;
    GB_TRY(gb_input_peek(source->opened, 0, &copy, err));
    for (size_t at = after_line(copy.data, 0, copy.size); at < copy.size; at++)
        copy.data[at] = copy.data[at] ? copy.data[at] : '?';
    return GB_OK;
}

static gb_status read_head(const gb_chunks *chunks, gb_row_source like, gb_row_reader **reader,
                           gb_error *err)
{
    like.may_be_empty = true;
    like.options.max_bad_rows = UINT64_MAX;
    GB_TRY(gb_chunks_open_head(chunks, &like, err));
    return gb_row_reader_open(&like, reader, err);
}

bool gb_chunks_head_is_empty(const gb_chunks *chunks, gb_row_source like)
{
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *reader = NULL;
    return read_head(chunks, like, &reader, &(gb_error){0}) == GB_OK &&
           gb_row_reader_file(reader)->is_empty;
}

static gb_status survey(gb_chunks *chunks, gb_row_source like, gb_error *err)
{
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *reader = NULL;
    GB_TRY(read_head(chunks, like, &reader, err));
    if (gb_row_reader_file(reader)->is_empty)
        return GB_OK;
    gb_msg_destroy(&chunks->layout);
    chunks->layout = gb_msg_new();
    gb_row_reader_layout(reader, gb_root(chunks->layout));
    chunks->surveyed = head_of(chunks).size;
    return GB_OK;
}

/* To a reader, a NUL means that the whole file is binary. So the chunk ends before its line, and
 * the next chunk drops that. */
static void avoid_nul(gb_chunks *chunks)
{
    const char *text = chunks->view.data;
    const char *nul = memchr(text + chunks->start, 0, chunks->end - chunks->start);
    const size_t end = nul ? last_line_end(chunks->view, chunks->start, (size_t)(nul - text)) : 0;
    chunks->ends_at_nul = nul;
    if (end)
        chunks->searched = chunks->end = end;
    else if (nul)
        drop_line(chunks, chunks->end, "the line has a NUL byte");
}

gb_status gb_chunks_open(gb_chunks *chunks, gb_row_source *source, gb_error *err)
{
    /* Later lines can only improve on a layout, so their faults are left for their readers. */
    if (!chunks->layout)
        GB_TRY(survey(chunks, *source, err));
    else if (head_of(chunks).size >= 2 * chunks->surveyed && survey(chunks, *source, err) != GB_OK)
        chunks->surveyed = head_of(chunks).size;
    if (chunks->layout)
        avoid_nul(chunks);
    if (!chunks->layout || gb_chunks_have_fault(chunks))
        return GB_OK;
    const gb_view text = {chunks->view.data + chunks->start, chunks->end - chunks->start};
    chunks->sought_line = 1;
    chunks->sought_at = chunks->start;
    /* Only a part at the top has lines to leave out. */
    const uint64_t offset = chunks->place.bytes == chunks->place.top_bytes ? 0 : UINT32_MAX;
    source->part = (gb_row_part){offset, text.size, gb_root(chunks->layout), chunks->place.lines,
                                 .own_lines = true};
    return open_copy(chunks, text, &source->opened, err);
}

/* Where the reader's last row starts in the view. */
static size_t find_row(gb_chunks *chunks, const gb_row_reader *reader)
{
    for (; chunks->sought_line < gb_row_reader_file(reader)->line; chunks->sought_line++)
        chunks->sought_at = after_line(chunks->view.data, chunks->sought_at, chunks->end);
    return chunks->sought_at;
}

static gb_record_outcome split(const gb_chunks *chunks, size_t at, size_t size,
                               const char *separator, gb_record *record, char **copy)
{
    *copy = memcpy(gb_alloc(size + GB_INPUT_PADDING, 1), chunks->view.data + at, size);
    return gb_record_split(record, (gb_view){*copy, size}, true, separator);
}

/* Makes the place the top of another text. */
static void begin_text(gb_chunks *chunks)
{
    move_view(chunks);
    chunks->holds_head = true;
    chunks->place.top_bytes = chunks->place.bytes;
    chunks->top_lines = chunks->place.lines;
    gb_msg_destroy(&chunks->layout);
}

/* The label and one more. */
static bool names_columns(const gb_record *record, const gb_columns *columns)
{
    bool has_label = false;
    for (size_t cell = 0; cell < record->count && !has_label; cell++)
        has_label = gb_names_alike(record->cells[cell], columns->items[columns->label].name);
    for (size_t cell = 0; has_label && cell < record->count; cell++)
        for (size_t i = 0; i < columns->count; i++)
            if (i != columns->label && gb_names_alike(record->cells[cell], columns->items[i].name))
                return true;
    return false;
}

bool gb_chunks_take_header(gb_chunks *chunks, const gb_row_reader *reader,
                           const gb_columns *columns)
{
    gb_reader layout = gb_read(gb_root(chunks->layout), &(gb_error){0});
    const char *separator = gb_opt_str(&layout, "separator", NULL);
    if (!separator || gb_columns_are_numbered(columns))
        return false;
    const size_t at = find_row(chunks, reader);
    const size_t size = after_line(chunks->view.data, at, chunks->end) - at;
    GB_AUTO(gb_record_clear) gb_record record = {0};
    GB_AUTO(gb_free) char *copy = NULL;
    if ((at == chunks->start && chunks->place.bytes == chunks->place.top_bytes) ||
        split(chunks, at, size, separator, &record, &copy) != GB_RECORD_WHOLE ||
        !names_columns(&record, columns))
        return false;
    advance(chunks, at);
    begin_text(chunks);
    return true;
}

gb_status gb_chunks_recover(gb_chunks *chunks, const gb_row_reader *reader, gb_error *err)
{
    gb_reader layout = gb_read(gb_root(chunks->layout), err);
    const char *separator = gb_opt_str(&layout, "separator", NULL);
    if (err->code != (separator ? GB_UNSUPPORTED : GB_MALFORMED))
        return err->code;
    const size_t at = find_row(chunks, reader), left = chunks->end - at;
    advance(chunks, at);
    if (!separator) { /* a line that would make a reader give up a file */
        chunks->fault = *err;
        advance(chunks, after_line(chunks->view.data, chunks->start, chunks->start + left));
        return GB_OK;
    }
    GB_AUTO(gb_record_clear) gb_record record = {0};
    GB_AUTO(gb_free) char *rest = NULL;
    if (split(chunks, chunks->start, left, separator, &record, &rest) != GB_RECORD_WHOLE) {
        if (chunks->quote_at != chunks->place.bytes + 1)
            chunks->quote_waited_ms = gb_chunks_are_behind(chunks) ? QUOTE_MS : 0;
        chunks->quote_at = chunks->place.bytes + 1;
        chunks->searched = chunks->end = chunks->start + left;
        if (chunks->ends_at_nul || chunks->quote_waited_ms > 4 * QUOTE_MS)
            drop_line(chunks, chunks->end, gb_record_fault(GB_RECORD_OPEN_QUOTE));
        return GB_OK;
    }
    /* It is the header in another order, and so the top of another text. */
    if (chunks->place.bytes == chunks->place.top_bytes)
        return err->code;
    begin_text(chunks);
    return GB_OK;
}
