/* What the merger knows of a shard's copies: their record, and what each says when it reads that.
 */
#pragma once

#include "common/replication/canvass.h"

/* A copy reads the record several times in this long. */
enum { COPY_AWAY_MS = 2000 };

typedef struct {
    gb_standing standing;
    gb_endpoint endpoint;
    uint64_t group, lag;
    bool blank;
    gb_error problem; /* why it is not in sync */
    int64_t seen_ms;
} copy_sighting;

typedef struct {
    gb_group record;

    /* Not saved. */
    copy_sighting seen[2 * GB_MAX_COPIES];
    /* Since when, and how often, a copy has asked while none that is in sync was seen. */
    int64_t orphaned_ms;
    unsigned orphaned_asks;
} shard_copies;

/* Notes what a `group` request says of its sender. */
gb_status copies_hear(shard_copies *copies, gb_node request, int64_t now_ms,
                      const copy_sighting **sender, gb_error *err);

bool copies_is_present(const copy_sighting *copy, int64_t now_ms);

/* Adds `copies`, with the primary first, and how many are `in_sync`. `copies` may be NULL. */
void copies_report(const shard_copies *copies, gb_node map, int64_t now_ms);
bool copies_is_primary(const shard_copies *copies, const copy_sighting *copy);
