#include "services/merger/state/barrier.h"

#include "protocol/schema.h"

#include <stdlib.h>

barrier *barrier_new(const merged_model *model, uint64_t awaited)
{
    barrier *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (barrier){.awaited = awaited};
    if (model->rules.mode == MODE_SYNC)
        fresh->sum = weights_new_sum(model->values);
    return fresh;
}

static void destroy_member(void *item)
{
    free(((barrier_member *)item)->worker);
    free(item);
}

void barrier_destroy(barrier **barrierp)
{
    if (!*barrierp)
        return;
    gb_list_clear(&(*barrierp)->members, destroy_member);
    weights_destroy(&(*barrierp)->sum);
    gb_free(barrierp);
}

barrier_member *barrier_find(const barrier *self, const char *name)
{
    return self ? gb_list_find(&self->members, name, gb_compare_name) : NULL;
}

uint64_t barrier_round_of(const barrier *self, const char *name)
{
    const barrier_member *member = barrier_find(self, name);
    if (member)
        return member->round;
    return self ? self->round : 0;
}

static barrier_member *add_member(barrier *self, const char *name, uint64_t round)
{
    barrier_member *member = gb_alloc(1, sizeof *member);
    *member = (barrier_member){gb_strdup(name), round};
    gb_list_insert_sorted(&self->members, name, gb_compare_name, member);
    return member;
}

barrier_member *barrier_join(barrier *self, const char *name)
{
    barrier_member *member = barrier_find(self, name);
    if (!member) {
        member = add_member(self, name, self->round);
        self->awaited -= self->awaited > 0;
        self->joined_ms = 0;
    }
    member->gone = false;
    member->heard_ms = 0;
    return member;
}

void barrier_collect(barrier *self, weight_change change, double error)
{
    weights_add(self->sum, change);
    self->updates++;
    self->momenta += change.momentum != NULL;
    self->error_sum += error;
}

/* When all are gone, the rounds that any of them has merged are over. */
static uint64_t slowest_round(const barrier *self)
{
    uint64_t slowest = UINT64_MAX;
    uint64_t farthest = self->round;
    for (size_t i = 0; i < self->members.count; i++) {
        const barrier_member *member = self->members.items[i];
        slowest = member->gone ? slowest : GB_MIN(slowest, member->round);
        farthest = GB_MAX(farthest, member->round);
    }
    return GB_MIN(slowest, farthest);
}

bool barrier_advance(barrier *self, merged_model *model)
{
    if (self->awaited)
        return false;
    const uint64_t before = self->round;
    self->round = slowest_round(self);
    for (size_t i = self->members.count; i-- > 0;) {
        const barrier_member *member = self->members.items[i];
        if (member->gone && member->round <= self->round)
            destroy_member(gb_list_remove_at(&self->members, i));
    }
    if (self->round == before || !self->updates || model_convergence(model))
        return false;
    weights_merge_sum(model->values, self->sum, self->updates, self->momenta,
                      model->rules.outer_momentum);
    model_count_merge(model, self->error_sum / (double)self->updates);
    self->updates = self->momenta = 0;
    self->error_sum = 0;
    return true;
}

bool barrier_allows(const barrier *self, const merged_model *model, uint64_t round)
{
    return model_convergence(model) || round <= self->round + model->rules.staleness;
}

gb_ticket barrier_end_wait(barrier_member *member)
{
    member->waiting = false;
    member->heard_ms = 0;
    return member->ticket;
}

void barrier_cancel(barrier **barrierp, gb_outbox *out, const gb_error *why)
{
    for (size_t i = 0; *barrierp && i < (*barrierp)->members.count; i++) {
        const barrier_member *member = (*barrierp)->members.items[i];
        if (member->waiting)
            gb_outbox_reply(out, member->ticket, gb_refusal_new(why));
    }
    barrier_destroy(barrierp);
}

static const gb_member barrier_schema[] = {
    GB_REQUIRED(barrier, round),   GB_REQUIRED(barrier, awaited),   GB_REQUIRED(barrier, updates),
    GB_REQUIRED(barrier, momenta), GB_REQUIRED(barrier, error_sum), {0}};

static const gb_member member_schema[] = {
    GB_REQUIRED(barrier_member, round),
    GB_REQUIRED(barrier_member, gone),
    GB_REQUIRED(barrier_member, waiting),
    GB_MEMBER(barrier_member, ticket.session, "session", false),
    GB_MEMBER(barrier_member, ticket.number, "number", false),
    {0}};

void barrier_save(const barrier *self, gb_node map)
{
    gb_encode(map, barrier_schema, self);
    if (self->sum) {
        weights_describe(self->sum, map);
        weights_put(self->sum, map);
    }
    const gb_node list = gb_put_list(map, "members");
    for (size_t i = 0; i < self->members.count; i++) {
        const barrier_member *member = self->members.items[i];
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "worker", member->worker);
        gb_encode(item, member_schema, member);
    }
}

gb_status barrier_load(gb_node saved, const merged_model *model, barrier **barrierp, gb_error *err)
{
    GB_AUTO(barrier_destroy) barrier *self = gb_alloc(1, sizeof *self);
    GB_TRY(gb_decode(saved, barrier_schema, self, err));
    if (model->rules.mode == MODE_SYNC) {
        GB_TRY(weights_load(saved, &self->sum, err));
        if (!weights_have_same_shape(self->sum, model->values))
            return gb_fail(err, GB_MALFORMED, "the sum of a round does not fit its model");
    } else if (self->updates) {
        return gb_fail(err, GB_MALFORMED, "only a synchronous model has the sum of a round");
    }
    gb_reader in = gb_read(saved, err);
    const gb_node list = gb_need_list(&in, "members");
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(list); i++) {
        in = gb_read(gb_item(list, i), err);
        const char *name = gb_need_str(&in, "worker");
        GB_TRY(in.status);
        GB_TRY(gb_decode(in.map, member_schema, add_member(self, name, 0), err));
    }
    *barrierp = GB_MOVE(self);
    return GB_OK;
}
