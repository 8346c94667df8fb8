#include "trainers/input_notes.h"

#include "common/system/process.h"
#include "formats/text/inputs.h"
#include "trainers/show_input.h"

#include <inttypes.h>
#include <stdlib.h>

enum { MOST_NOTES = 50, SHOWN_BAD_ROWS = 5 };

void input_notes_release(input_notes *notes)
{
    gb_list_clear(&notes->said, free);
}

/* Several parts may raise the same doubt, each with an example of its own. */
static bool differs_only_in_example(const char *a, const char *b)
{
    static const char mark[] = " such as '";
    const char *example = strstr(a, mark);
    const size_t start = example ? (size_t)(example - a) + strlen(mark) : 0;
    if (!example || strncmp(a, b, start) != 0)
        return false;
    const char *rest = strstr(a + start, "' "), *other = strstr(b + start, "' ");
    return rest && other && strcmp(rest, other) == 0;
}

void input_notes_say(void *context, const char *text)
{
    input_notes *notes = context;
    for (size_t i = 0; i < notes->said.count; i++)
        if (strcmp(notes->said.items[i], text) == 0 ||
            differs_only_in_example(notes->said.items[i], text))
            return;
    if (notes->said.count == MOST_NOTES)
        return;
    gb_list_append(&notes->said, gb_strdup(text));
    training_hear(notes->run, text);
}

static bool is_wanted(void *unused)
{
    (void)unused;
    return !gb_stop_signal();
}

/* LF, CRLF and a lone CR each end a line. */
static gb_status count_lines(gb_source range, uint64_t *lines, gb_error *err)
{
    GB_AUTO(gb_inputs_destroy)
    gb_inputs *inputs = gb_inputs_of((gb_sources){&range, 1}, (gb_input_options){{is_wanted}});
    GB_AUTO(gb_input_destroy) gb_input *input = NULL;
    GB_TRY(gb_inputs_next(inputs, &input, err));
    for (char last = 0; input;) {
        gb_view view;
        GB_TRY(gb_input_peek(input, 1, &view, err));
        if (view.size == 0)
            break;
        uint64_t ends = view.data[0] == '\r' || (view.data[0] == '\n' && last != '\r');
        for (size_t i = 1; i < view.size; i++)
            ends += (view.data[i] == '\r') | ((view.data[i] == '\n') & (view.data[i - 1] != '\r'));
        *lines += ends;
        last = view.data[view.size - 1];
        gb_input_skip(input, view.size);
    }
    return GB_OK;
}

static gb_status count_lines_before(input_notes *notes, const gb_source *source, uint64_t offset,
                                    gb_error *err)
{
    if (notes->counted != source || notes->counted_bytes > offset)
        notes->counted_bytes = notes->counted_lines = 0;
    gb_source range = *source;
    range.start = notes->counted_bytes;
    range.end = offset;
    notes->counted = NULL;
    if (range.start < range.end)
        GB_TRY(count_lines(range, &notes->counted_lines, err));
    notes->counted = source;
    notes->counted_bytes = offset;
    return GB_OK;
}

void input_notes_place(input_notes *notes, const gb_source *source, input_span span,
                       gb_error *fault)
{
    gb_error mark, trouble;
    gb_error_set(&mark, GB_OK, "%s, line ", source->name);
    const gb_error old = *fault;
    const char *found = span.start ? strstr(old.text, mark.text) : NULL;
    if (!found)
        return;
    const int kept = (int)(found - old.text + (ptrdiff_t)strlen(mark.text));
    char *rest = NULL;
    const uint64_t line = strtoull(old.text + kept, &rest, 10);
    if (count_lines_before(notes, source, span.start, &trouble) == GB_OK)
        gb_error_set(fault, old.code, "%.*s%" PRIu64 "%s", kept, old.text,
                     notes->counted_lines + line, rest);
    else
        gb_error_set(fault, old.code, "%.*s%" PRIu64 " after byte %" PRIu64 "%s", kept, old.text,
                     line, span.start, rest);
}

gb_status input_notes_add(input_notes *notes, const gb_source *source, input_span span,
                          gb_node result, uint64_t max_bad_rows, gb_error *err)
{
    static const char skipping[] = "skipped ";
    gb_reader in = gb_read(gb_field(result, "input"), err);
    const uint64_t skipped = gb_need_u64(&in, "skipped", 0, INT64_MAX);
    const gb_node texts = gb_need_list(&in, "notes");
    GB_TRY(in.status);
    gb_error bad_row = {0};
    uint64_t seen = notes->skipped;
    for (size_t i = 0; i < gb_length(texts); i++) {
        const char *text;
        GB_TRY(gb_node_str(gb_item(texts, i), &text, err));
        const bool is_row = strncmp(text, skipping, strlen(skipping)) == 0;
        gb_error note;
        gb_error_set(&note, GB_MALFORMED, "%s", text);
        const bool is_too_many = is_row && seen++ == max_bad_rows;
        if (is_row && !is_too_many &&
            (seen > max_bad_rows || notes->shown_rows++ >= SHOWN_BAD_ROWS))
            continue;
        input_notes_place(notes, source, span, &note);
        if (is_too_many)
            gb_error_set(&bad_row, GB_MALFORMED, ": %s", note.text + strlen(skipping));
        else
            input_notes_say(notes, note.text);
    }
    notes->skipped += skipped;
    if (notes->skipped > max_bad_rows)
        return gb_fail(err, GB_MALFORMED, "more bad rows than --max-bad-rows %" PRIu64 "%s%s",
                       max_bad_rows, *bad_row.text ? bad_row.text : ", by the time of ",
                       *bad_row.text ? "" : source->name);
    return GB_OK;
}

void input_notes_conclude(input_notes *notes)
{
    GB_AUTO(gb_free)
    char *text = gb_format("skipped %" PRIu64 " bad row%s in all", notes->skipped,
                           notes->skipped == 1 ? "" : "s");
    if (notes->skipped)
        training_hear(notes->run, text);
}
