/* What the usual names of an edge list's columns say. */
#pragma once

#include "formats/text/input.h"

typedef enum { GB_SOURCE_NAME, GB_TARGET_NAME, GB_WEIGHT_NAME, GB_OTHER_NAME } gb_edge_name_kind;

/* Lower is more usual, and SIZE_MAX is not at all. */
size_t gb_edge_name_rank(gb_view name, gb_edge_name_kind kind);

/* Such as h,r,t or x,relation,y. */
bool gb_edge_names_are_triple(const gb_view *three);
/* Such as sent_at or start_time, which may yet be meant as a weight. */
bool gb_edge_name_is_time(gb_view name);

/* Whether the cells name a source and a target, or a triple. */
bool gb_edge_names_are_usual(const gb_view *cells, size_t count);

typedef enum { GB_ONE_KIND, GB_KINDS_UNKNOWN, GB_TWO_KINDS } gb_node_kinds;

/* One for user_id and friend_id, and two for user_id and movie_id. */
gb_node_kinds gb_node_kinds_of(gb_view source, gb_view target);
