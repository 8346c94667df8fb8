/* A click log in any text format. A first part names the format, so that mutations stay with its
 * parser; without one, the reader tells it by the content. */
#include "tests/fuzz/fuzz.h"
#include "trainers/click/log.h"

static void read_log(gb_row_source source, gb_click_schema *schema)
{
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    gb_error err;
    if (gb_click_log_open(source, &(gb_column_choices){0}, schema, &log, &err) != GB_OK)
        return;
    for (gb_example row; gb_click_log_next(log, &row, &err) == GB_OK && row.keys;) {
        fuzz_touch(row.keys, row.count * sizeof *row.keys);
        fuzz_touch(row.values, row.valued * sizeof *row.values);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    gb_bytes rest = {data, size};
    const gb_bytes first = fuzz_split(&rest, FUZZ_NEXT_PART);
    GB_AUTO(gb_free) char *path = fuzz_file("log", rest.data ? rest : first);
    GB_AUTO(gb_free)
    char *format = rest.data ? gb_format("%.*s", (int)first.size, (const char *)first.data) : NULL;
    gb_row_source source = {(const char *[]){path}, 1, .needs_label = true,
                            .options = {format, .max_bad_rows = 3}};
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    read_log(source, &schema);
    source.needs_label = false; /* as `predict` does */
    if (schema.classes)
        read_log(source, &schema);
    return 0;
}
