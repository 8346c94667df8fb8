#include "services/worker/worker.h"

#include "common/system/log.h"
#include "common/system/process.h"
#include "services/worker/heartbeat.h"
#include "services/worker/lag.h"
#include "services/worker/staging.h"
#include "services/worker/unsynced.h"
#include "services/worker/work_dirs.h"
#include "trainers/registry.h"
#include "trainers/rounds/rounds.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

static const double goodbye_seconds = 0.5;
/* Without --timeout, how long it waits for a service before it hands its task back. */
static const double patience_seconds = 60;

typedef struct {
    const worker_options *options;
    gb_client *client;
    heartbeat beat;
    unsynced trained;
    lag behind;
    staging stages;
    /* The job that it is set up for. */
    gb_msg *settings;
    job_files *files;
    uint64_t valid_every;
    const trainer *trainer;
    void *state;
    merges rounds;
    gb_threads *threads;
    row_rounds *unfinished; /* the trainer's, once it has trained in rounds */
    bool owes_merge;        /* of this error, which then goes with its next `lease` */
    double error;
} worker;

/* The merger's answer to a request for a task. */
typedef struct {
    uint64_t job, task, tasks, workers, model;
    const char *kind;
    gb_node settings;
    bool merge_may_end, score_start;
} lease;

static const gb_member lease_schema[] = {
    GB_REQUIRED(lease, job),         GB_REQUIRED(lease, task),
    GB_REQUIRED(lease, tasks),       GB_REQUIRED(lease, workers),
    GB_REQUIRED(lease, model),       GB_REQUIRED(lease, kind),
    GB_REQUIRED(lease, settings),    GB_REQUIRED(lease, merge_may_end),
    GB_OPTIONAL(lease, score_start), {0},
};

static gb_status check_wait(void *context, gb_error *err)
{
    heartbeat *beat = &((worker *)context)->beat;
    heartbeat_advance(beat);
    if (gb_stop_signal() || (beat->job && beat->ended_job == beat->job) ||
        (beat->stage && beat->ended_stage == beat->stage))
        return gb_fail(err, GB_INTERRUPTED, "stopped");
    return GB_OK;
}

static gb_msg *own_request(const worker *self, const char *op)
{
    gb_msg *request = gb_request_new(op);
    gb_put_str(gb_root(request), "worker", self->options->name);
    return request;
}

static void close_job(worker *self)
{
    if (self->trainer && self->state)
        self->trainer->close(GB_MOVE(self->state));
    self->unfinished = NULL;
    gb_threads_destroy(&self->threads);
    merges_release(&self->rounds);
    job_files_destroy(&self->files);
    gb_msg_destroy(&self->settings);
    self->beat.open_job = 0;
}

/* Only a cluster that `train` has started for one job shares its folder. */
static gb_status open_files(worker *self, gb_node settings, gb_error *err)
{
    if (gb_has(settings, "files"))
        return staging_take_files(&self->stages, gb_field(settings, "files"), &self->files, err);
    return work_dirs_open_folder(self->options->work_dirs, settings, &self->files, err);
}

static gb_status open_job(worker *self, const lease *leased, gb_error *err)
{
    if (self->beat.open_job == leased->job)
        return GB_OK;
    close_job(self);
    self->trainer = trainer_named(leased->kind);
    if (!self->trainer)
        return gb_fail(err, GB_UNSUPPORTED, "this release can't train '%s'", leased->kind);
    gb_log(GB_LOG_INFO, "working on job %" PRIu64, leased->job);
    self->settings = gb_msg_from(leased->settings);
    self->rounds = (merges){self->client, self->options->name, leased->model};
    GB_TRY(open_files(self, leased->settings, err));
    gb_reader in = gb_read(leased->settings, err);
    self->valid_every = gb_opt_u64(&in, "valid_every", 0, UINT64_MAX, 0);
    const uint64_t threads = gb_opt_u64(&in, "threads", 1, UINT64_MAX, UINT64_MAX);
    GB_TRY(in.status);
    self->threads = gb_threads_new((unsigned)GB_MIN(threads, self->options->threads));
    GB_TRY(
        self->trainer->open(self->client, self->files, gb_root(self->settings), &self->state, err));
    self->beat.open_job = leased->job;
    return GB_OK;
}

static gb_status validate(worker *self, task given, bool is_start, gb_error *err)
{
    GB_AUTO_MSG *score = gb_msg_new();
    GB_TRY(self->trainer->validate(self->state, given, gb_root(score), err));
    gb_put_bool(gb_root(score), "start", is_start);
    GB_TRY(unsynced_wait(&self->trained, err)); /* what it scored may be kept as the best */
    return merges_report_validation(&self->rounds, gb_root(score), err);
}

static gb_status merge_error(worker *self, double error, gb_error *err)
{
    return isnan(error) ? GB_OK
                        : merges_send(&self->rounds, merges_request(&self->rounds, error), err);
}

static void hear_of_rounds(worker *self)
{
    for (int k = 0; k < GB_MAX_SHARDS; k++) {
        const rounds_journal *journal = rounds_journal_of(self->unfinished, (uint32_t)k);
        if (journal->known)
            unsynced_learn(&self->trained, k, journal->position, journal->synced);
    }
}

static bool has_unfinished_tasks(const worker *self)
{
    return self->unfinished && rounds_unfinished_tasks(self->unfinished) > 0;
}

/* A task's last round is trained during the next task. This is for when there is none to come. */
static gb_status settle(worker *self, gb_error *err)
{
    double error;
    GB_TRY(rounds_finish(self->unfinished, &error, err));
    hear_of_rounds(self);
    unsynced_mark_pushed(&self->trained, 0);
    return merge_error(self, error, err);
}

/* Counted from the end, so that the last task is one of them. */
static bool is_scored(const worker *self, task given)
{
    return self->valid_every && self->trainer->validate &&
           (given.count - 1 - given.number) % self->valid_every == 0;
}

/* Leaves the task's last round for later, unless something is to depend on the whole task. */
static gb_status end_rounds(worker *self, const lease *leased, task given, double *error,
                            gb_error *err)
{
    if (leased->merge_may_end || merges_keep_step(&self->rounds) || is_scored(self, given)) {
        GB_TRY(merge_error(self, *error, err));
        GB_TRY(rounds_finish(self->unfinished, error, err));
    } else {
        self->owes_merge = !isnan(self->error = *error);
        *error = NAN;
    }
    hear_of_rounds(self);
    return GB_OK;
}

static gb_status train_round(worker *self, const lease *leased, task given, gb_error *err)
{
    double error;
    if (!merges_is_member(&self->rounds))
        GB_TRY(merges_join(&self->rounds, err));
    if (leased->score_start && self->trainer->validate)
        GB_TRY(validate(self, given, true, err));
    /* The merger can't finish a function that ran on some shards, so the task is trained again. */
    gb_status status;
    do
        status = self->trainer->run(self->state, given, &error, err);
    while (status == GB_MOVED);
    GB_TRY(status);
    if (self->unfinished)
        GB_TRY(end_rounds(self, leased, given, &error, err));
    /* A job's end must find its model on the disks. Otherwise they catch up in their own time. */
    if (leased->merge_may_end)
        GB_TRY(unsynced_wait(&self->trained, err));
    if (!self->unfinished)
        unsynced_ask(&self->trained, false);
    GB_TRY(merge_error(self, error, err));
    return unsynced_hear(&self->trained, err);
}

static gb_status validate_if_due(worker *self, task given, gb_error *err)
{
    /* A job that stops early waits for the score of its last weights. */
    const bool is_last =
        self->valid_every && self->trainer->validate && merges_has_converged(&self->rounds);
    return is_last || is_scored(self, given) ? validate(self, given, false, err) : GB_OK;
}

static gb_status run_final_task(worker *self, const lease *leased, uint64_t parts, gb_error *err)
{
    if (!self->trainer->finish)
        return gb_fail(err, GB_UNSUPPORTED, "'%s' has no final tasks", leased->kind);
    GB_TRY(self->trainer->finish(self->client, leased->settings, leased->tasks - 1 - leased->task,
                                 parts, err));
    GB_TRY(unsynced_wait(&self->trained, err));
    GB_TRY(unsynced_add(&self->trained, leased->job, leased->task, err));
    unsynced_mark_pushed(&self->trained, 0);
    return GB_OK;
}

static gb_status train(worker *self, const lease *leased, gb_error *err)
{
    GB_TRY(open_job(self, leased, err));
    gb_reader in = gb_read(leased->settings, err);
    const uint64_t final_tasks = gb_opt_u64(&in, "final_tasks", 0, leased->tasks, 0);
    GB_TRY(in.status);
    const uint64_t tasks = leased->tasks - final_tasks;
    if (leased->task >= tasks)
        return run_final_task(self, leased, final_tasks, err);
    const task given = {leased->task,  tasks,         GB_MAX(leased->workers, 1),
                        &self->rounds, self->threads, &self->unfinished};
    lag_note_lease(&self->behind, leased->job, given.number, given.workers);
    const gb_status status = train_round(self, leased, given, err);
    if (status == GB_OK || merges_has_converged(&self->rounds))
        GB_TRY(validate_if_due(self, given, err));
    GB_TRY(status);
    GB_TRY(unsynced_add(&self->trained, leased->job, given.number, err));
    unsynced_mark_pushed(&self->trained,
                         self->unfinished ? rounds_unfinished_tasks(self->unfinished) : 0);
    return GB_OK;
}

static gb_status fail_job(worker *self, uint64_t job, gb_error *err)
{
    gb_msg *request = gb_request_new("fail_job");
    gb_put_u64(gb_root(request), "job", job);
    gb_put_str(gb_root(request), "reason", err->text);
    gb_log(GB_LOG_INFO, "job %" PRIu64 " can't go on: %s", job, err->text);
    return gb_client_change(self->client, request, NULL, err);
}

static bool a_shard_is_lost(worker *self)
{
    GB_AUTO_MSG *reply = NULL;
    gb_error ignored;
    if (gb_client_read(self->client, gb_request_new("shards"), &reply, &ignored) != GB_OK)
        return false;
    const gb_node shards = gb_field(gb_root(reply), "shards");
    for (size_t i = 0; i < gb_length(shards); i++) {
        gb_reader in = gb_read(gb_item(shards, i), &ignored);
        if (strcmp(gb_need_str(&in, "state"), "lost") == 0)
            return true;
    }
    return false;
}

static bool is_fault_of_job(worker *self, gb_status status)
{
    /* A power loss takes no more than updates of tasks that the merger doesn't count as done. */
    if (status == GB_DATA_LOST)
        return a_shard_is_lost(self);
    /* A worker that was paused, or is cut off from the merger too, says nothing about the job. */
    if (status == GB_TIMEOUT)
        return self->options->timeout > 0 && !self->beat.warned;
    return status != GB_SESSION_EXPIRED;
}

/* After a task that failed. An error means that the worker must start over, with new sessions. */
static gb_status recover(worker *self, uint64_t job, gb_status status, gb_error *err)
{
    /* Opening may outlast a lease, so a worker that has lost only that must not open again. */
    if (status != GB_INTERRUPTED || !self->beat.open_job || merges_is_member(&self->rounds))
        close_job(self);
    if (self->unfinished)
        rounds_forget(self->unfinished);
    unsynced_forget(&self->trained);
    if (status == GB_INTERRUPTED)
        return GB_OK;
    return is_fault_of_job(self, status) ? fail_job(self, job, err) : status;
}

static gb_status lease_next(worker *self, bool has_trained, gb_msg **reply, gb_error *err)
{
    gb_msg *request = own_request(self, "lease");
    const gb_node finished = unsynced_report(&self->trained, gb_root(request));
    if (has_trained && self->trainer->carry)
        self->trainer->carry(self->state, gb_put_map(finished, "carry"));
    if (has_trained && self->owes_merge)
        gb_put_f64(finished, "error", self->error);
    self->owes_merge = false;
    lag_report(&self->behind, self->unfinished ? 2 : 1, gb_root(request));
    return gb_client_change(self->client, request, reply, err);
}

/* Takes one task after another, until there is none. After an error it must start over. */
static gb_status work(worker *self, gb_error *err)
{
    for (bool has_trained = false; has_trained || !gb_stop_signal();) {
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(lease_next(self, has_trained, &reply, err));
        lease leased = {0};
        if (gb_has(gb_root(reply), "job"))
            GB_TRY(gb_decode(gb_root(reply), lease_schema, &leased, err));
        const uint64_t job = leased.job;
        has_trained = false;
        if (has_unfinished_tasks(self) && job != self->beat.open_job) {
            /* The next request gives up any task that this one brought. */
            const uint64_t earlier = self->beat.job = self->beat.open_job;
            const gb_status status = settle(self, err);
            self->beat.job = 0;
            has_trained = status == GB_OK;
            if (!has_trained)
                GB_TRY(recover(self, earlier, status, err));
            else if (!job)
                GB_TRY(unsynced_wait(&self->trained, err));
            continue;
        }
        if (!job && !self->trained.tasks.count)
            break;
        if (!job) {
            GB_TRY(unsynced_wait(&self->trained, err));
            continue;
        }
        self->beat.job = job;
        const gb_status status = train(self, &leased, err);
        self->beat.job = 0;
        has_trained = status == GB_OK;
        if (!has_trained)
            GB_TRY(recover(self, job, status, err));
    }
    return GB_OK;
}

/* Hands its task back at once, rather than when the lease runs out. */
static void say_goodbye(worker *self)
{
    gb_error ignored;
    gb_client_on_wait(self->client, NULL, NULL);
    gb_client_set_timeout(self->client, goodbye_seconds);
    if (self->beat.sent > 1 || !self->beat.waiting)
        gb_client_change(self->client, own_request(self, "leave"), NULL, &ignored);
}

static void serve_cluster(worker *self, double timeout)
{
    gb_error err;
    gb_status status = GB_OK;
    while (status == GB_OK && !gb_stop_signal()) {
        heartbeat_idle(&self->beat);
        if (self->beat.ended_job == self->beat.open_job)
            close_job(self);
        if (self->beat.files && self->beat.closed_files == self->beat.files)
            staging_release(&self->stages);
        if (!self->beat.work_offered && !self->beat.stage_offered)
            continue;
        status = gb_client_greet(self->client, timeout, &err);
        if (status == GB_OK && self->beat.stage_offered)
            status = staging_serve(&self->stages, &err);
        if (status == GB_OK && self->beat.work_offered)
            status = work(self, &err);
        /* The job stays open until it ends, since another worker's task may come back. */
        merges_release(&self->rounds);
        self->beat.work_offered = false;
    }
    close_job(self);
    staging_release(&self->stages);
    unsynced_forget(&self->trained);
    if (!gb_stop_signal())
        gb_log(GB_LOG_WARNING, "starting over: %s", err.text);
    if (gb_stop_signal() || status == GB_TIMEOUT)
        say_goodbye(self);
    if (!gb_stop_signal() && status == GB_TIMEOUT)
        sleep(1); /* for a worker that can reach the shard to take the task */
}

gb_status worker_run(const worker_options *options, gb_error *err)
{
    const double timeout = options->timeout > 0 ? options->timeout : patience_seconds;
    worker self;
    GB_AUTO(gb_monitor_destroy) gb_monitor *monitor = NULL;
    GB_TRY(gb_monitor_start(&options->monitor, "worker", heartbeat_subject, &self.beat, &monitor,
                            err));
    while (!gb_stop_signal()) {
        self = (worker){options};
        GB_TRY(gb_client_new(options->merger, timeout, &self.client, err));
        gb_client_waive_sync(self.client);
        self.trained.client = self.client;
        heartbeat_start(&self.beat, gb_client_dialer(self.client), options->merger, options->name,
                        monitor);
        self.beat.threads = options->threads;
        self.stages = (staging){options->work_dirs, options->read_from, self.client, &self.beat};
        gb_client_on_wait(self.client, check_wait, &self);
        serve_cluster(&self, timeout);
        heartbeat_stop(&self.beat);
        gb_client_destroy(&self.client);
    }
    return GB_OK;
}
