/* One or two CSV files that are read as one table. */
#include "formats/tabular/row_cells.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    gb_bytes second = {data, size};
    GB_AUTO(gb_free) char *one = fuzz_file("one", fuzz_split(&second, FUZZ_NEXT_PART));
    GB_AUTO(gb_free) char *two = fuzz_file("two", second);
    const gb_row_source source = {(const char *[]){one, two}, second.data ? 2 : 1};
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *csv = NULL;
    gb_error err;
    if (gb_row_reader_open(&source, &csv, &err) != GB_OK)
        return 0;
    for (gb_row row; gb_row_reader_next(csv, &row, &err) == GB_OK && !row.ended;) {
        for (size_t column = 0; column < row.count; column++) {
            double value;
            gb_row_number(csv, column, &value, &err);
            const gb_view category = gb_row_category(csv, column);
            fuzz_touch(category.data, category.size);
        }
    }
    return 0;
}
