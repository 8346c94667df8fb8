/* Prints the edges of files as the trainer reads them, and its notes, for test_edge_lists.py. */
#include "formats/graphs/edge_reader.h"
#include "formats/tabular/flags.h"

#include <stdio.h>

static void print_note(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "note: %s\n", text);
}

static gb_status print_edges(gb_row_source source, const gb_edge_choices *choices,
                             gb_node_names *nodes, gb_error *err)
{
    GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *reader = NULL;
    GB_TRY(gb_edge_reader_open(source, choices, nodes, &reader, err));
    for (size_t count = 1; count > 0;) {
        const gb_edge *edges = NULL;
        GB_TRY(gb_edge_reader_next(reader, &edges, &count, err));
        for (size_t i = 0; i < count; i++)
            printf("%s %s %g\n", gb_vocabulary_word(nodes->names, edges[i].source),
                   gb_vocabulary_word(nodes->names, edges[i].target), edges[i].weight);
    }
    return GB_OK;
}

static gb_status print_parts(gb_row_source source, const gb_edge_choices *choices, uint64_t size,
                             gb_node_names *nodes, gb_error *err)
{
    GB_AUTO(gb_sources_release) gb_sources files = {0};
    GB_TRY(gb_sources_find(source.paths, source.path_count, source.watcher, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        GB_AUTO(gb_edge_reader_destroy) gb_edge_reader *whole = NULL;
        GB_AUTO_MSG *layout = gb_msg_new();
        source.sources = (gb_sources){&files.items[i], 1};
        source.part = (gb_row_part){0};
        GB_TRY(gb_edge_reader_open(source, choices, nodes, &whole, err));
        if (!gb_edge_reader_layout(whole, gb_root(layout)))
            return gb_fail(err, GB_UNSUPPORTED, "it can't be read in parts");
        for (uint64_t offset = 0; offset < files.items[i].size; offset += size) {
            source.part = (gb_row_part){offset, size, gb_root(layout)};
            GB_TRY(print_edges(source, choices, nodes, err));
        }
    }
    return GB_OK;
}

int main(int argc, char **argv)
{
    gb_row_source source = {.note = print_note};
    gb_edge_choices choices = {0};
    uint64_t part_size = 0;
    gb_option options[] = {GB_READ_FLAGS(source.options),
                           GB_EDGE_FLAGS(choices),
                           {"parts", "BYTES", "read parts of this size", .integer = &part_size},
                           {0}};
    const gb_command command = {"read_edges",         "FILE...",
                                "Prints edges.",      .options = {options},
                                .least_arguments = 1, .most_arguments = SIZE_MAX};
    const gb_strings paths = gb_options_parse(&command, argc, argv);
    source.paths = paths.items;
    source.path_count = paths.count;
    GB_AUTO(gb_node_names_release) gb_node_names nodes = {0};
    gb_error err;
    if ((part_size ? print_parts(source, &choices, part_size, &nodes, &err)
                   : print_edges(source, &choices, &nodes, &err)) == GB_OK)
        return GB_EXIT_DONE;
    fprintf(stderr, "%s\n", err.text);
    return GB_EXIT_FAILED;
}
