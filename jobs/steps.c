#include "jobs/steps.h"

#include "common/base/clock.h"
#include "common/net/endpoint_list.h"
#include "common/system/process.h"
#include "jobs/spread.h"

#include <inttypes.h>
#include <math.h>

static const double idle_warning_seconds = 3;

gb_status step_open_output(training *run, gb_error *err)
{
    gb_output_destroy(&run->output);
    return gb_output_open(run->output_path, &run->output, err);
}

/* Once an epoch, within reason. */
static uint64_t tasks_between_validations(uint64_t tasks, uint64_t epochs)
{
    enum { LEAST_VALIDATIONS = 10, MOST_VALIDATIONS = 100 };
    return GB_MAX(tasks / GB_MIN(GB_MAX(epochs, LEAST_VALIDATIONS), MOST_VALIDATIONS), 1);
}

gb_status step_prepare(training_job *job, gb_error *err)
{
    training *run = &job->run;
    /* Threads share rows without locks, so no two runs on several are quite alike. */
    const bool seeded = job->merger && training_flag(run, "seed")->source != GB_FROM_DEFAULT;
    if (!run->threads && run->workers == 1 && (job->one_worker_chosen || seeded))
        run->threads = 1;
    job->settings = gb_msg_new();
    const gb_node settings = gb_root(job->settings);
    gb_put_str(settings, "name", run->name);
    gb_put_bool(settings, "keep", run->keep);
    if (!run->files) {
        gb_put_str(settings, "scratch", run->scratch);
        GB_TRY(job_files_in_folder(run->scratch, &run->files, err));
    }
    GB_TRY(run->kind->prepare(run, settings, &job->tasks, err));
    if (run->valid && !gb_has(settings, "valid_every"))
        gb_put_u64(settings, "valid_every", tasks_between_validations(job->tasks, run->epochs));
    return GB_OK;
}

gb_status step_create_object(training *run, gb_msg *request, bool is_model, gb_msg **reply,
                             gb_error *err)
{
    training_job *job = (training_job *)run;
    GB_AUTO_MSG *taken = request;
    uint64_t *slot = job->cleanup.list->objects;
    while (*slot)
        if (++slot == job->cleanup.list->objects + CLEANUP_MOST_OBJECTS)
            return gb_fail(err, GB_LIMIT_EXCEEDED, "a job can have at most %d objects",
                           CLEANUP_MOST_OBJECTS);
    gb_reader in = gb_read(gb_root(request), err);
    GB_AUTO(gb_free) char *name = gb_strdup(gb_need_str(&in, "name"));
    GB_TRY(in.status);
    if (is_model)
        merge_rules_write(&job->rules, run, gb_root(request));
    const char *draft = cleanup_name_draft(&job->cleanup, run->client);
    gb_put_str(gb_root(request), "name", draft);
    GB_TRY(gb_client_change(run->client, GB_MOVE(taken), reply, err));
    in = gb_read(gb_root(*reply), err);
    *slot = gb_need_u64(&in, "object", 0, UINT64_MAX);
    GB_TRY(in.status);
    return gb_rename(run->client, draft, name, false, err);
}

void step_set_id(training_job *job, uint64_t id)
{
    job->id = id;
    if (job->cleanup.list)
        job->cleanup.list->job = id;
    gb_put_u64(job->run.result, "job", id);
}

gb_status step_submit(training_job *job, gb_node settings, uint64_t model, gb_node reached,
                      gb_error *err)
{
    const uint64_t *objects = job->cleanup.list->objects;
    gb_msg *request = gb_request_new("submit_job");
    gb_put_str(gb_root(request), "kind", job->run.kind->name);
    gb_put_u64(gb_root(request), "tasks", job->tasks);
    gb_put_u64(gb_root(request), "model", model);
    gb_reader prepared = gb_read(settings, err);
    const uint64_t most = GB_MIN(gb_opt_u64(&prepared, "most_workers", 1, UINT64_MAX, UINT64_MAX),
                                 job->max_workers ? job->max_workers : UINT64_MAX);
    if (most < UINT64_MAX)
        gb_put_u64(gb_root(request), "max_workers", most);
    gb_put_copy(gb_root(request), "settings", settings);
    if (job->run.threads)
        gb_put_u64(gb_field(gb_root(request), "settings"), "threads", job->run.threads);
    gb_put_copy(gb_root(request), "progress", reached);
    const gb_node owns = gb_put_list(gb_root(request), "owns");
    for (size_t i = 0; i < CLEANUP_MOST_OBJECTS && objects[i]; i++)
        gb_put_u64(owns, NULL, objects[i]);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(job->run.client, request, &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    step_set_id(job, gb_need_u64(&in, "job", 0, UINT64_MAX));
    return in.status;
}

static void note_metrics(const training *run, const char *title, gb_node metrics)
{
    char text[256] = "";
    for (size_t i = 0, used = 0; i < gb_length(metrics) && used < sizeof text; i++) {
        const char *name;
        gb_number value;
        gb_error ignored;
        if (gb_node_str(gb_key(metrics, i), &name, &ignored) == GB_OK &&
            gb_node_number(gb_item(metrics, i), &value, &ignored) == GB_OK)
            used +=
                (size_t)snprintf(text + used, sizeof text - used, "  %s %.4f", name, value.real);
    }
    training_note(run, "%s:%s", title, text);
}

/* What the listener has been told. */
typedef struct {
    uint64_t reports, validations;
} told;

static void tell_progress(const training_job *job, const job_report *report, told *so_far)
{
    const double share = (double)report->tasks_done / (double)GB_MAX(report->tasks, 1);
    if (report->validations > so_far->validations) {
        so_far->validations = report->validations;
        GB_AUTO(gb_free) char *title = gb_format("Validation at %3.0f%%", floor(100 * share));
        note_metrics(&job->run, title, report->metrics);
    }
    if (job->on_progress)
        job->on_progress(job->run.listener,
                         (job_progress){share, report->examples, job->run.kind->unit,
                                        report->last_error, so_far->reports++ == 0, report->done});
}

static gb_status wait_for_end(training_job *job, job_watcher *watch, void *context,
                              job_report *report, gb_error *err)
{
    const int64_t began_ms = gb_now_ms();
    double worked_at = gb_now_seconds();
    for (told so_far = {0};;) {
        GB_TRY(job_report_fetch(job->run.client, job->id, report, err));
        if (report->running || report->done)
            tell_progress(job, report, &so_far);
        if (!report->running)
            return GB_OK;
        if (watch)
            GB_TRY(watch(context, report, err));
        if (report->active_workers)
            worked_at = gb_now_seconds();
        if (gb_now_seconds() - worked_at > idle_warning_seconds) {
            GB_AUTO(gb_free)
            char *merger = gb_endpoints_word(job->merger ? job->merger : job->plan.listen);
            training_note(&job->run, "Waiting for a worker: start gradbus-worker --merger %s",
                          merger);
            worked_at = INFINITY;
        }
        GB_TRY(gb_pause(spread_pause_ms(gb_now_ms() - began_ms), err));
    }
}

/* A trained model is worth more than its curves, so this can't fail. */
static void tell_curves(const training_job *job, uint64_t model)
{
    GB_AUTO_MSG *reply = NULL;
    if (gb_client_read(job->run.client, gb_request_about("curves", model), &reply,
                       &(gb_error){0}) == GB_OK)
        job->on_curves(gb_field(gb_root(reply), "series"));
}

gb_status step_follow(training_job *job, job_watcher *watch, void *context, gb_error *err)
{
    training *run = &job->run;
    GB_AUTO(job_report_release) job_report report = {0};
    GB_TRY(wait_for_end(job, watch, context, &report, err));
    if (strcmp(report.state, "failed") == 0)
        return gb_fail(err, GB_FAILED, "%s", report.reason);
    if (!report.done)
        return gb_fail(err, GB_FAILED, "job %" PRIu64 " was %s", job->id, report.state);
    training_note(run, "Stopped after %" PRIu64 " merge%s: %s", report.merges,
                  report.merges == 1 ? "" : "s", merge_rules_explain(report.reason));
    if (job->on_curves)
        tell_curves(job, report.model);

    gb_put_str(run->result, "model", run->output_path);
    if (!isnan(report.last_error))
        gb_put_f64(run->result, "last_error", report.last_error);
    gb_put_str(run->result, "reason", report.reason);
    gb_put_u64(run->result, "merges", report.merges);
    if (gb_is_map(report.best_metrics))
        note_metrics(run, "Keeping the best model", report.best_metrics);
    if (report.best_is_start) {
        training_note(run, "That is the model of --init-from: training did not improve it");
        gb_put_bool(run->result, "kept_init_from", true);
    }
    gb_put_copy(run->result, "validation", report.best_metrics);
    for (size_t i = 0; job->cleanup.list && i < CLEANUP_MOST_OBJECTS; i++)
        if (job_report_keeps(&report, job->cleanup.list->objects[i]))
            job->cleanup.list->objects[i] = 0;
    if (report.keep)
        gb_put_str(run->result, "name", report.name);
    const trained_job done = {report.settings, report.owns, report.best_step, report.best_is_start};
    return run->kind->save(run, &done, err);
}
