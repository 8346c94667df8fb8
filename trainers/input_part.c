#include "trainers/input_part.h"

#include "protocol/reader.h"

static void keep_note(void *context, const char *text)
{
    enum { MOST_NOTES = 16 };
    const input_part *part = context;
    gb_error printable;
    gb_error_set(&printable, GB_OK, "%s", text);
    const gb_node notes = gb_field(gb_field(part->result, "input"), "notes");
    if (gb_length(notes) < MOST_NOTES)
        gb_put_str(notes, NULL, printable.text);
}

static gb_status find_span(const stage_task *given, gb_node input, input_span *span, gb_error *err)
{
    gb_reader in = gb_read(input, err);
    const gb_array spans = gb_need_array(&in, "spans", GB_UINT64);
    const uint64_t files = gb_length(gb_need_list(&in, "sources"));
    GB_TRY(in.status);
    *span = given->number < spans.count / INPUT_SPAN_NUMBERS
                ? ((const input_span *)spans.data)[given->number]
                : (input_span){0};
    if (span->count < 1 || span->count > (span->end ? 1 : INPUT_SPAN_FILES) ||
        span->first >= files || span->count > files - span->first || span->start > span->end)
        return gb_fail(err, GB_MALFORMED, "the job's input has no such part");
    return GB_OK;
}

gb_status input_part_open(const stage_task *given, input_part *part, gb_error *err)
{
    const gb_node input = gb_field(given->settings, "input");
    const gb_node sources = gb_field(input, "sources");
    input_span span;
    GB_TRY(find_span(given, input, &span, err));
    part->result = given->result;
    gb_put_list(gb_put_map(part->result, "input"), "notes");
    part->held = gb_alloc(span.count, sizeof *part->held);
    gb_source *items = gb_alloc(span.count, sizeof *items);
    part->rows = (gb_row_source){.sources = {items, span.count},
                                 .watcher = given->watcher,
                                 .may_be_empty = true,
                                 .trains = gb_field_is_true(input, "trains"),
                                 .skipped = &part->skipped,
                                 .note = keep_note,
                                 .context = part};
    GB_TRY(gb_read_options_read(input, &part->rows.options, err));
    const gb_sources *own = given->access.own;
    for (size_t i = 0; i < span.count; i++) {
        if (!own)
            GB_TRY(input_source_open(given, gb_item(sources, span.first + i), &part->held[i], err));
        items[i] = own ? own->items[span.first + i] : part->held[i].source;
    }
    items->has_others = span.count < gb_length(sources);
    items->start = span.start;
    items->end = span.end;
    items->cuts_at_spaces = gb_field_is_true(input, "cuts_at_spaces");
    if (span.end)
        part->rows.part =
            (gb_row_part){span.start, span.end - span.start,
                          gb_field(gb_item(sources, span.first), "layout"), .own_lines = true};
    return GB_OK;
}

uint64_t input_part_count(const stage_task *given)
{
    gb_reader in = gb_read(gb_field(given->settings, "input"), &(gb_error){0});
    return gb_need_array(&in, "spans", GB_UINT64).count / INPUT_SPAN_NUMBERS;
}

void input_part_close(input_part *part)
{
    if (part->result.value)
        gb_put_u64(gb_field(part->result, "input"), "skipped", part->skipped);
    for (size_t i = 0; i < part->rows.sources.count; i++)
        held_source_release(&part->held[i]);
    gb_free(&part->held);
    gb_free(&part->rows.sources.items);
    *part = (input_part){0};
}
