#include "services/merger/team.h"

#include "protocol/reader.h"

#include <stdlib.h>

team *team_new(uint64_t id, const merged_model *model, uint64_t awaited)
{
    team *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (team){.model = id, .awaited = awaited};
    if (model->rules.mode == MODE_SYNC)
        fresh->sum = weights_new_sum(model->values);
    return fresh;
}

static void destroy_member(void *item)
{
    free(((team_member *)item)->worker);
    free(item);
}

void team_destroy(team **teamp)
{
    if (!*teamp)
        return;
    gb_list_clear(&(*teamp)->members, destroy_member);
    weights_destroy(&(*teamp)->sum);
    gb_free(teamp);
}

team_member *team_find(const team *workers, const char *name)
{
    return workers ? gb_list_find(&workers->members, name, gb_compare_name) : NULL;
}

uint64_t team_round_of(const team *workers, const char *name)
{
    const team_member *member = team_find(workers, name);
    if (member)
        return member->round;
    return workers ? workers->round : 0;
}

static team_member *add_member(team *workers, const char *name, uint64_t round)
{
    team_member *member = gb_alloc(1, sizeof *member);
    *member = (team_member){gb_strdup(name), round};
    gb_list_insert_sorted(&workers->members, name, gb_compare_name, member);
    return member;
}

team_member *team_join(team *workers, const char *name)
{
    team_member *member = team_find(workers, name);
    if (!member) {
        member = add_member(workers, name, workers->round);
        workers->awaited -= workers->awaited > 0;
        workers->joined_ms = 0;
    }
    member->gone = false;
    member->heard_ms = 0;
    return member;
}

void team_collect(team *workers, weight_change change, double error)
{
    weights_add(workers->sum, change);
    workers->updates++;
    workers->momenta += change.momentum != NULL;
    workers->error_sum += error;
}

/* When all are gone, the rounds that any of them has merged are over. */
static uint64_t slowest_round(const team *workers)
{
    uint64_t slowest = UINT64_MAX;
    uint64_t farthest = workers->round;
    for (size_t i = 0; i < workers->members.count; i++) {
        const team_member *member = workers->members.items[i];
        slowest = member->gone ? slowest : GB_MIN(slowest, member->round);
        farthest = GB_MAX(farthest, member->round);
    }
    return GB_MIN(slowest, farthest);
}

bool team_advance(team *workers, merged_model *model)
{
    if (workers->awaited)
        return false;
    const uint64_t before = workers->round;
    workers->round = slowest_round(workers);
    for (size_t i = workers->members.count; i-- > 0;) {
        const team_member *member = workers->members.items[i];
        if (member->gone && member->round <= workers->round)
            destroy_member(gb_list_remove_at(&workers->members, i));
    }
    if (workers->round == before || !workers->updates || model_convergence(model))
        return false;
    weights_merge_sum(model->values, workers->sum, workers->updates, workers->momenta);
    model_count_merge(model, workers->error_sum / (double)workers->updates);
    workers->updates = workers->momenta = 0;
    workers->error_sum = 0;
    return true;
}

bool team_allows(const team *workers, const merged_model *model, uint64_t round)
{
    return model_convergence(model) || round <= workers->round + model->rules.staleness;
}

gb_msg *team_save(const team *workers)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    gb_put_u64(map, "model", workers->model);
    gb_put_u64(map, "round", workers->round);
    gb_put_u64(map, "awaited", workers->awaited);
    gb_put_u64(map, "updates", workers->updates);
    gb_put_u64(map, "momenta", workers->momenta);
    gb_put_f64(map, "error_sum", workers->error_sum);
    if (workers->sum) {
        weights_describe(workers->sum, map);
        weights_put(workers->sum, map);
    }
    const gb_node list = gb_put_list(map, "members");
    for (size_t i = 0; i < workers->members.count; i++) {
        const team_member *member = workers->members.items[i];
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "worker", member->worker);
        gb_put_u64(item, "round", member->round);
        gb_put_bool(item, "gone", member->gone);
        gb_put_bool(item, "waiting", member->waiting);
        gb_put_u64(item, "session", member->ticket.session);
        gb_put_u64(item, "number", member->ticket.number);
    }
    return saved;
}

gb_status team_load(gb_node saved, team **loaded, gb_error *err)
{
    weight_set *sum = NULL;
    if (gb_has(saved, "dtype"))
        GB_TRY(weights_load(saved, &sum, err));
    team *workers = *loaded = gb_alloc(1, sizeof *workers);
    *workers = (team){.model = gb_u64(saved, "model"),
                      .round = gb_u64(saved, "round"),
                      .awaited = gb_u64(saved, "awaited"),
                      .sum = sum,
                      .updates = gb_u64(saved, "updates"),
                      .momenta = gb_u64(saved, "momenta"),
                      .error_sum = gb_f64(saved, "error_sum")};
    const gb_node list = gb_field(saved, "members");
    for (size_t i = 0; i < gb_length(list); i++) {
        const gb_node item = gb_item(list, i);
        team_member *member = add_member(workers, gb_str(item, "worker"), gb_u64(item, "round"));
        member->gone = gb_bool(item, "gone");
        member->waiting = gb_bool(item, "waiting");
        member->ticket = (gb_ticket){gb_u64(item, "session"), gb_u64(item, "number")};
    }
    return GB_OK;
}
