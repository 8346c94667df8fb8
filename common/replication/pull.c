#include "common/replication/pull.h"

#include "protocol/schema.h"

static const gb_member schema[] = {GB_REQUIRED(gb_pull, run),
                                   GB_REQUIRED(gb_pull, number),
                                   GB_MEMBER(gb_pull, follows.group, "group", false),
                                   GB_MEMBER(gb_pull, follows.number, "epoch", false),
                                   GB_MEMBER(gb_pull, follows.token, "token", false),
                                   GB_MEMBER(gb_pull, last.number, "last_epoch", false),
                                   GB_MEMBER(gb_pull, last.token, "last_token", false),
                                   GB_REQUIRED(gb_pull, records),
                                   GB_REQUIRED(gb_pull, synced),
                                   GB_REQUIRED(gb_pull, durable),
                                   GB_REQUIRED(gb_pull, stamp),
                                   GB_REQUIRED(gb_pull, place),
                                   GB_OPTIONAL(gb_pull, base),
                                   GB_REQUIRED(gb_pull, report),
                                   GB_REQUIRED(gb_pull, unfit),
                                   GB_REQUIRED(gb_pull, damaged),
                                   GB_REQUIRED(gb_pull, leaving),
                                   {0}};

gb_msg *gb_pull_request(const gb_pull *pull)
{
    gb_msg *request = gb_request_new("follow");
    gb_copy_write(&pull->copy, gb_root(request));
    gb_encode(gb_root(request), schema, pull);
    return request;
}

gb_status gb_pull_read(gb_node request, gb_pull *pull, gb_error *err)
{
    *pull = (gb_pull){0};
    GB_TRY(gb_copy_read(request, &pull->copy, err));
    return gb_decode(request, schema, pull, err);
}

void gb_pull_refuse(gb_sender sender, const gb_route *route, uint64_t id, const char *word)
{
    gb_msg *reply = gb_msg_new();
    gb_put_u64(gb_root(reply), "id", id);
    gb_put_bool(gb_root(reply), word, true);
    sender.send(sender.context, route, reply);
}
