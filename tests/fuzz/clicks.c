/* A LIBSVM file or a raw click log, which the reader tells apart. */
#include "tests/fuzz/fuzz.h"
#include "trainers/click/log.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    GB_AUTO(gb_free) char *path = fuzz_file("log", (gb_bytes){data, size});
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    gb_error err;
    if (gb_click_log_open((gb_row_source){(const char *[]){path}, 1}, &(gb_column_choices){0},
                          &schema, &log, &err) != GB_OK)
        return 0;
    for (gb_example row; gb_click_log_next(log, &row, &err) == GB_OK && row.keys;) {
        fuzz_touch(row.keys, row.count * sizeof *row.keys);
        fuzz_touch(row.values, row.valued * sizeof *row.values);
    }
    return 0;
}
