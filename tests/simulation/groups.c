#include "tests/simulation/groups.h"

#include "common/replication/registry.h"
#include "common/storage/copy_id.h"
#include "tests/simulation/system/fake.h"

#include <stdlib.h>

typedef struct {
    uint64_t id;
    node *owner;
    const struct inode *disk;
} identity;

typedef struct {
    gb_group record;
    gb_list proposals; /* of later versions */
} service;

static gb_list identities;
static service services[1 + MOST_SHARDS];
static machine *listener;
static node *changed;

static service *own_service(void)
{
    return &services[1 + cluster_node_on(here)->shard];
}

REAL(gb_copy_id_get);

FAKE(gb_status, gb_copy_id_get, const char *directory, uint64_t *id, gb_error *err)
{
    GB_TRY(real_gb_copy_id_get(directory, id, err));
    identity *known = gb_alloc(1, sizeof *known);
    *known = (identity){*id, cluster_node_on(here), here->disk};
    gb_list_append(&identities, known);
    return GB_OK;
}

static const identity *identity_of(const gb_copy *member)
{
    for (size_t i = 0; i < identities.count; i++)
        if (((identity *)identities.items[i])->id == member->id)
            return identities.items[i];
    violation("invented", "a record lists a copy that never existed");
}

REAL(gb_registry_propose);

FAKE(void, gb_registry_propose, gb_registry *registry, gb_group proposed, gb_time time)
{
    gb_group *kept = gb_alloc(1, sizeof *kept);
    *kept = proposed;
    kept->version = registry->stored.version + 1;
    gb_list_append(&own_service()->proposals, kept);
    real_gb_registry_propose(registry, proposed, time);
}

static void note_record(service *own, const gb_group *record)
{
    if (own->record.version && record->epoch.number != own->record.epoch.number)
        count("records", own == services ? "a new epoch of the merger" : "a new epoch of a shard");
    else if (own->record.version && record->count != own->record.count)
        count("records", record->count < own->record.count ? "a copy left" : "a copy joined");
    own->record = *record;
    changed = identity_of(&record->members[0])->owner;
    if (listener)
        wake(listener);
    for (size_t i = own->proposals.count; i-- > 0;)
        if (((gb_group *)own->proposals.items[i])->version <= record->version)
            free(gb_list_remove_at(&own->proposals, i));
    char names[MOST_COPIES * 2 * sizeof here->name] = "", *end = names;
    for (size_t i = 0; i < GB_MIN(record->count, 2 * MOST_COPIES); i++)
        end = stpcpy(stpcpy(end, " "), identity_of(&record->members[i])->owner->host->name);
    trace(here->name, "hears version %d, epoch %d:%s", (int)record->version,
          (int)record->epoch.number, names);
}

REAL(gb_registry_advance);

FAKE(gb_status, gb_registry_advance, gb_registry *registry, uint64_t own_group, gb_time time,
     gb_error *err)
{
    GB_TRY(real_gb_registry_advance(registry, own_group, time, err));
    service *own = own_service();
    if (registry->stored.version > own->record.version)
        note_record(own, &registry->stored);
    return GB_OK;
}

node *groups_primary(int shard)
{
    const gb_group *record = &services[1 + shard].record;
    return record->version ? identity_of(&record->members[0])->owner : NULL;
}

static bool has_changed(void *unused)
{
    (void)unused;
    return changed != NULL;
}

node *groups_await_change(sim_time timeout)
{
    listener = here;
    changed = NULL;
    wait_until(has_changed, NULL, timeout);
    return changed;
}

static bool has_other(const gb_group *record, const node *target, bool unsynced)
{
    for (size_t i = 0; i < record->count; i++) {
        const identity *known = identity_of(&record->members[i]);
        const machine *host = known->owner->host;
        if (known->owner != target && known->disk == host->disk &&
            (!unsynced || record->members[i].machine == host->boot))
            return true;
    }
    return false;
}

bool groups_can_spare(const node *target, bool unsynced)
{
    const service *own = &services[1 + target->shard];
    for (size_t i = 0; i < own->proposals.count; i++)
        if (!has_other(own->proposals.items[i], target, unsynced))
            return false;
    return has_other(&own->record, target, unsynced);
}
