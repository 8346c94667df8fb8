/* Numbers the nodes of a graph, by the names that they have in a model. */
#pragma once

#include "formats/text/vocabulary.h"

/* Start with zeros. */
typedef struct {
    gb_vocabulary *names; /* normalized, and white space has become '_' */
    uint64_t *spellings;  /* by id: a hash of the name with its white space if it had any, or 0 */
    uint8_t *ends;        /* by id: bit 0 if it was a source, and bit 1 if a target */
    size_t capacity;
} gb_node_names;

/* Makes room for so many more. */
gb_status gb_node_names_reserve(gb_node_names *nodes, size_t count, gb_error *err);
void gb_node_names_release(gb_node_names *nodes);

/* If some names differ only in letter case, a sentence that says so, which the caller frees.
 * Otherwise NULL. */
char *gb_node_names_case_doubt(const gb_vocabulary *names);
