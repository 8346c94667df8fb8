#include "trainers/embedding/word_task.h"

#include "common/base/memory.h"
#include "formats/tabular/row_reader.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <wchar.h>
#include <wctype.h>

enum { MOST_TOP_ROWS = 4 };

/* Lasts until the next call. Bytes that are not UTF-8 stay as they are. */
static const char *fold(gb_word_task *task, gb_view word)
{
    /* A letter's capital is at most half as long again. */
    char *out = task->folded = gb_resize(task->folded, 2 * word.size + MB_LEN_MAX, 1);
    const locale_t before = uselocale(task->letters);
    for (size_t at = 0; at < word.size;) {
        wchar_t letter;
        const size_t size =
            task->letters ? mbrtowc(&letter, word.data + at, word.size - at, &(mbstate_t){0}) : 0;
        if (size == 0 || size > word.size) {
            *out++ = word.data[at++];
            continue;
        }
        out += wcrtomb(out, (wchar_t)towupper((wint_t)letter), &(mbstate_t){0});
        at += size;
    }
    uselocale(before);
    *out = '\0';
    return task->folded;
}

uint32_t gb_word_task_find(gb_word_task *task, const char *word)
{
    return gb_vocabulary_find(task->words, fold(task, (gb_view){(char *)word, strlen(word)}));
}

static bool is_section(const gb_view *cells, size_t count)
{
    return gb_view_equals(cells[0], ":") || (count == 1 && gb_view_starts(cells[0], ":"));
}

/* The first cell after the two words that is a number, or the row's length. */
static size_t score_column(const gb_head_row *row)
{
    size_t column = 2;
    while (column < row->record.count && row->kinds[column] != GB_CELL_NUMBER)
        column++;
    return GB_MIN(column, row->record.count);
}

typedef struct {
    size_t top_rows; /* titles and headers */
    size_t score;    /* the column */
} layout;

static gb_status survey(gb_word_task *task, const gb_row_reader *rows, layout *found, gb_error *err)
{
    const gb_row_file *file = gb_row_reader_file(rows);
    size_t first_of_four = SIZE_MAX;
    for (size_t i = 0; i <= MOST_TOP_ROWS && i < file->head_count; i++) {
        const gb_record *row = &file->head[i].record;
        *found = (layout){i, score_column(&file->head[i])};
        task->analogies = is_section(row->cells, row->count);
        if (task->analogies || found->score < row->count) {
            found->top_rows = task->analogies ? GB_MIN(i, first_of_four) : i;
            return GB_OK;
        }
        if (row->count == 4)
            first_of_four = GB_MIN(first_of_four, i);
    }
    task->analogies = true;
    found->top_rows = first_of_four;
    if (first_of_four == SIZE_MAX)
        return gb_fail(err, GB_MALFORMED,
                       "%s lists neither pairs (two words and a score a line) nor analogies (four "
                       "words a line)",
                       gb_row_reader_name(rows));
    return GB_OK;
}

static gb_status add_section(gb_word_task *task, const gb_row *row, gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_strdup("");
    for (const gb_view *cell = row->cells; cell < row->cells + row->count; cell++) {
        GB_AUTO(gb_free) char *start = name;
        name = gb_format("%s %.*s", start, (int)cell->size, cell->data);
    }
    return gb_lexicon_append(&task->sections, name + strspn(name, ": "), 0, err);
}

static gb_status add_question(gb_word_task *task, gb_row_reader *rows, const gb_row *row,
                              gb_question question, gb_error *err)
{
    for (size_t i = 0; i < (task->analogies ? 4 : 2); i++) {
        if (row->cells[i].size == 0)
            return gb_row_fail(rows, i, err, "a word is missing");
        GB_TRY(
            gb_vocabulary_add_one(task->words, fold(task, row->cells[i]), &question.words[i], err));
    }
    if ((task->count & (task->count - 1)) == 0)
        task->items = gb_resize(task->items, 2 * task->count + 1, sizeof question);
    task->items[task->count++] = question;
    return GB_OK;
}

static gb_status read_analogy(gb_word_task *task, gb_row_reader *rows, const gb_row *row,
                              gb_error *err)
{
    if (is_section(row->cells, row->count))
        return add_section(task, row, err);
    if (row->count != 4)
        return gb_row_fail(rows, GB_MIN(row->count, 4), err, "an analogy has 4 words, not %zu",
                           row->count);
    return add_question(task, rows, row, (gb_question){.section = task->sections.count}, err);
}

static gb_status read_pair(gb_word_task *task, gb_row_reader *rows, const gb_row *row,
                           size_t column, gb_error *err)
{
    const gb_row_file *file = gb_row_reader_file(rows);
    gb_question question = {0};
    if (row->count <= column)
        return gb_row_fail(rows, row->count, err,
                           "a pair is two words and a score, separated by %s",
                           file->separator ? file->separator : "the separator");
    const gb_view cell = row->cells[column];
    const gb_cell_kind kind = gb_cell_read(cell, file->notation, &question.score);
    if (kind != GB_CELL_NUMBER || !isfinite(question.score))
        return gb_row_fail(rows, column, err, "the score '%.*s' %s", (int)GB_MIN(cell.size, 60),
                           cell.data,
                           kind == GB_CELL_AMBIGUOUS
                               ? "could have a decimal mark or a thousands separator; see --decimal"
                               : "is not a finite number");
    return add_question(task, rows, row, question, err);
}

static gb_status read_question(gb_word_task *task, gb_row_reader *rows, layout *found, bool *ended,
                               gb_error *err)
{
    gb_row row;
    GB_TRY(gb_row_reader_next(rows, &row, err));
    *ended = row.ended;
    if (row.ended || found->top_rows > 0) {
        found->top_rows -= !row.ended;
        return GB_OK;
    }
    return task->analogies ? read_analogy(task, rows, &row, err)
                           : read_pair(task, rows, &row, found->score, err);
}

gb_status gb_word_task_read(gb_word_task *task, const char *path, gb_read_options format,
                            bool case_sensitive, gb_error *err)
{
    task->words = gb_vocabulary_new();
    if (!case_sensitive && !(task->letters = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0)))
        return gb_fail_errno(err, "ignoring case needs the locale C.UTF-8");
    gb_row_source source = {&path, 1, .options = format, .shape = GB_LIST_ROWS,
                            .may_be_empty = true};
    source.options.header = "no"; /* the first score or section shows where the questions start */
    GB_TRY(gb_input_open_with(path, (gb_input_options){.encoding = format.encoding}, &source.opened,
                              err));
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *rows = NULL;
    layout found = {0};
    GB_TRY(gb_row_reader_open(&source, &rows, err));
    GB_TRY(survey(task, rows, &found, err));
    for (bool ended = false; !ended;) {
        if (read_question(task, rows, &found, &ended, err) != GB_OK)
            GB_TRY(gb_row_skip(rows, err));
    }
    return task->count
               ? GB_OK
               : gb_fail(err, GB_MALFORMED, "%s has no questions", gb_row_reader_name(rows));
}

void gb_word_task_release(gb_word_task *task)
{
    gb_free(&task->items);
    gb_lexicon_release(&task->sections);
    gb_vocabulary_destroy(&task->words);
    gb_free(&task->folded);
    if (task->letters)
        freelocale(task->letters);
}
