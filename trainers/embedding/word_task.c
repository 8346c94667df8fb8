#include "trainers/embedding/word_task.h"

#include "common/base/memory.h"
#include "formats/tabular/list_rows.h"

#include <limits.h>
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

static bool is_section(const gb_record *row)
{
    return gb_view_equals(row->cells[0], ":") ||
           (row->count == 1 && gb_view_starts(row->cells[0], ":"));
}

/* The first cell after the two words that is a number, or the row's length. */
static size_t score_column(const gb_list_rows *rows)
{
    size_t column = 2;
    while (column < rows->row.count && gb_list_rows_kind(rows, column) != GB_CELL_NUMBER)
        column++;
    return GB_MIN(column, rows->row.count);
}

typedef struct {
    size_t top_rows; /* titles and headers */
    size_t score;    /* the column */
} layout;

static gb_status survey(gb_word_task *task, const gb_list_rows *rows, layout *found, gb_error *err)
{
    GB_AUTO(gb_list_rows_close) gb_list_rows head = gb_list_rows_preview(rows);
    size_t first_of_four = SIZE_MAX;
    for (size_t row = 0; row <= MOST_TOP_ROWS && gb_list_rows_glance(&head); row++) {
        *found = (layout){row, score_column(&head)};
        task->analogies = is_section(&head.row);
        if (task->analogies || found->score < head.row.count) {
            found->top_rows = task->analogies ? GB_MIN(row, first_of_four) : row;
            return GB_OK;
        }
        if (head.row.count == 4)
            first_of_four = GB_MIN(first_of_four, row);
    }
    task->analogies = true;
    found->top_rows = first_of_four;
    if (first_of_four == SIZE_MAX)
        return gb_fail(err, GB_MALFORMED,
                       "%s lists neither pairs (two words and a score a line) nor analogies (four "
                       "words a line)",
                       gb_input_name(rows->input));
    return GB_OK;
}

static gb_status add_section(gb_word_task *task, const gb_record *row, gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_strdup("");
    for (const gb_view *cell = row->cells; cell < row->cells + row->count; cell++) {
        GB_AUTO(gb_free) char *start = name;
        name = gb_format("%s %.*s", start, (int)cell->size, cell->data);
    }
    return gb_lexicon_append(&task->sections, name + strspn(name, ": "), 0, err);
}

static gb_status add_question(gb_word_task *task, const gb_list_rows *rows, gb_question question,
                              gb_error *err)
{
    for (size_t i = 0; i < (task->analogies ? 4 : 2); i++) {
        if (rows->row.cells[i].size == 0)
            return gb_list_rows_fail(rows, i, err, "a word is missing");
        GB_TRY(gb_vocabulary_add_one(task->words, fold(task, rows->row.cells[i]),
                                     &question.words[i], err));
    }
    if ((task->count & (task->count - 1)) == 0)
        task->items = gb_resize(task->items, 2 * task->count + 1, sizeof question);
    task->items[task->count++] = question;
    return GB_OK;
}

static gb_status read_analogy(gb_word_task *task, const gb_list_rows *rows, gb_error *err)
{
    if (is_section(&rows->row))
        return add_section(task, &rows->row, err);
    if (rows->row.count != 4)
        return gb_list_rows_fail(rows, GB_MIN(rows->row.count, 4), err,
                                 "an analogy has 4 words, not %zu", rows->row.count);
    return add_question(task, rows, (gb_question){.section = task->sections.count}, err);
}

static gb_status read_pair(gb_word_task *task, const gb_list_rows *rows, size_t column,
                           gb_notation notation, gb_error *err)
{
    gb_question question = {0};
    if (rows->row.count <= column)
        return gb_list_rows_fail(rows, rows->row.count, err,
                                 "a pair is two words and a score, separated by %s",
                                 gb_list_rows_separators(rows));
    GB_TRY(gb_list_rows_number(rows, column, notation, "score", &question.score, err));
    return add_question(task, rows, question, err);
}

gb_status gb_word_task_read(gb_word_task *task, const char *path, gb_read_options format,
                            bool case_sensitive, gb_error *err)
{
    task->words = gb_vocabulary_new();
    if (!case_sensitive && !(task->letters = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0)))
        return gb_fail_errno(err, "ignoring case needs the locale C.UTF-8");
    GB_AUTO(gb_list_rows_close) gb_list_rows rows = {0};
    layout found = {0};
    GB_TRY(gb_list_rows_open(&rows, path, format.separator ? *gb_read_separator(&format) : 0,
                             (gb_input_watcher){0}, err));
    GB_TRY(survey(task, &rows, &found, err));
    const gb_notation notation =
        gb_list_rows_notation(&rows, found.score, gb_read_decimal(&format));
    for (size_t row = 0;; row++) {
        GB_TRY(gb_list_rows_next(&rows, err));
        if (rows.row.count == 0)
            return task->count
                       ? GB_OK
                       : gb_fail(err, GB_MALFORMED, "%s has no questions", gb_input_name_of(path));
        if (row >= found.top_rows)
            GB_TRY(task->analogies ? read_analogy(task, &rows, err)
                                   : read_pair(task, &rows, found.score, notation, err));
    }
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
