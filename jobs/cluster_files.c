#include "jobs/cluster_files.h"

#include "common/system/cpu.h"
#include "common/system/process.h"
#include "jobs/cluster_stages.h"
#include "trainers/shard_store.h"

static bool has_a_shard(gb_node status)
{
    const gb_node shards = gb_field(status, "shards");
    for (size_t i = 0; i < gb_length(shards); i++)
        if (gb_field_is_str(gb_item(shards, i), "state", "up"))
            return true;
    return false;
}

/* Workers that are training take no part. */
static void choose_spread(training *run, gb_node workers)
{
    uint64_t threads = 0;
    for (size_t i = 0; i < gb_length(workers); i++) {
        gb_reader in = gb_read(gb_item(workers, i), &(gb_error){0});
        if (!gb_has(in.map, "job"))
            threads += gb_opt_u64(&in, "threads", 1, GB_MOST_THREADS, 1);
    }
    run->has_remote_stages = threads > 0;
    run->stage_threads = threads ? threads : gb_cpu_count();
    if (threads)
        run->spread = spread_on_workers;
}

gb_status cluster_files_create(training_job *job, gb_node status, gb_error *err)
{
    enum { PAUSE_MS = 100, PATIENT_PAUSES = 20 };
    training *run = &job->run;
    choose_spread(run, gb_field(status, "workers"));
    GB_AUTO_MSG *later = NULL;
    for (unsigned pauses = 0; !has_a_shard(status); status = gb_root(later)) {
        if (++pauses == PATIENT_PAUSES)
            training_note(run, "Waiting for a shard to hold the job's data");
        if (job->timeout > 0 && pauses * PAUSE_MS > 1000 * job->timeout)
            break;
        GB_TRY(gb_pause(PAUSE_MS, err));
        gb_msg_destroy(&later);
        GB_TRY(gb_client_read(run->client, gb_request_new("shards"), &later, err));
    }
    cleanup_list *list = job->cleanup.list;
    list->cluster = gb_client_cluster(run->client);
    list->files = gb_random_id();
    return shard_store_create(run->client, list->files, gb_field(status, "shards"), run->scratch,
                              &run->files, err);
}

uint64_t cluster_files_of(const job_report *job, gb_node status)
{
    gb_error ignored;
    gb_reader in = gb_read(job->files, &ignored);
    const uint64_t id = gb_opt_u64(&in, "id", 1, UINT64_MAX, 0);
    in = gb_read(status, &ignored);
    const gb_array open = gb_need_array(&in, "files", GB_UINT64);
    for (size_t i = 0; i < open.count; i++)
        if (((const uint64_t *)open.data)[i] == id)
            return id;
    return 0;
}

gb_status cluster_files_open(gb_client *client, const job_report *job, job_files **files,
                             gb_error *err)
{
    return shard_store_open(client, job->files, NULL, files, err);
}
