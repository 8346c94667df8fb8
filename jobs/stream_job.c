#include "jobs/stream_job.h"

#include "common/base/clock.h"
#include "common/system/file.h"
#include "common/system/process.h"
#include "jobs/local_watch.h"
#include "jobs/scratch.h"
#include "supervisor/connect.h"

/* One process learns, and more shards than these have nothing to do. */
enum { MOST_DEFAULT_SHARDS = 4 };
/* A service that dies this often in this time won't get better. */
enum { MOST_DEATHS = 5, DEATHS_MS = 60000 };

typedef struct {
    training_job *job;
    local_watch services;
    char *data_dir;
    unsigned deaths;
    int64_t first_death_ms;
} stream_host;

static void release(stream_host *host)
{
    gb_client_destroy(&host->job->run.client);
    host->job->services = NULL;
    local_watch_stop(&host->services, true);
    gb_free(&host->data_dir);
}

static void keep_objects(void *context)
{
    cleanup_list *list = ((stream_host *)context)->job->cleanup.list;
    memset(list->objects, 0, sizeof list->objects);
    list->cluster = 0; /* until it makes more, there is nothing to clean up there */
}

/* A stream's own services have a journal, so each comes back with all that it had. */
static gb_status restart_dead(void *context, gb_error *err)
{
    stream_host *host = context;
    local_cluster *local = &host->services.local;
    for (size_t i = 0; i < local->count; i++) {
        if (!local_reap(local, i, err))
            continue;
        if (host->deaths == 0 || gb_now_ms() - host->first_death_ms > DEATHS_MS) {
            host->first_death_ms = gb_now_ms();
            host->deaths = 0;
        }
        if (++host->deaths > MOST_DEATHS) {
            err->code = GB_TIMEOUT;
            return gb_explain(err, "a service keeps dying");
        }
        training_note(&host->job->run, "Starting it again, since %s", err->text);
        GB_TRY(local_respawn(local, &host->job->plan, i, err));
    }
    return GB_OK;
}

static gb_status start_cluster(stream_host *host, gb_error *err)
{
    training_job *job = host->job;
    training *run = &job->run;
    GB_TRY(scratch_choose(job->work_dir, &run->scratch, err));
    GB_TRY(cleanup_start(&job->cleanup,
                         &(cleanup_options){.path = run->scratch, .remove = scratch_remove}, err));
    GB_TRY(scratch_make(run->scratch, err));
    job->plan.data_dir = host->data_dir = gb_format("%s/cluster", run->scratch);
    job->plan.temporary = true;
    job->plan.workers = 0;
    if (!job->has_chosen_shards)
        job->plan.shards = GB_MIN(GB_MAX(job->plan.shards / 2, 1), MOST_DEFAULT_SHARDS);
    job->services = &host->services.local;
    GB_TRY(local_watch_spawn(&host->services, err));
    GB_TRY(local_watch_await(&host->services, err));
    if (job->plan.http)
        training_note(run, "The page is at http://%s/", job->plan.http);
    if (!run->output_path)
        training_note(run, "The model ends with this command; to keep it, give -o or --merger");
    job->stream.check = restart_dead;
    job->stream.saves_after_failure = true;
    return gb_client_open(host->services.endpoint, job->timeout, &run->client, err);
}

static gb_status join_cluster(training_job *job, gb_error *err)
{
    GB_TRY(cleanup_start(&job->cleanup, &(cleanup_options){job->merger, .warn = job->warn}, err));
    job->run.scratch = gb_strdup(job->work_dir ? job->work_dir : gb_lasting_temporary_directory());
    if (job->work_dir)
        GB_TRY(gb_make_directories(job->work_dir, err));
    return gb_client_open(job->merger, job->timeout, &job->run.client, err);
}

gb_status stream_job_check(const training_job *job, gb_error *err)
{
    const training *run = &job->run;
    if (run->inputs.count > 1)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--stream takes one INPUT; name the folder, or put the pattern in quotes");
    if (job->merger && job->run.name == NULL)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--stream needs --name on a running cluster");
    if (job->save_every && !run->output_path)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--save-every needs -o");
    return GB_OK;
}

gb_status stream_job_run(training_job *job, gb_error *err)
{
    GB_AUTO(release) stream_host host = {job, {&job->plan, &job->run}};
    job->stream.host = &host;
    job->stream.keep_objects = keep_objects;
    job->stream.save_every = job->save_every;
    job->stream.timeout = job->timeout;
    GB_TRY(job->merger ? join_cluster(job, err) : start_cluster(&host, err));
    return job->run.kind->stream(&job->run, &job->stream, err);
}
