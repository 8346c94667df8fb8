#include "trainers/show_input.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "protocol/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE_BYTES = 100,
    NAME_BYTES = 40,
    MOST_NAMED = 60,  /* in a wider table, neighbours of one role are shown as a range */
    MOST_ENTRIES = 60 /* for one role */
};

void training_hear(void *run, const char *text)
{
    training_note(run, "%s", text);
}

/* Cut between characters, and safe for a terminal. */
static char *short_name(const gb_columns *columns, size_t column)
{
    const char *name = columns->items[column].name;
    int size = (int)strnlen(name, NAME_BYTES);
    while (size > 0 && (name[size] & 0xC0) == 0x80)
        size--;
    const char *quote = strchr(name, ',') ? "\"" : "";
    char *text = gb_format("%s%.*s%s%s", quote, size, name, name[size] ? "..." : "", quote);
    gb_text_make_printable(text);
    return text;
}

typedef struct {
    const training *run;
    char text[4 * LINE_BYTES];
    size_t entries;
} listing;

static void add_entry(listing *list, char *owned_entry)
{
    size_t size = strlen(list->text);
    if (list->entries > 0 && size + strlen(owned_entry) + 2 > LINE_BYTES) {
        training_note(list->run, "%s,", list->text);
        size = 0;
    }
    snprintf(list->text + size, sizeof list->text - size, "%s%s",
             size == 0           ? "    "
             : list->entries > 0 ? ", "
                                 : " ",
             owned_entry);
    list->entries++;
    free(owned_entry);
}

/* Lists the columns that have the role of `first`, and marks them as shown. */
static void show_role(const training *run, const gb_columns *columns, const char *const *roles,
                      size_t first, bool *shown)
{
    listing list = {run};
    snprintf(list.text, sizeof list.text, "  %s:", roles[first]);
    size_t left_out = 0;
    for (size_t start = first, end = 0; start < columns->count; start = GB_MAX(end, start + 1)) {
        for (end = start; end < columns->count && strcmp(roles[end], roles[first]) == 0; end++)
            shown[end] = true;
        const bool as_range = columns->count > MOST_NAMED && end - start > 3;
        for (size_t i = start; i < end; i = as_range ? end : i + 1) {
            GB_AUTO(gb_free) char *name = short_name(columns, i);
            GB_AUTO(gb_free) char *last = short_name(columns, end - 1);
            if (list.entries == MOST_ENTRIES)
                left_out += as_range ? end - start : 1;
            else if (as_range)
                add_entry(&list, gb_format("%s to %s (%zu columns)", name, last, end - start));
            else
                add_entry(&list, GB_MOVE(name));
        }
    }
    if (left_out > 0)
        add_entry(&list, gb_format("and %zu more", left_out));
    training_note(run, "%s", list.text);
}

static void record(gb_node input, const gb_row_reader *reader, const char *const *roles)
{
    const gb_columns *columns = gb_row_reader_columns(reader);
    GB_AUTO(gb_free) char *name = gb_strdup(gb_row_reader_name(reader));
    gb_text_make_printable(name);
    gb_put_str(input, "file", name);
    gb_put_str(input, "format", gb_row_reader_format(reader)->name);
    gb_put_bool(input, "header", gb_row_reader_has_header(reader));
    const gb_node list = gb_put_list(input, "columns");
    for (size_t i = 0; i < columns->count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "name", columns->items[i].name);
        gb_put_str(item, "role", roles[i]);
    }
}

void training_show_columns(training *run, const gb_row_reader *reader, const char *const *roles)
{
    const gb_columns *columns = gb_row_reader_columns(reader);
    const char *manner = gb_row_reader_manner(reader);
    GB_AUTO(gb_free)
    char *heading = gb_format("Reading %s as %s%s%s%s", gb_row_reader_name(reader),
                              gb_row_reader_format(reader)->title, *manner ? " (" : "", manner,
                              *manner ? ")" : "");
    gb_text_make_printable(heading);
    training_note(run, "%s", heading);
    GB_AUTO(gb_free) bool *shown = gb_alloc(columns->count + 1, sizeof *shown);
    for (size_t i = 0; i < columns->count; i++) {
        if (!shown[i])
            show_role(run, columns, roles, i, shown);
    }
    if (!gb_has(run->result, "input"))
        record(gb_put_map(run->result, "input"), reader, roles);
}

void training_show_rows(training *run, const gb_row_reader *reader)
{
    const gb_columns *columns = gb_row_reader_columns(reader);
    GB_AUTO(gb_free) const char **roles = gb_alloc(columns->count + 1, sizeof *roles);
    for (size_t i = 0; i < columns->count; i++)
        roles[i] = gb_column_describe(&columns->items[i]);
    training_show_columns(run, reader, roles);
}
