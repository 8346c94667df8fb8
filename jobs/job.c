#include "jobs/job.h"

#include "common/base/text.h"
#include "common/system/cpu.h"
#include "common/system/file.h"
#include "common/system/process.h"
#include "formats/sources/sources.h"
#include "jobs/cluster_files.h"
#include "jobs/cluster_job.h"
#include "jobs/local_job.h"
#include "jobs/local_watch.h"
#include "jobs/origin.h"
#include "jobs/spread.h"
#include "jobs/steps.h"
#include "jobs/stream_job.h"
#include "supervisor/connect.h"
#include "trainers/registry.h"

#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

/* More than these cost more in messages than they gain. Threads use the rest of the cores. */
enum { MOST_DEFAULT_SHARDS = 16, MOST_DEFAULT_WORKERS = 8 };

/* Whatever the cores, so that a run that is resumed elsewhere cuts its input in the same way. */
enum { LOCAL_STAGE_THREADS = 8 };

void job_init(training_job *job, const trainer *kind)
{
    *job = (training_job){{kind, .seed = 1, .create = step_create_object, .spread = spread_here,
                           .stage_threads = LOCAL_STAGE_THREADS},
                          .result = gb_msg_new()};
    training *run = &job->run;
    run->result = gb_root(job->result);
    if (!kind)
        return;
    const unsigned cores = gb_cpu_count();
    job->plan.shards = kind->merger_only ? 1 : GB_MIN(cores, MOST_DEFAULT_SHARDS);
    job->plan.workers = kind->threaded ? 1 : GB_MIN(cores, MOST_DEFAULT_WORKERS);
    kind->describe(run);
    while (run->flags && run->flags[run->own_flags].name)
        run->own_flags++;
    const gb_option flags[] = {
        {"epochs", "N", "passes over the input", .integer = &run->epochs, .least = 1, .most = 1e6},
        {"lr", "X", "the learning rate at the start", .real = &run->lr, .least = 1e-12,
         .most = 1e6},
        {"seed", "N", "for all that is random", .integer = &run->seed},
        {0},
    };
    const gb_option init_flags[] = {
        {"init-from", "MODEL", "start from this model, and add what is new",
         .text = &run->init_from},
        {0},
    };
    const gb_option name_flags[] = {
        {"name", "NAME", "the model's name in the cluster", .text = &run->name},
        {"keep", NULL, "leave the model in the cluster", .on = &run->keep},
        {0},
    };
    training_add_flags(run, flags);
    if (kind->takes_init_from)
        training_add_flags(run, init_flags);
    training_add_flags(run, name_flags);
    merge_rules_describe(&job->rules, run);
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat first;
    struct stat second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* The input may be a folder or a pattern. What is wrong with it is left for its reader to report.
 */
static bool holds_file(const char *input, const char *path)
{
    GB_AUTO(gb_sources_release) gb_sources files = {0};
    bool found = is_same_file(gb_is_stdin(input) ? "/dev/stdin" : input, path);
    if (!gb_is_url(input) && access(path, F_OK) == 0)
        gb_sources_find(&input, 1, (gb_input_watcher){0}, &files, &(gb_error){0});
    for (size_t i = 0; i < files.count; i++)
        found |= is_same_file(files.items[i].path, path);
    return found;
}

static gb_status check_overwrites(const training *run, gb_error *err)
{
    for (size_t i = 0; i < run->inputs.count; i++) {
        if (holds_file(run->inputs.items[i], run->output_path))
            return gb_fail(err, GB_INVALID_ARGUMENT, "-o %s would overwrite an input",
                           run->output_path);
    }
    if (run->valid && holds_file(run->valid, run->output_path))
        return gb_fail(err, GB_INVALID_ARGUMENT, "-o %s would overwrite the file of --valid",
                       run->output_path);
    return GB_OK;
}

static gb_status check_output_name(const training *run, gb_error *err)
{
    if (run->kind->check_output)
        return run->kind->check_output(run->output_path, err);
    if (!gb_has_extension(run->output_path, ".safetensors"))
        return gb_fail(err, GB_INVALID_ARGUMENT, "%s: the model's file must end in .safetensors",
                       run->output_path);
    return GB_OK;
}

gb_status job_check(training_job *job, gb_error *err)
{
    training *run = &job->run;
    const bool writes = !job->detach && run->output_path;
    if (job->streams)
        GB_TRY(stream_job_check(job, err));
    if (writes && !job->streams)
        GB_TRY(check_overwrites(run, err));
    GB_TRY(merge_rules_check(&job->rules, run, err));
    if (run->kind->check)
        GB_TRY(run->kind->check(run, err));
    if (run->keep && !run->name)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--name: --keep needs it");
    if (run->name && gb_name_check(run->name, err) != GB_OK)
        return gb_explain(err, "--name");
    return writes ? check_output_name(run, err) : GB_OK;
}

gb_status job_run(training_job *job, gb_error *err)
{
    training *run = &job->run;
    job->origin = job->streams ? NULL : origin_new(run);
    if (!run->name)
        run->name = job->own_name = gb_format("%s-%08x", run->kind->name, (uint32_t)gb_entropy());
    if (!job->detach && run->output_path)
        GB_TRY(step_open_output(run, err));
    if (job->streams)
        return stream_job_run(job, err);
    return job->merger ? cluster_job_run(job, err) : local_job_run(job, err);
}

/* Drops what the ended job has left, as the clean-up process of one that was not detached would. */
static gb_status drop_leftovers(gb_client *client, const job_report *report, uint64_t files,
                                gb_error *err)
{
    for (size_t i = 0; i < report->owns.count; i++) {
        const uint64_t object = ((const uint64_t *)report->owns.data)[i];
        if (!job_report_keeps(report, object) &&
            gb_client_change(client, gb_request_about("drop", object), NULL, err) != GB_OK &&
            err->code != GB_NOT_FOUND)
            return err->code;
    }
    return cleanup_job_and_objects(client, &(cleanup_list){.files = files}, err);
}

static gb_status attach(training_job *job, gb_error *err)
{
    training *run = &job->run;
    GB_AUTO(job_report_release) job_report report = {0};
    GB_TRY(gb_client_open(job->merger, job->timeout, &run->client, err));
    GB_TRY(job_report_fetch(run->client, job->id, &report, err));
    run->kind = trainer_named(report.kind);
    if (!run->kind)
        return gb_fail(err, GB_UNSUPPORTED, "this release can't write a '%s' model", report.kind);
    /* Writing the model takes the job's files, so their absence is reported before the wait. */
    GB_AUTO_MSG *cluster = NULL;
    GB_TRY(gb_client_read(run->client, gb_request_new("status"), &cluster, err));
    const uint64_t files = cluster_files_of(&report, gb_root(cluster));
    if (files)
        GB_TRY(cluster_files_open(run->client, &report, &run->files, err));
    else if (report.running || report.done)
        return gb_fail(err, GB_NOT_FOUND, "job %" PRIu64 " %s", job->id,
                       report.files.value ? "was fetched before, or its model has been dropped"
                                          : "has no files in the cluster to write a model from");
    run->scratch = gb_strdup(gb_lasting_temporary_directory());
    GB_TRY(check_output_name(run, err));
    GB_TRY(step_open_output(run, err));
    const gb_status status = step_follow(job, NULL, NULL, err);
    if (status == GB_NOT_FOUND)
        return gb_explain(err, "the model of job %" PRIu64 " has been dropped", job->id);
    GB_TRY(status);
    return drop_leftovers(run->client, &report, files, err);
}

gb_status job_attach(training_job *job, uint64_t id, gb_error *err)
{
    step_set_id(job, id);
    return attach(job, err);
}

void job_release(training_job *job)
{
    training *run = &job->run;
    gb_output_destroy(&run->output);
    job_files_destroy(&run->files);
    gb_client_destroy(&run->client);
    cleanup_finish(&job->cleanup);
    gb_free(&run->options);
    gb_free(&run->flags);
    gb_free(&run->scratch);
    gb_free(&job->own_name);
    gb_msg_destroy(&job->result);
    gb_msg_destroy(&job->settings);
    gb_msg_destroy(&job->origin);
}

void job_signal_services(const training_job *job, int signal_number)
{
    const local_cluster *services = job->services;
    if (services)
        local_watch_signal(services, signal_number);
}

gb_status job_cancel(gb_client *client, uint64_t id, gb_msg **reply, gb_error *err)
{
    GB_TRY(gb_client_change(client, gb_request_for_job("cancel_job", id), reply, err));
    gb_reader in = gb_read(gb_root(*reply), err);
    if (strcmp(gb_need_str(&in, "state"), "done") == 0)
        return gb_fail(err, GB_FAILED,
                       "job %" PRIu64
                       " is already done; 'gradbus attach' fetches its model, and cleans up",
                       id);
    return in.status;
}
