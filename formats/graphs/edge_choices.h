/* The flags that say how a table holds its edges. */
#pragma once

#include "protocol/message.h"

/* What the user said. Columns go by name or number. All zeros means: tell by the content. */
typedef struct {
    const char *source, *target;
    const char *weight; /* or "none" */
    const char *ids;    /* "shared" or "apart" */
    bool ignore_case, case_sensitive;
} gb_edge_choices;

gb_status gb_edge_check_ids(const char *text, gb_error *err);

// clang-format off
#define GB_EDGE_FLAGS(choices)                                                                     \
    {"source", "COLUMN", "the column where edges start, by name or number (default: by content)",  \
     .text = &(choices).source},                                                                   \
    {"target", "COLUMN", "the column where they end", .text = &(choices).target},                  \
    {"weight", "COLUMN", "the weights' column, or 'none'", .text = &(choices).weight},             \
    {"ids", "shared|apart", "whether the same id in both columns is one node, or two",             \
     .text = &(choices).ids, .check = gb_edge_check_ids},                                          \
    {"ignore-case", NULL, "Paris and paris are one node, named paris",                             \
     .on = &(choices).ignore_case},                                                                \
    {"case-sensitive", NULL, "they are two, as by default, and that needs no mention",             \
     .on = &(choices).case_sensitive}
// clang-format on

/* As the field "edges" of `map`, for a job's settings. What is read lasts as long as the map. */
void gb_edge_choices_write(const gb_edge_choices *choices, gb_node map);
gb_status gb_edge_choices_read(gb_node map, gb_edge_choices *choices, gb_error *err);
