#include "formats/graphs/edge_reader.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_begin();
    GB_AUTO(gb_free) char *path = fuzz_file("edges", (gb_bytes){data, size});
    GB_AUTO(gb_node_names_release) gb_node_names nodes = {0};
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *reader = NULL;
    /* The size chooses the flags, so that a seed is just a file. */
    const gb_edge_choices choices = {.ids = size & 1 ? "apart" : NULL, .ignore_case = size & 2};
    const gb_row_source source = {
        (const char *[]){path}, 1,
        .options = {.missing = {(const char *[]){"0"}, size % 5 == 0}, .max_bad_rows = 8}};
    gb_error err;
    if (gb_edge_reader_open(source, &choices, &nodes, &reader, &err) != GB_OK)
        return 0;
    const gb_edge *edges = NULL;
    for (size_t count = 0;
         gb_edge_reader_next(reader, &edges, &count, &err) == GB_OK && count > 0;) {
        for (size_t i = 0; i < count; i++) {
            /* A name that is empty or has a space would spoil a vector file. */
            const char *name = gb_vocabulary_word(nodes.names, edges[i].source);
            if (!*name || strpbrk(name, " \t\r\n") || !(edges[i].weight >= 0))
                abort();
        }
    }
    free(gb_node_names_case_doubt(nodes.names));
    return 0;
}
