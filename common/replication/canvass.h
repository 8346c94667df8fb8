/* Before a copy takes over, it asks the others in sync how far they have got. Any of them has all
 * that was acknowledged, unless it has lost what it had not synced. The one with the most should go
 * first even so, since the others can then follow it without a snapshot. */
#pragma once

#include "common/replication/group.h"
#include "common/replication/timing.h"

typedef struct gb_canvass gb_canvass;

/* How far a copy has got, which its reply to `hello` has as `copy`. */
typedef struct {
    uint64_t id, epoch, records;
    bool leads;
} gb_standing;

void gb_standing_write(const gb_standing *standing, gb_node map);
gb_status gb_standing_read(gb_node map, gb_standing *standing, gb_error *err);
bool gb_standing_is_ahead(const gb_standing *one, const gb_standing *other);

/* Asks each member that is not at this copy's endpoint. `dialer` outlives it. */
gb_canvass *gb_canvass_new(const gb_dialer *dialer, const gb_group *group, const gb_copy *self);
void gb_canvass_destroy(gb_canvass **canvassp);
void gb_canvass_advance(gb_canvass *canvass, gb_time time);

/* Of those that have answered lately. */
typedef struct {
    bool all_answered;
    bool has_primary; /* one says that it leads */
    bool has_better;
} gb_canvass_result;

gb_canvass_result gb_canvass_count(const gb_canvass *canvass, const gb_standing *own, gb_time time);

/* Adds to a new record the followers of the old one that have answered lately. */
void gb_canvass_add_members(const gb_canvass *canvass, gb_group *group, gb_time time);
