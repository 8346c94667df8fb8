#include "common/replication/registry.h"

#include "common/system/log.h"
#include "protocol/reader.h"

enum { READ_AGAIN_MS = 300, SILENCE_MS = 2000 };

static gb_status take_answer(gb_registry *registry, gb_msg *answer, uint64_t own_group,
                             gb_error *err)
{
    GB_TRY(gb_reply_status(answer, err));
    gb_reader in = gb_read(gb_root(answer), err);
    registry->replicas = gb_opt_u64(&in, "replicas", 1, GB_MAX_COPIES, GB_MAX_COPIES);
    registry->floor = gb_opt_u64(&in, "floor", 0, UINT64_MAX, 0);
    registry->verdict = !gb_has(in.map, "lead")    ? GB_VERDICT_NONE
                        : gb_opt_bool(&in, "lead") ? GB_VERDICT_LEAD
                                                   : GB_VERDICT_WAIT;
    registry->is_best = gb_opt_bool(&in, "best");
    registry->is_stranger = gb_opt_bool(&in, "stranger");
    registry->is_obsolete = gb_opt_bool(&in, "obsolete");
    const bool is_void = gb_opt_bool(&in, "void");
    GB_TRY(in.status);
    gb_group *stored = &registry->stored;
    if (gb_group_read(gb_field(in.map, "record"), stored, err) != GB_OK)
        return gb_explain(err, "the record of this service's copies is damaged");
    registry->expected = stored->version;
    if (is_void) {
        *stored = (gb_group){0};
        registry->floor = 0;
    }
    const bool is_newer = stored->epoch.group == registry->group.epoch.group
                              ? stored->version >= registry->group.version
                              : !own_group || stored->epoch.group == own_group;
    if (stored->version && is_newer)
        registry->group = *stored;
    return GB_OK;
}

static void warn_of_silence(gb_registry *registry)
{
    const gb_error *obstacle = registry->authority->obstacle(registry->authority);
    if (!obstacle || strcmp(obstacle->text, registry->silence.text) == 0)
        return;
    registry->silence = *obstacle;
    gb_log(GB_LOG_WARNING, "no copy can take over or be left behind for now: %s", obstacle->text);
}

gb_status gb_registry_advance(gb_registry *registry, uint64_t own_group, gb_time time,
                              gb_error *err)
{
    gb_authority *authority = registry->authority;
    if (!registry->asking && time.awake_ms - registry->asked_ms >= READ_AGAIN_MS) {
        registry->asking = true;
        registry->asked_ms = time.awake_ms;
        authority->ask(authority, 0, (gb_node){0}, time.now_ms);
    }
    GB_AUTO_MSG *answer = registry->asking ? authority->answer(authority, time.now_ms) : NULL;
    if (!answer) {
        if (registry->asking && time.awake_ms - registry->asked_ms > SILENCE_MS)
            warn_of_silence(registry);
        return GB_OK;
    }
    registry->asking = registry->proposing = false;
    if (gb_status_is_retryable(gb_reply_status(answer, err))) {
        warn_of_silence(registry);
        return GB_OK;
    }
    if (registry->silence.code != GB_OK)
        gb_log(GB_LOG_INFO, "the record of the copies can be changed again");
    registry->silence = (gb_error){0};
    if (time.awake_ms - registry->answered_ms > SILENCE_MS)
        registry->first_answered_ms = time.awake_ms;
    registry->answered_ms = time.awake_ms;
    return take_answer(registry, answer, own_group, err);
}

const gb_group *gb_registry_latest(const gb_registry *registry)
{
    return registry->group.version ? &registry->group : &registry->stored;
}

bool gb_registry_is_free(const gb_registry *registry, gb_time time)
{
    return !registry->proposing && time.awake_ms - registry->answered_ms < 2 * READ_AGAIN_MS;
}

bool gb_registry_has_gone_back(const gb_registry *registry)
{
    return registry->stored.version < registry->group.version;
}

bool gb_registry_is_foreign(const gb_registry *registry)
{
    return registry->is_stranger || (registry->stored.version &&
                                     registry->stored.epoch.group != registry->group.epoch.group);
}

void gb_registry_propose(gb_registry *registry, gb_group proposed, gb_time time)
{
    GB_AUTO_MSG *record = gb_msg_new();
    proposed.version = GB_MAX(registry->group.version, registry->expected) + 1;
    gb_group_write(&proposed, gb_root(record));
    registry->asking = registry->proposing = true;
    registry->asked_ms = time.awake_ms;
    registry->authority->ask(registry->authority, registry->expected, gb_root(record), time.now_ms);
}
