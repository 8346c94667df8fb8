/* A cursor: the point in a table's history that a follower has reached. */
#pragma once

#include "protocol/layout.h"

/* How long shards go on tracking a table after a follower has asked. */
#define GB_DEFAULT_KEEP_SECONDS (3 * 86400)
#define GB_MAX_KEEP_SECONDS (90 * 86400)

/* What one part of the table was read at. engine/table/history.h explains eras and versions. */
typedef struct {
    uint64_t era;
    uint64_t version; /* the follower has every change before it */
    uint64_t seen;    /* and none from this one on */
} gb_cursor_part;

enum { GB_CURSOR_PART_WORDS = sizeof(gb_cursor_part) / sizeof(uint64_t) };

typedef struct {
    uint64_t table; /* gb_cursor_table */
    uint32_t count;
    gb_cursor_part parts[GB_MAX_SHARDS];
} gb_cursor;

/* Tells a table from all others, also from those of other clusters. */
static inline uint64_t gb_cursor_table(uint64_t cluster, uint64_t object)
{
    return gb_mix(gb_mix(cluster) + object);
}

/* Differs between any two cursors. */
uint64_t gb_cursor_digest(const gb_cursor *cursor);

/* What users hold: its numbers and a checksum, in hexadecimal. The caller frees it. */
char *gb_cursor_text(const gb_cursor *cursor);
/* Blanks around the text don't count. */
gb_status gb_cursor_parse(const char *text, gb_cursor *cursor, gb_error *err);

/* GB_OUT_OF_RANGE if it is another table's. */
gb_status gb_cursor_check_table(const gb_cursor *cursor, uint64_t cluster, uint64_t object,
                                gb_error *err);

/* The field `since`. Reading gives no parts if it is absent, and leaves `table` 0. */
void gb_cursor_put(const gb_cursor *cursor, gb_node request);
gb_status gb_cursor_read(gb_node request, gb_cursor *cursor, gb_error *err);

/* The fields of `set_step`, of which the last two are for applying a delta. */
typedef struct {
    uint64_t step;
    uint32_t aged;            /* how much older every key gets */
    const uint64_t *imported; /* NULL, or the table and the digest of the cursor that it is at */
} gb_step_change;

gb_status gb_step_change_read(gb_node request, gb_step_change *change, gb_error *err);
void gb_step_change_put(const gb_step_change *change, gb_node request);
