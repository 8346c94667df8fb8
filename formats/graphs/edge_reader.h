/* Streams the edges of files in any format of tables. docs/reference/graphs.md has the rules. */
#pragma once

#include "formats/graphs/edge_columns.h"
#include "formats/graphs/node_names.h"

typedef struct {
    uint32_t source, target; /* ids in gb_node_names */
    double weight;           /* from 0 up */
} gb_edge;

typedef struct gb_edge_reader gb_edge_reader;

/* `source` needs no shape or columns, and may name a part. It fails if the files have no edge,
 * unless it is a part or `may_be_empty`. `nodes` is borrowed, and may be shared by readers in turn.
 */
gb_status gb_edge_reader_open(gb_row_source source, const gb_edge_choices *choices,
                              gb_node_names *nodes, gb_edge_reader **reader, gb_error *err);
void gb_edge_reader_destroy(gb_edge_reader **readerp);

/* Gives some edges, which last until the next call, and none at the end. It skips bad rows as far
 * as --max-bad-rows allows. */
gb_status gb_edge_reader_next(gb_edge_reader *reader, const gb_edge **edges, size_t *count,
                              gb_error *err);

/* Of the file at hand. There is a role, such as "source", for each column of the rows. */
const gb_row_reader *gb_edge_reader_rows(const gb_edge_reader *reader);
const char *const *gb_edge_reader_roles(const gb_edge_reader *reader);

/* For an id that parts have found in both columns between them: the note or the error that this
 * reader would give for it. */
gb_status gb_edge_reader_doubt_shared(gb_edge_reader *reader, const char *id, gb_error *err);

/* As gb_row_reader_layout. */
bool gb_edge_reader_layout(const gb_edge_reader *reader, gb_node map);
