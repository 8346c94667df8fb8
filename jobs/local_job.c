#include "jobs/local_job.h"

#include "common/base/clock.h"
#include "common/system/process.h"
#include "jobs/local_watch.h"
#include "jobs/origin.h"
#include "jobs/save_point.h"
#include "jobs/scratch.h"
#include "jobs/steps.h"
#include "supervisor/connect.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

/* For the tasks under way to end. With a single worker, that makes a resumed run repeat nothing. */
static const double usual_patience = 30, last_patience = 2;

typedef struct {
    training_job *job;
    training *run; /* the job's */
    local_watch services;
    save_dir dir;
    save_record saved;                /* of the save point to go on from, if there is one */
    gb_msg *created;                  /* the settings that name the job's objects */
    bool running;                     /* the present cluster has the job */
    double began_at, earlier_seconds; /* of the training there, and before */
    double tried_at, save_seconds;    /* of the latest save point; no seconds before the first */
    uint64_t first_bytes;             /* a guess at the size of the first */
    bool warned;
} local_job;

static void release(local_job *self)
{
    gb_client_destroy(&self->run->client);
    self->job->services = NULL;
    local_watch_stop(&self->services, gb_stop_signal() || self->services.broken);
    save_dir_release(&self->dir);
    save_record_release(&self->saved);
    gb_msg_destroy(&self->created);
}

static double percent_saved(const save_record *record)
{
    return floor(100 * (double)record->tasks_done / (double)GB_MAX(record->tasks, 1));
}

static gb_status refuse_resume(const local_job *self, gb_error *err)
{
    const gb_error why = *err;
    return gb_fail(err, why.code, "can't resume the run saved in %s: %s. To start over, remove it",
                   self->dir.path, why.text);
}

static gb_status consider_saved(local_job *self, gb_error *err)
{
    training_job *job = self->job;
    const save_record *record = &self->saved;
    GB_TRY(save_dir_open(&self->dir, job->run.output_path, err));
    if (save_dir_read(&self->dir, &self->saved, err) != GB_OK)
        return refuse_resume(self, err);
    save_dir_sweep(&self->dir);
    if (!record->msg && job->resume)
        training_note(self->run, "Nothing is saved in %s, so training starts from the beginning",
                      self->dir.path);
    if (!record->msg)
        return GB_OK;
    /* A power loss ends the cleanup process too. */
    if (save_dir_wrote(&self->dir, record))
        scratch_remove(record->scratch);
    if (!job->resume && record->seconds >= JOB_SECONDS_WORTH_KEEPING)
        return gb_fail(err, GB_ALREADY_EXISTS,
                       "%s holds %.0f min of an earlier run's training (%.0f%%); add --resume to "
                       "go on from there, or remove it to start over",
                       self->dir.path, record->seconds / 60, percent_saved(record));
    if (!job->resume) {
        training_note(self->run,
                      "Starting over, which replaces the %.0f s of training in %s; --resume would "
                      "go on from there",
                      record->seconds, self->dir.path);
        save_record_release(&self->saved);
        return GB_OK;
    }
    if (origin_compare(record->origin, gb_root(job->origin), err) != GB_OK)
        return refuse_resume(self, err);
    /* The plan depends on them, and the number of workers may have changed. */
    job->run.workers = GB_MAX(record->workers, 1);
    gb_free(&job->own_name);
    job->run.name = job->own_name = gb_strdup(record->name);
    return GB_OK;
}

static gb_status check_prepared(local_job *self, gb_error *err)
{
    training *run = self->run;
    const save_record *record = &self->saved;
    GB_TRY(origin_add_prepared(self->job->origin, run->scratch, err));
    if (origin_compare_prepared(record->origin, gb_root(self->job->origin), err) != GB_OK)
        return refuse_resume(self, err);
    if (record->tasks != self->job->tasks) {
        gb_error_set(err, GB_INVALID_ARGUMENT, "another release has planned it differently");
        return refuse_resume(self, err);
    }
    training_note(run, "Resuming at %.0f%%, from %s", percent_saved(record), self->dir.path);
    gb_put_f64(run->result, "resumed_at", (double)record->tasks_done / (double)self->job->tasks);
    return GB_OK;
}

static gb_status save(local_job *self, double patience, bool last, gb_error *err)
{
    training *run = self->run;
    GB_TRY(origin_add_prepared(self->job->origin, run->scratch, err));
    GB_AUTO(save_record_release) save_record fresh = {gb_msg_new()};
    const gb_node record = gb_root(fresh.msg);
    gb_put_copy(record, "origin", gb_root(self->job->origin));
    gb_put_str(record, "name", run->name);
    origin_put_text(record, "scratch", run->scratch);
    gb_put_u64(record, "workers", run->workers);
    gb_put_u64(record, "tasks", self->job->tasks);
    gb_put_f64(record, "seconds", self->earlier_seconds + gb_now_seconds() - self->began_at);
    gb_put_copy(record, "created", gb_root(self->created));
    const save_point_request request = {self->job->id, patience, last};
    GB_TRY(save_point_take(run->client, &self->dir, request, record, &self->save_seconds, err));
    if (!gb_has(record, "progress"))
        return GB_OK;
    GB_TRY(save_record_decode(&fresh, err));
    save_record_release(&self->saved);
    self->saved = fresh;
    fresh.msg = NULL;
    return GB_OK;
}

static bool is_due(const local_job *self)
{
    const double now = gb_now_seconds();
    const double interval = self->job->save_every
                                ? self->job->save_every
                                : save_point_interval(now - self->began_at, self->save_seconds,
                                                      self->services.had_failure);
    return now - self->tried_at >= interval;
}

/* A save point that fails is no reason to give up the training. */
static gb_status save_if_due(local_job *self, gb_error *err)
{
    training *run = self->run;
    if (is_due(self) && !self->save_seconds)
        GB_TRY(save_point_estimate(run->client, self->services.plan->shards, &self->first_bytes,
                                   &self->save_seconds, err));
    if (!is_due(self))
        return GB_OK;
    const bool alone = self->services.plan->workers == 1 || self->job->max_workers == 1;
    gb_error why;
    /* The first must leave room for the model. A later one frees the room of the one before. */
    gb_status status =
        self->saved.msg ? GB_OK : save_dir_check_room(&self->dir, 2 * self->first_bytes, &why);
    if (status == GB_OK)
        status = save(self, alone ? usual_patience : 0, false, &why);
    self->tried_at = gb_now_seconds();
    GB_TRY(local_watch_check(&self->services, err));
    if (status == GB_OK)
        local_watch_reset_deaths(&self->services);
    else if (!self->warned)
        training_note(run, "Training goes on, but its progress can't be saved: %s", why.text);
    self->warned = status != GB_OK;
    return GB_OK;
}

static gb_status watch(void *context, const job_report *report, gb_error *err)
{
    local_job *self = context;
    GB_TRY(local_watch_check(&self->services, err));
    if (self->services.gave_up)
        return (*err = self->services.cause).code;
    GB_TRY(local_watch_free_tasks(&self->services, self->run->client, err));
    return report->tasks_done > self->saved.tasks_done ? save_if_due(self, err) : GB_OK;
}

static gb_status connect_anew(local_job *self, gb_error *err)
{
    gb_client_destroy(&self->run->client);
    GB_TRY(gb_client_open(self->services.endpoint, self->job->timeout, &self->run->client, err));
    gb_client_on_wait(self->run->client, local_watch_check, &self->services);
    return GB_OK;
}

static gb_status create(local_job *self, gb_node settings, uint64_t *model, gb_error *err)
{
    GB_TRY(self->run->kind->create(self->run, settings, model, err));
    for (size_t i = gb_length(gb_root(self->job->settings)); i < gb_length(settings); i++) {
        const char *key;
        GB_TRY(gb_node_str(gb_key(settings, i), &key, err));
        gb_put_copy(gb_root(self->created), key, gb_item(settings, i));
    }
    return GB_OK;
}

static gb_status restore(local_job *self, gb_node settings, uint64_t *model, gb_error *err)
{
    training *run = self->run;
    save_record *record = &self->saved;
    if (save_point_restore(run->client, &self->dir, record, err) != GB_OK)
        return err->code == GB_INTERRUPTED ? err->code : refuse_resume(self, err);
    gb_array owns;
    GB_TRY(gb_node_array(record->owns, GB_UINT64, &owns, err));
    memcpy(self->job->cleanup.list->objects, owns.data, owns.count * sizeof(uint64_t));
    *model = record->model;
    gb_put_fields(gb_root(self->created), record->created);
    gb_put_fields(settings, gb_root(self->created));
    gb_put_copy(settings, "carry", gb_field(record->progress, "carry"));
    return GB_OK;
}

/* The cluster is about to go, so the model is written beside the scratch directory. */
static void rescue_model(training_job *job)
{
    training *run = &job->run;
    const char *wanted = run->output_path;
    GB_AUTO(gb_free) char *path = NULL;
    gb_error err;
    if (scratch_make_beside(run->scratch, wanted, &path, &err) != GB_OK)
        return;
    run->output_path = path;
    if (step_open_output(run, &err) == GB_OK && step_follow(job, NULL, NULL, &err) == GB_OK)
        training_note(run, "The output can't be written, so the model is in %s", path);
    else
        unlink(path);
    run->output_path = wanted;
}

/* On the cluster that has just been spawned. */
static gb_status attempt(local_job *self, gb_error *err)
{
    training *run = self->run;
    GB_TRY(local_watch_await(&self->services, err));
    GB_TRY(connect_anew(self, err));
    if (self->services.plan->http)
        training_note(run, "The page is at http://%s/", self->services.plan->http);
    GB_AUTO_MSG *settings = gb_msg_from(gb_root(self->job->settings));
    uint64_t model = 0;
    *self->job->cleanup.list = (cleanup_list){0};
    gb_msg_destroy(&self->created);
    self->created = gb_msg_new();
    GB_TRY((self->saved.msg ? restore : create)(self, gb_root(settings), &model, err));
    GB_TRY(step_submit(self->job, gb_root(settings), model, self->saved.progress, err));
    self->running = true;
    self->earlier_seconds = self->saved.seconds;
    self->began_at = self->tried_at = gb_now_seconds();
    const gb_status status = step_follow(self->job, watch, self, err);
    if (status == GB_IO_ERROR || status == GB_DISK_FULL)
        rescue_model(self->job);
    return status;
}

static gb_status start_again(local_job *self, gb_error *err)
{
    training *run = self->run;
    training_note(run, "Starting the cluster again, to go on from %.0f%%, since %s",
                  percent_saved(&self->saved), err->text);
    self->running = false;
    gb_client_destroy(&run->client);
    GB_TRY(step_open_output(run, err));
    return local_watch_spawn(&self->services, err);
}

static gb_status save_at_once(local_job *self, gb_error *err)
{
    GB_TRY(connect_anew(self, err));
    /* A closing terminal and `timeout` each send two, and only Ctrl-C says not to wait. */
    signal(SIGHUP, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    GB_AUTO(job_report_release) job_report report = {0};
    GB_TRY(job_report_fetch(self->run->client, self->job->id, &report, err));
    if (!report.running || report.tasks_done <= self->saved.tasks_done)
        return GB_OK;
    if (!self->services.gave_up)
        training_note(self->run, "Saving the progress; Ctrl-C leaves at once");
    return save(self, last_patience, true, err);
}

static void save_before_leaving(local_job *self)
{
    enum { ECHO_US = 20000 };
    const int first_signal = gb_stop_signal();
    usleep(ECHO_US); /* a signal for the process may be followed by one for its group */
    gb_set_stop_signal(0);
    gb_error why;
    if (save_at_once(self, &why) != GB_OK && why.code != GB_INTERRUPTED)
        training_note(self->run, "The latest progress can't be saved: %s", why.text);
    if (first_signal)
        gb_set_stop_signal(first_signal);
}

static void conclude(local_job *self, gb_status status)
{
    const local_watch *services = &self->services;
    const bool cut_short = gb_stop_signal() || services->gave_up;
    if (status != GB_OK && cut_short && self->running && !services->broken)
        save_before_leaving(self);
    /* A job that has failed by itself would fail again. */
    const bool useless = status == GB_FAILED && !cut_short && self->running && self->saved.msg &&
                         self->saved.seconds < JOB_SECONDS_WORTH_KEEPING;
    if (status == GB_OK || useless)
        save_dir_remove(&self->dir);
    else if (self->saved.msg && (self->running || cut_short))
        training_note(self->run,
                      "Training is saved at %.0f%% in %s. To go on, run the same command with "
                      "--resume",
                      percent_saved(&self->saved), self->dir.path);
}

static gb_status train(local_job *self, gb_error *err)
{
    /* It starts up while the input is read. */
    GB_TRY(local_watch_spawn(&self->services, err));
    GB_TRY(step_prepare(self->job, err));
    if (self->saved.msg)
        GB_TRY(check_prepared(self, err));
    while (attempt(self, err) != GB_OK) {
        if (gb_stop_signal() || !local_watch_may_retry(&self->services, err))
            return err->code;
        GB_TRY(start_again(self, err));
    }
    return GB_OK;
}

gb_status local_job_run(training_job *job, gb_error *err)
{
    training *run = &job->run;
    GB_TRY(scratch_choose(job->work_dir, &run->scratch, err));
    GB_TRY(cleanup_start(&job->cleanup,
                         &(cleanup_options){.path = run->scratch, .remove = scratch_remove}, err));
    GB_AUTO(release) local_job self = {job, run, {&job->plan, run}};
    job->services = &self.services.local;
    job->plan.work_dir = run->scratch;
    run->workers =
        job->max_workers ? GB_MIN(job->plan.workers, job->max_workers) : job->plan.workers;
    GB_TRY(consider_saved(&self, err));
    GB_TRY(scratch_make(run->scratch, err));
    const gb_status status = train(&self, err);
    conclude(&self, status);
    return status;
}
