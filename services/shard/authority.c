/* The merger as the authority of this shard's copies. Each question also tells it how this copy is
 * doing, since only the primary sends heartbeats. */
#include "services/shard/shard.h"

#include "common/net/link.h"
#include "protocol/reader.h"

#include <stdlib.h>

typedef struct {
    gb_authority authority;
    shard_state *shard;
    gb_link *link;
    uint64_t tag;
    gb_error obstacle;
} merger_authority;

static void ask(gb_authority *authority, uint64_t expected, gb_node proposed, int64_t now_ms)
{
    merger_authority *self = (merger_authority *)authority;
    gb_msg *request = gb_request_new("group");
    const gb_node root = gb_root(request);
    gb_put_u64(root, "shard", self->shard->id);
    gb_put_u64(root, "expected", expected);
    gb_put_copy(root, "proposed", proposed);
    gb_put_str(root, "endpoint", gb_outbox_endpoint(self->shard->out));
    gb_put_u64(root, "member_of", self->shard->cluster);
    gb_put_u64(root, "last_command", gb_outbox_last_command(self->shard->out));
    gb_put_bool(root, "blank", shard_is_blank(self->shard));
    gb_outbox_describe_copy(self->shard->out, root);
    /* The merger may have to choose among such copies, and say what that would cost. */
    if (!proposed.value && !gb_field_is_true(root, "in_sync"))
        shard_introduce(self->shard, gb_put_map(root, "registration"));
    gb_link_connect(self->link, self->shard->merger, now_ms);
    gb_link_withdraw(self->link, self->tag);
    gb_link_send(self->link, ++self->tag, request, now_ms);
}

static gb_msg *answer(gb_authority *authority, int64_t now_ms)
{
    merger_authority *self = (merger_authority *)authority;
    uint64_t tag;
    GB_AUTO_MSG *reply = gb_link_receive(self->link, &tag, now_ms);
    gb_link_advance(self->link, now_ms);
    const gb_error *denial = gb_link_take_denial(self->link);
    if (denial)
        self->obstacle = *denial;
    if (!reply)
        return NULL;
    self->obstacle = (gb_error){0};
    gb_error why;
    /* A shard that has served keeps doing so: it may be the merger that is wrong. */
    if (gb_reply_status(reply, &why) == GB_OK)
        return GB_MOVE(reply);
    gb_explain(&why, "%s refuses this shard", self->shard->merger);
    self->obstacle = why;
    return gb_refusal_new(&(gb_error){GB_UNAVAILABLE});
}

static bool poll_item(gb_authority *authority, zmq_pollitem_t *item)
{
    return gb_link_poll_item(((merger_authority *)authority)->link, item);
}

static const gb_error *obstacle(gb_authority *authority)
{
    merger_authority *self = (merger_authority *)authority;
    if (self->obstacle.code == GB_OK)
        gb_error_set(&self->obstacle, GB_UNAVAILABLE, "waiting for the merger at %s",
                     self->shard->merger);
    return &self->obstacle;
}

static void destroy(gb_authority *authority)
{
    gb_link_destroy(&((merger_authority *)authority)->link);
    free(authority);
}

gb_authority *shard_open_authority(void *state, const gb_dialer *dialer)
{
    merger_authority *self = gb_alloc(1, sizeof *self);
    *self = (merger_authority){
        {ask, answer, poll_item, obstacle, destroy}, state, gb_link_new(dialer, true)};
    return &self->authority;
}
