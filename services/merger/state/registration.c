#include "services/merger/state/registration.h"

#include "common/net/endpoint.h"
#include "protocol/reader.h"
#include "protocol/signature.h"

#include <inttypes.h>

gb_status registration_read(gb_node request, shard_registration *registration, gb_error *err)
{
    *registration = (shard_registration){gb_msg_from(request)};
    gb_reader in = gb_read(gb_root(registration->request), err);
    registration->boot = gb_need_u64(&in, "boot", 1, UINT64_MAX);
    registration->incarnation = gb_need_u64(&in, "incarnation", 1, UINT64_MAX);
    registration->member_of = gb_opt_u64(&in, "member_of", 0, UINT64_MAX, 0);
    registration->last_command = gb_need_u64(&in, "last_command", 0, UINT64_C(1) << 42);
    registration->resumed_at = gb_opt_u64(&in, "resumed_at", 0, UINT64_MAX, UINT64_MAX);
    registration->behind = gb_opt_bool(&in, "behind");
    registration->machine = gb_opt_u64(&in, "machine", 0, UINT64_MAX, 0);
    registration->machine_bytes = gb_opt_u64(&in, "machine_bytes", 0, UINT64_MAX, 0);
    const gb_array objects = gb_need_array(&in, "objects", GB_UINT64);
    registration->objects = objects.data;
    registration->object_count = objects.count;
    registration->endpoint = gb_need_str(&in, "endpoint");
    registration->loopback_endpoint = gb_opt_str(&in, "loopback_endpoint", NULL);
    registration->functions = gb_need_list(&in, "functions");
    registration->has_inventory = gb_has(request, "term");
    registration->has_files =
        gb_has(request, "files") && gb_need_array(&in, "files", GB_UINT64).count;
    registration->commander = gb_opt_u64(&in, "commander", 0, MOST_TERMS, 0);
    registration->highest_term = gb_opt_u64(&in, "highest_term", 0, MOST_TERMS, 0);
    registration->switched = gb_opt_u64(&in, "switched", 0, UINT64_MAX, 0);
    registration->move = gb_opt_u64(&in, "move", 0, UINT64_MAX, 0);
    registration->cluster_shards = (uint32_t)gb_opt_u64(&in, "cluster_shards", 0, GB_MAX_SHARDS, 0);
    registration->span = (uint32_t)gb_opt_u64(&in, "span", 0, GB_MAX_SHARDS, 0);
    registration->restoring = gb_opt_u64(&in, "restoring", 0, UINT64_MAX, 0);
    return in.status;
}

gb_status registration_check(const shard_registration *sent, gb_error *err)
{
    /* A shard may still hold objects that were dropped, so it can have more than the catalog. */
    if (sent->object_count > 2 * (size_t)GB_MAX_OBJECTS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "no shard holds %zu objects", sent->object_count);
    for (size_t i = 0; i < sent->object_count; i++)
        if (sent->objects[i] == 0 || sent->objects[i] >> 52)
            return gb_fail(err, GB_OUT_OF_RANGE, "%" PRIu64 " is no object's id", sent->objects[i]);
    GB_TRY(gb_endpoint_check(sent->endpoint, err));
    if (sent->loopback_endpoint)
        GB_TRY(gb_endpoint_check(sent->loopback_endpoint, err));
    return gb_signatures_check(sent->functions, err);
}

void registration_release(shard_registration *registration)
{
    gb_msg_destroy(&registration->request);
    *registration = (shard_registration){0};
}

void registration_move(shard_registration *to, shard_registration *from)
{
    registration_release(to);
    *to = *from;
    *from = (shard_registration){0};
}

bool registration_is_foreign(const shard_registration *registration, uint64_t cluster)
{
    return registration->member_of && registration->member_of != cluster;
}

bool registration_holds(const shard_registration *registration, uint64_t cluster, uint64_t object)
{
    for (size_t i = 0; i < registration->object_count; i++)
        if (registration->objects[i] == object)
            return !registration_is_foreign(registration, cluster);
    return false;
}
