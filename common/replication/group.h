/* The record that a service's copies keep at their authority. */
#pragma once

#include "common/net/endpoint.h"
#include "common/storage/history.h"

#define GB_MAX_COPIES 7

typedef struct {
    uint64_t id;      /* of its data directory */
    uint64_t machine; /* changes at each boot, which may have cost it what it had not synced */
    gb_endpoint endpoint;
} gb_copy;

/* All zeros for no record. */
typedef struct {
    uint64_t version;
    gb_epoch epoch; /* without `after` */
    uint64_t floor; /* a copy with fewer records has been given older files */
    /* Those in sync, which have all that was ever acknowledged. The first is the primary. */
    gb_copy members[GB_MAX_COPIES];
    size_t count;
} gb_group;

void gb_copy_write(const gb_copy *copy, gb_node map);
gb_status gb_copy_read(gb_node map, gb_copy *copy, gb_error *err);

void gb_group_write(const gb_group *group, gb_node map);
/* An absent map is no record. */
gb_status gb_group_read(gb_node map, gb_group *group, gb_error *err);

/* NULL unless that copy is in sync. */
const gb_copy *gb_group_member(const gb_group *group, uint64_t id);
bool gb_group_has_same_members(const gb_group *a, const gb_group *b);

bool gb_epoch_equal(gb_epoch a, gb_epoch b);
