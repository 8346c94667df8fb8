#include "services/merger/state/job.h"

#include "protocol/reader.h"
#include "services/merger/state/metadata.h"

#include <stdlib.h>

gb_status job_new(gb_node spec, job **jobp, gb_error *err)
{
    gb_reader in = gb_read(spec, err);
    const char *kind = gb_need_name(&in, "kind");
    const uint64_t model = gb_need_u64(&in, "model", 1, UINT64_MAX);
    const uint64_t max_workers = gb_opt_u64(&in, "max_workers", 1, UINT32_MAX, UINT64_MAX);
    const gb_node settings = gb_need_map(&in, "settings");
    const gb_array owns = gb_need_array(&in, "owns", GB_UINT64);
    GB_TRY(in.status);
    GB_TRY(metadata_check(settings, "settings", err));
    if (owns.count > JOB_MOST_OWNED)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit is %d objects for a job", JOB_MOST_OWNED);
    in.map = settings;
    const uint64_t final_tasks = gb_opt_u64(&in, "final_tasks", 0, UINT32_MAX, 0);
    GB_TRY(in.status);
    job *self = *jobp = gb_alloc(1, sizeof *self);
    *self = (job){.kind = gb_strdup(kind),
                  .model = model,
                  .max_workers = max_workers,
                  .owned_count = owns.count,
                  .settings = gb_msg_from(settings),
                  .plan.final = final_tasks};
    memcpy(self->owned, owns.data, owns.count * sizeof *self->owned);
    gb_error unnamed;
    gb_node_str(gb_field(gb_root(self->settings), "name"), &self->name, &unnamed);
    return GB_OK;
}

void job_destroy(job **jobp)
{
    job *self = *jobp;
    if (!self)
        return;
    schedule_close(&self->plan);
    gb_msg_destroy(&self->settings);
    gb_msg_destroy(&self->carry);
    free(self->kind);
    free(self->reason);
    gb_free(jobp);
}

void job_put_spec(const job *self, gb_node map)
{
    gb_put_str(map, "kind", self->kind);
    gb_put_u64(map, "model", self->model);
    gb_put_plain_array(map, "owns", (gb_array){GB_UINT64, self->owned_count, self->owned});
    gb_put_copy(map, "settings", gb_root(self->settings));
    if (self->max_workers != UINT64_MAX)
        gb_put_u64(map, "max_workers", self->max_workers);
    if (self->reason)
        gb_put_str(map, "reason", self->reason);
}

const char *job_state_name(const job *self)
{
    static const char *const names[] = {"running", "done", "failed", "cancelled"};
    return names[self->state];
}

void job_keep_carry(job *self, gb_node carry)
{
    gb_msg_destroy(&self->carry);
    if (gb_is_map(carry))
        self->carry = gb_msg_from(carry);
}

gb_msg *job_save(const job *self)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    gb_put_u64(map, "job", self->id);
    gb_put_u64(map, "state", self->state);
    job_put_spec(self, gb_put_map(map, "facts"));
    gb_put_bool(map, "paused", self->paused);
    gb_put_copy(map, "carry", gb_root(self->carry));
    schedule_save(&self->plan, map);
    return saved;
}

gb_status job_load(gb_node saved, job **jobp, gb_error *err)
{
    GB_AUTO(job_destroy) job *self = NULL;
    gb_reader in = gb_read(saved, err);
    const gb_node spec = gb_need_map(&in, "facts");
    GB_TRY(in.status);
    GB_TRY(job_new(spec, &self, err));
    self->id = gb_need_u64(&in, "job", 1, UINT64_MAX);
    self->state = (job_state)gb_need_u64(&in, "state", JOB_RUNNING, JOB_CANCELLED);
    self->paused = gb_opt_bool(&in, "paused"); /* 1.0.0 wrote none */
    job_keep_carry(self, gb_opt_map(&in, "carry"));
    in.map = spec;
    if (self->state != JOB_RUNNING || gb_has(spec, "reason"))
        self->reason = gb_strdup(gb_need_str(&in, "reason"));
    GB_TRY(in.status);
    GB_TRY(schedule_load(&self->plan, saved, err));
    *jobp = GB_MOVE(self);
    return GB_OK;
}
