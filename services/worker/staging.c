#include "services/worker/staging.h"

#include "common/system/log.h"
#include "services/worker/work_dirs.h"
#include "trainers/registry.h"
#include "trainers/shard_store.h"

void staging_release(staging *self)
{
    job_files_destroy(&self->files);
    self->history.count = 0;
    self->beat->files = 0;
}

static gb_status open_files(const staging *self, gb_node place, job_files **files, gb_error *err)
{
    const char *cache = work_dirs_find_writable(self->work_dirs);
    return shard_store_open(self->client, place, cache, files, err);
}

gb_status staging_take_files(staging *self, gb_node place, job_files **files, gb_error *err)
{
    if (!shard_store_is_at(self->files, place))
        return open_files(self, place, files, err);
    *files = GB_MOVE(self->files);
    staging_release(self);
    return GB_OK;
}

static gb_status check_client(void *client, gb_error *err)
{
    return gb_client_check(client, err);
}

gb_status staging_serve(staging *self, gb_error *err)
{
    GB_AUTO_MSG *offer = GB_MOVE(self->beat->stage_offered);
    gb_reader in = gb_read(gb_root(offer), err);
    const uint64_t id = gb_need_u64(&in, "id", 1, UINT64_MAX);
    const trainer *kind = trainer_named(gb_need_str(&in, "kind"));
    const char *name = gb_need_str(&in, "name");
    const gb_node place = gb_need_map(&in, "files");
    GB_TRY(in.status);
    if (!shard_store_is_at(self->files, place)) {
        staging_release(self);
        GB_TRY(open_files(self, place, &self->files, err));
        self->beat->files = shard_store_id(self->files);
        gb_log(GB_LOG_INFO, "preparing the data of a job");
    }
    GB_AUTO(gb_threads_destroy) gb_threads *threads = gb_threads_new((unsigned)self->beat->threads);
    const stage_runner runner = {
        self->client,   self->files,  threads,     self->beat->worker, {.allowed = self->read_from},
        &self->history, check_client, self->client};
    self->beat->stage = id;
    self->beat->ended_stage = 0;
    const gb_status status =
        stage_runner_serve(&runner, id, stage_named(kind ? kind->stages : NULL, name), err);
    self->beat->stage = 0;
    return status == GB_INTERRUPTED ? GB_OK : status;
}
