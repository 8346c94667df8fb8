/* Prints a sparse file as a trainer sees it: the format's name, and then a line for each row with
 * its label, its weight and its KEY:VALUE pairs. */

#include "formats/tabular/flags.h"

#include <inttypes.h>
#include <stdio.h>

static gb_status print_rows(const gb_row_source *source, gb_error *err)
{
    GB_AUTO(gb_row_reader_destroy) gb_row_reader *reader = NULL;
    GB_TRY(gb_row_reader_open(source, &reader, err));
    puts(gb_row_reader_format(reader)->name);
    for (gb_row row; gb_row_reader_format(reader)->sparse;) {
        if (gb_row_reader_next(reader, &row, err) != GB_OK) {
            GB_TRY(gb_row_skip(reader, err));
            continue;
        }
        if (row.ended)
            break;
        printf("%g %g", row.label, row.weight);
        for (size_t i = 0; i < row.example.count; i++)
            printf(" %" PRIu64 ":%.17g", row.example.keys[i],
                   i < row.example.valued ? row.example.values[i] : 1);
        putchar('\n');
    }
    return GB_OK;
}

int main(int argc, char **argv)
{
    gb_read_options reading = {0};
    gb_option options[] = {GB_READ_FLAGS(reading), {0}};
    const gb_command command = {"read_examples",      "FILE",
                                "Prints the rows.",   .options = {options},
                                .least_arguments = 1, .most_arguments = 1};
    const gb_strings paths = gb_options_parse(&command, argc, argv);
    gb_error err;
    if (print_rows(&(gb_row_source){paths.items, 1, .options = reading}, &err) == GB_OK)
        return GB_EXIT_DONE;
    fprintf(stderr, "%s\n", err.text);
    return GB_EXIT_FAILED;
}
