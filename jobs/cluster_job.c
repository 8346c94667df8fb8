#include "jobs/cluster_job.h"

#include "common/base/clock.h"
#include "common/net/endpoint_list.h"
#include "common/system/file.h"
#include "common/system/process.h"
#include "jobs/cluster_files.h"
#include "jobs/origin.h"
#include "jobs/steps.h"
#include "supervisor/connect.h"
#include "trainers/shard_store.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

static const char origin_file[] = "origin";

/* Tells this user's jobs for this output from others, and shows neither. */
static uint64_t digest_command(const training *run)
{
    GB_AUTO(gb_free) char *parent = gb_parent_of(run->output_path);
    GB_AUTO(gb_free) char *absolute = realpath(parent, NULL);
    const char *slash = strrchr(run->output_path, '/');
    GB_AUTO(gb_free)
    char *output =
        gb_format("%s/%s", absolute ? absolute : parent, slash ? slash + 1 : run->output_path);
    return XXH3_64bits_withSeed(output, strlen(output), geteuid()) >> 11;
}

/* The latest job of this user for the same output that has not been fetched. */
static bool find_earlier(const training *run, gb_node status, job_report *found)
{
    const gb_node jobs = gb_field(status, "jobs");
    const uint64_t command = digest_command(run);
    for (size_t i = gb_length(jobs); i-- > 0;)
        if (job_report_read(gb_item(jobs, i), found, &(gb_error){0}) == GB_OK &&
            (found->running || found->done) && cluster_files_of(found, status) &&
            gb_field_is_u64(found->settings, "command", command))
            return true;
    return false;
}

static gb_status adopt(training_job *job, const job_report *earlier, gb_error *err)
{
    training *run = &job->run;
    GB_AUTO_MSG *saved = NULL;
    GB_TRY(cluster_files_open(run->client, earlier, &run->files, err));
    GB_TRY(job_files_get_msg(run->files, origin_file, &saved, err));
    const gb_node origin = gb_root(saved);
    const uint64_t id = earlier->job;
    bool unchecked = false;
    if (origin_compare(origin, gb_root(job->origin), err) != GB_OK ||
        origin_compare_times(origin, gb_root(job->origin), &unchecked, err) != GB_OK) {
        const gb_error why = *err;
        return gb_fail(err, why.code,
                       "can't resume job %" PRIu64 ": %s. 'gradbus attach %" PRIu64
                       "' fetches it as it is",
                       id, why.text, id);
    }
    cleanup_list *list = job->cleanup.list;
    *list = (cleanup_list){true, gb_client_cluster(run->client)};
    for (size_t i = 0; i < GB_MIN(earlier->owns.count, CLEANUP_MOST_OBJECTS); i++)
        list->objects[i] = ((const uint64_t *)earlier->owns.data)[i];
    list->files = shard_store_id(run->files);
    step_set_id(job, id);
    training_note(run, "Resuming job %" PRIu64 "%s", id,
                  unchecked ? ", with the data that it was piped before" : "");
    return GB_OK;
}

static gb_status submit(training_job *job, gb_node status, gb_error *err)
{
    training *run = &job->run;
    GB_TRY(gb_client_check_name_is_free(run->client, run->name, err));
    run->workers = GB_MAX(gb_length(gb_field(status, "workers")), 1);
    if (job->max_workers)
        run->workers = GB_MIN(run->workers, job->max_workers);
    GB_TRY(cluster_files_create(job, status, err));
    GB_TRY(step_prepare(job, err));
    const gb_node settings = gb_root(job->settings);
    shard_store_describe(run->files, gb_put_map(settings, "files"));
    if (!job->detach) {
        gb_put_u64(settings, "command", digest_command(run));
        GB_TRY(job_files_put_msg(run->files, origin_file, job->origin, err));
    }
    shard_store_start_sync(run->files);
    uint64_t model;
    GB_TRY(run->kind->create(run, settings, &model, err));
    GB_TRY(shard_store_sync(run->files, err));
    /* Others can see the job before the reply comes, so a signal must not take it back. */
    GB_TRY(gb_check_interrupt(NULL, err));
    gb_client_on_wait(run->client, NULL, NULL);
    GB_TRY(step_submit(job, settings, model, (gb_node){0}, err));
    job->cleanup.list->cancelled = run->keep;
    gb_client_on_wait(run->client, gb_check_interrupt, NULL);
    training_note(run, "Job %" PRIu64 " is training '%s'", job->id, run->name);
    return GB_OK;
}

static gb_status submit_or_adopt(training_job *job, gb_error *err)
{
    const training *run = &job->run;
    GB_AUTO_MSG *status = NULL;
    GB_TRY(gb_client_read(run->client, gb_request_new("status"), &status, err));
    if (job->detach)
        return submit(job, gb_root(status), err);
    job_report earlier;
    const bool found = find_earlier(run, gb_root(status), &earlier);
    if (found && job->resume)
        return adopt(job, &earlier, err);
    if (found)
        training_note(run,
                      "Job %" PRIu64 " for the same output is still in the cluster; --resume would "
                      "go on with it",
                      earlier.job);
    else if (job->resume)
        training_note(run, "The cluster has no job for this output, so training starts "
                           "from the beginning");
    return submit(job, gb_root(status), err);
}

typedef struct {
    training_job *job;
    double began_at;
    uint64_t tasks_done;
    double quiet_since; /* of the last news; infinity once the wait has been explained */
} follower;

static gb_status explain_wait(follower *self, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(self->job->run.client, gb_request_new("shards"), &reply, err));
    self->quiet_since = gb_now_seconds();
    const gb_node shards = gb_field(gb_root(reply), "shards");
    for (size_t i = 0; i < gb_length(shards); i++) {
        gb_reader in = gb_read(gb_item(shards, i), err);
        const char *state = gb_need_str(&in, "state");
        GB_TRY(in.status);
        if (strcmp(state, "up") == 0)
            continue;
        training_note(&self->job->run, "Waiting for shard %zu, which is %s", i, state);
        self->quiet_since = INFINITY;
    }
    return GB_OK;
}

static gb_status watch(void *context, const job_report *report, gb_error *err)
{
    static const double patience_seconds = 3;
    follower *self = context;
    const double now = gb_now_seconds();
    if (now - self->began_at >= JOB_SECONDS_WORTH_KEEPING)
        self->job->cleanup.list->cancelled = true;
    if (report->tasks_done != self->tasks_done)
        self->quiet_since = now;
    self->tasks_done = report->tasks_done;
    return now - self->quiet_since > patience_seconds ? explain_wait(self, err) : GB_OK;
}

/* `lasting` is whether it would outlast a kill -9 by now. */
static bool stays(gb_status status, bool lasting)
{
    if (status == GB_OK || gb_stop_signal() == SIGINT)
        return false;
    if (gb_stop_signal())
        return lasting || gb_stop_signal() == SIGHUP;
    if (status == GB_WRONG_CLUSTER)
        return lasting; /* the merger may yet come back with its data */
    return status != GB_FAILED && status != GB_NOT_FOUND;
}

gb_status cluster_job_run(training_job *job, gb_error *err)
{
    GB_TRY(cleanup_start(&job->cleanup, &(cleanup_options){job->merger, .warn = job->warn}, err));
    job->run.scratch = gb_strdup(job->work_dir ? job->work_dir : gb_lasting_temporary_directory());
    if (job->work_dir)
        GB_TRY(gb_make_directories(job->work_dir, err));
    GB_TRY(gb_client_open(job->merger, job->timeout, &job->run.client, err));
    GB_TRY(submit_or_adopt(job, err));
    cleanup_list *list = job->cleanup.list;
    if (job->detach) {
        list->cancelled = true;
        return GB_OK;
    }
    follower self = {job, gb_now_seconds(), 0, gb_now_seconds()};
    const gb_status status = step_follow(job, watch, &self, err);
    list->cancelled = stays(status, list->cancelled);
    GB_AUTO(gb_free) char *merger = gb_endpoints_word(job->merger);
    if (list->cancelled)
        training_note(&job->run,
                      "The job stays in the cluster. Fetch its model by adding --resume, or with: "
                      "gradbus attach %" PRIu64 " --merger %s -o MODEL",
                      job->id, merger);
    return status;
}
