/* Noticing that a follower's state differs from its primary's.
 *
 * In some journaled request, every copy takes a digest of the same piece of its state. The primary
 * then journals its own, and a follower that had another takes a snapshot. */
#pragma once

#include "common/server/service.h"

enum { GB_KEPT_DIGESTS = 256 };

/* A follower's latest. All zeros has none. It is not saved. */
typedef struct {
    struct {
        uint64_t id, digest;
    } kept[GB_KEPT_DIGESTS];
    size_t count;
} gb_digests;

/* Whether to take one in this request: a replay at start-up has nobody to compare with. */
bool gb_digests_are_wanted(const gb_outbox *out);

/* A new request of a service to itself, which nothing needs to find on the disk. */
gb_msg *gb_digests_request(const char *op, uint64_t object);

/* `id` is the same on all copies, and not 0. `what` names the piece for the log. */
void gb_digests_note(gb_digests *digests, gb_outbox *out, uint64_t id, uint64_t object,
                     uint64_t digest, const char *what);

/* For the service's operation `compare_digest`, which the primary submits. */
gb_status gb_digests_compare(const gb_digests *digests, gb_outbox *out, gb_node request,
                             gb_error *err);
