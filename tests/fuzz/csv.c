/* One or two CSV files that are read as one table, and the first of them again in parts. */
#include "formats/tabular/row_cells.h"
#include "tests/fuzz/fuzz.h"

static void read_rows(gb_row_reader *csv)
{
    gb_error err;
    for (gb_row row = {0}; !row.ended;) {
        if (gb_row_reader_next(csv, &row, &err) != GB_OK) {
            row = (gb_row){gb_row_skip(csv, &err) != GB_OK};
            continue;
        }
        for (size_t column = 0; !row.ended && column < row.count; column++) {
            double value;
            gb_row_number(csv, column, &value, &err);
            const gb_view category = gb_row_category(csv, column);
            fuzz_touch(category.data, category.size);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    gb_bytes second = {data, size};
    GB_AUTO(gb_free) char *one = fuzz_file("one", fuzz_split(&second, FUZZ_NEXT_PART));
    GB_AUTO(gb_free) char *two = fuzz_file("two", second);
    /* The size chooses the flags, so that a seed is just a file. */
    gb_row_source source = {
        (const char *[]){one, two}, second.data ? 2 : 1,
        .options = {.missing = {(const char *[]){"-1"}, size % 3 == 0}, .max_bad_rows = 8}};
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *csv = NULL;
    GB_AUTO_MSG *layout = gb_msg_new();
    gb_error err;
    if (gb_row_reader_open(&source, &csv, &err) != GB_OK)
        return 0;
    const bool splits = gb_row_reader_layout(csv, gb_root(layout));
    read_rows(csv);
    source.path_count = 1;
    source.columns = gb_row_reader_columns(csv);
    for (size_t i = 0, step = size / 2 + 1; splits && source.columns->count > 0 && i < 2; i++) {
        GB_AUTO(gb_row_reader_destroy) gb_row_reader *part = NULL;
        source.part = (gb_row_part){i * step, step, gb_root(layout)};
        if (gb_row_reader_open(&source, &part, &err) == GB_OK)
            read_rows(part);
    }
    return 0;
}
