#include "common/replication/group.h"

#include "protocol/reader.h"

#include <stdio.h>

void gb_copy_write(const gb_copy *copy, gb_node map)
{
    gb_put_u64(map, "copy", copy->id);
    gb_put_u64(map, "machine", copy->machine);
    gb_put_str(map, "endpoint", copy->endpoint.text);
}

gb_status gb_copy_read(gb_node map, gb_copy *copy, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    copy->id = gb_need_u64(&in, "copy", 1, UINT64_MAX);
    copy->machine = gb_need_u64(&in, "machine", 0, UINT64_MAX);
    const char *endpoint = gb_need_str(&in, "endpoint");
    GB_TRY(in.status);
    GB_TRY(gb_endpoint_check(endpoint, err));
    snprintf(copy->endpoint.text, sizeof copy->endpoint.text, "%s", endpoint);
    return GB_OK;
}

void gb_group_write(const gb_group *group, gb_node map)
{
    gb_put_u64(map, "version", group->version);
    gb_put_u64(map, "group", group->epoch.group);
    gb_put_u64(map, "epoch", group->epoch.number);
    gb_put_u64(map, "token", group->epoch.token);
    gb_put_u64(map, "floor", group->floor);
    const gb_node members = gb_put_list(map, "in_sync");
    for (size_t i = 0; i < group->count; i++)
        gb_copy_write(&group->members[i], gb_put_map(members, NULL));
}

gb_status gb_group_read(gb_node map, gb_group *group, gb_error *err)
{
    *group = (gb_group){0};
    if (!map.value)
        return GB_OK;
    gb_reader in = gb_read(map, err);
    group->version = gb_need_u64(&in, "version", 1, INT64_MAX);
    group->epoch.group = gb_need_u64(&in, "group", 1, UINT64_MAX);
    group->epoch.number = gb_need_u64(&in, "epoch", 1, INT64_MAX);
    group->epoch.token = gb_need_u64(&in, "token", 1, UINT64_MAX);
    group->floor = gb_need_u64(&in, "floor", 0, UINT64_MAX);
    const gb_node members = gb_need_list(&in, "in_sync");
    GB_TRY(in.status);
    if (gb_length(members) < 1 || gb_length(members) > GB_MAX_COPIES)
        return gb_fail(err, GB_OUT_OF_RANGE, "field 'in_sync' must have 1 to %d copies",
                       GB_MAX_COPIES);
    for (; group->count < gb_length(members); group->count++) {
        gb_copy copy;
        GB_TRY(gb_copy_read(gb_item(members, group->count), &copy, err));
        if (gb_group_member(group, copy.id))
            return gb_fail(err, GB_INVALID_ARGUMENT, "field 'in_sync' has a copy twice");
        group->members[group->count] = copy;
    }
    return GB_OK;
}

const gb_copy *gb_group_member(const gb_group *group, uint64_t id)
{
    for (size_t i = 0; i < group->count; i++)
        if (group->members[i].id == id)
            return &group->members[i];
    return NULL;
}

bool gb_group_has_same_members(const gb_group *a, const gb_group *b)
{
    for (size_t i = 0; i < a->count; i++) {
        const gb_copy *one = &a->members[i], *other = gb_group_member(b, one->id);
        if (!other || other->machine != one->machine ||
            strcmp(other->endpoint.text, one->endpoint.text) != 0)
            return false;
    }
    return a->count == b->count;
}

bool gb_epoch_equal(gb_epoch a, gb_epoch b)
{
    return a.group == b.group && a.number == b.number && a.token == b.token;
}
