#include "formats/tabular/head.h"

#include <math.h>
#include <stdlib.h>
#include <xxhash.h>

enum {
    WINDOW_BYTES = 1 << 20,
    LARGEST_WINDOW_BYTES = 16 << 20,
    LEAST_WINDOW_LINES = 16,
    TABLE_ROWS = 200,
    LIST_ROWS = 1000,
};

gb_status gb_window_peek(gb_input *input, gb_window *window, gb_error *err)
{
    for (size_t size = WINDOW_BYTES;; size *= 2) {
        GB_TRY(gb_input_sample(input, 0, 2 * size, &window->text, err));
        const gb_view text = window->text;
        window->whole_file = text.size < 2 * size && gb_input_has_ended(input);
        window->limit = GB_MIN(size, text.size); /* the same, however a pipe hands it over */
        size_t lines = 0;
        for (size_t i = 0; i < window->limit && lines < LEAST_WINDOW_LINES; i++)
            lines += text.data[i] == '\n' || text.data[i] == '\r';
        if (lines == LEAST_WINDOW_LINES || window->limit == text.size ||
            size == LARGEST_WINDOW_BYTES)
            return GB_OK;
    }
}

bool gb_window_next(const gb_window *window, const gb_dialect *dialect, gb_text_place *at,
                    gb_record *record, gb_view *text)
{
    while (at->bytes < window->limit) {
        *text = (gb_view){window->text.data + at->bytes, window->text.size - at->bytes};
        if (gb_dialect_split(dialect, record, *text, window->whole_file) != GB_RECORD_WHOLE)
            return false;
        text->size = record->bytes;
        *at = (gb_text_place){at->bytes + record->bytes, at->lines + record->lines};
        if (gb_record_filled(record) > 0 && !gb_is_trimming(record, *text))
            return true;
    }
    return false;
}

static gb_head_row keep(gb_record *record, gb_view text, gb_text_place end)
{
    const size_t count = record->count;
    gb_head_row row = {{gb_alloc(count, sizeof(gb_view)), count, record->bytes, record->lines,
                        record->ascii, .unescaped = GB_MOVE(record->unescaped)},
                       gb_view_without_mark(text),
                       {end.bytes - record->bytes, end.lines - record->lines},
                       end,
                       gb_alloc(count, 1)};
    record->unescaped_capacity = 0;
    for (size_t i = 0; i < count; i++) {
        row.record.cells[i] = record->cells[i];
        row.kinds[i] = (unsigned char)gb_cell_kind_of(record->cells[i]);
        row.numbers += row.kinds[i] == GB_CELL_NUMBER;
        row.texts += row.kinds[i] == GB_CELL_TEXT;
    }
    for (size_t i = 0; i < count && row.numbers == 0; i++)
        row.words += XXH3_64bits(record->cells[i].data, record->cells[i].size);
    return row;
}

static void find_width(gb_head *head)
{
    size_t best = 0;
    for (size_t i = 0; i < head->count; i++) {
        const size_t width = head->rows[i].record.count;
        if (width == 1 || width == head->width)
            continue;
        size_t rows = 0;
        for (const gb_head_row *row = head->rows; row < head->rows + head->count; row++)
            rows += row->record.count == width && !gb_view_starts(row->text, "# ");
        /* Titles and notes are narrow, and a row with a fault is alone. */
        const size_t weight = rows * (rows > 1 ? width : 1);
        if (weight > best) {
            best = weight;
            head->width = width;
            head->rows_of_width = rows;
        }
    }
}

gb_head gb_head_take(const gb_window *window, const gb_dialect *dialect)
{
    const size_t most = dialect->is_list ? LIST_ROWS : TABLE_ROWS;
    gb_head head = {gb_alloc(1, sizeof *head.rows), .width = 1};
    GB_AUTO(gb_record_clear) gb_record record = {0};
    gb_text_place at = {0};
    size_t rows = 0;
    for (gb_view text; rows < most && gb_window_next(window, dialect, &at, &record, &text);) {
        if ((head.count & (head.count - 1)) == 0)
            head.rows = gb_resize(head.rows, 2 * head.count + 1, sizeof *head.rows);
        head.rows[head.count++] = keep(&record, text, at);
        rows += !gb_view_starts(text, "# ") || head.count > 4 * most;
    }
    find_width(&head);
    return head;
}

void gb_head_release(gb_head *head)
{
    for (size_t i = 0; i < head->count; i++) {
        gb_record_clear(&head->rows[i].record);
        free(head->rows[i].kinds);
    }
    free(head->rows);
    *head = (gb_head){0};
}

gb_view gb_head_cell(const gb_head_row *row, size_t column)
{
    static char nothing[GB_INPUT_PADDING];
    return column < row->record.count ? row->record.cells[column] : (gb_view){nothing, 0};
}

gb_cell_kind gb_head_kind(const gb_head_row *row, size_t column)
{
    return column < row->record.count ? row->kinds[column] : GB_CELL_MISSING;
}

double gb_head_number(const gb_head_row *row, size_t column)
{
    double value = NAN;
    if (gb_head_kind(row, column) == GB_CELL_NUMBER)
        gb_cell_read(row->record.cells[column], (gb_notation){.plain_points = true}, &value);
    return value;
}

bool gb_head_rows_equal(const gb_head_row *a, const gb_head_row *b)
{
    size_t i = 0;
    while (i < a->record.count && gb_views_equal(a->record.cells[i], gb_head_cell(b, i)))
        i++;
    return i == a->record.count && i == b->record.count;
}
