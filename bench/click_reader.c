/* Parses LIBSVM, CSV or TSV files into labels, keys and values, as training does, and only counts
 * them. For clicks.py. */

#include "learn/click/log.h"

#include <inttypes.h>

static gb_status count(const gb_csv_source *source, gb_error *err)
{
    GB_AUTO(gb_click_schema_clear) gb_click_schema schema = {0};
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    GB_TRY(gb_click_log_open(*source, &(gb_column_choices){0}, &schema, &log, err));
    uint64_t rows = 0, features = 0;
    for (gb_example example;; rows++, features += example.count) {
        GB_TRY(gb_click_log_next(log, &example, err));
        if (!example.keys)
            break;
    }
    printf("%" PRIu64 " rows, %" PRIu64 " features\n", rows, features);
    return GB_OK;
}

int main(int argc, char **argv)
{
    const gb_csv_source source = {(const char *const *)argv + 1, (size_t)argc - 1,
                                  .needs_label = true};
    gb_error err = {.text = "usage: click_reader FILE..."};
    if (argc > 1 && count(&source, &err) == GB_OK)
        return GB_EXIT_DONE;
    fprintf(stderr, "%s\n", err.text);
    return GB_EXIT_FAILED;
}
