#include "trainers/stage_runner.h"

#include "protocol/reader.h"
#include "trainers/shard_store.h"

typedef struct {
    const stage_runner *runner;
    uint64_t id;
    const stage_kind *kind;
    gb_msg *settings; /* NULL if they can't be had */
    gb_error fault;   /* why not */
    stage_history earlier;
    bool reads_input;
    _Atomic bool stopped;
    gb_error stop; /* under the lock */
} serving;

job_file_name stage_settings_file(uint64_t stage)
{
    return job_file_numbered("stage", stage);
}

static bool is_wanted(void *context)
{
    serving *self = context;
    const stage_runner *runner = self->runner;
    if (!self->stopped && shard_store_try_lock(runner->files)) {
        if (!self->stopped)
            self->stopped = runner->check(runner->context, &self->stop) != GB_OK;
        shard_store_unlock(runner->files);
    }
    return !self->stopped;
}

/* Says nothing about the task, which another may well be able to run. */
static bool is_own_trouble(gb_status status)
{
    return status == GB_INTERRUPTED || status == GB_TIMEOUT || status == GB_WRONG_CLUSTER;
}

/* Sends the outcome of a task, which it takes. `*number` is UINT64_MAX if none is left. */
static gb_status lease(serving *self, gb_msg *request, uint64_t *number, gb_error *err)
{
    const stage_runner *runner = self->runner;
    gb_put_u64(gb_root(request), "stage", self->id);
    gb_put_bool(gb_root(request), "sync", false);
    if (runner->worker)
        gb_put_str(gb_root(request), "worker", runner->worker);
    gb_put_plain_array(gb_root(request), "prefer",
                       (gb_array){GB_UINT64, self->earlier.count, self->earlier.numbers});
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(runner->client, request, &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    *number = gb_opt_u64(&in, "task", 0, UINT64_MAX, UINT64_MAX);
    stage_history *history = runner->history;
    if (*number != UINT64_MAX && self->reads_input && history->count < GB_COUNT(history->numbers))
        history->numbers[history->count++] = *number;
    return in.status;
}

/* Puts its outcome into the request for the next. */
static gb_status run_task(serving *self, gb_node settings, uint64_t number, gb_node request,
                          gb_error *err)
{
    GB_AUTO_MSG *result = gb_msg_new();
    const stage_task given = {number,
                              settings,
                              self->runner->files,
                              {is_wanted, self},
                              gb_root(result),
                              self->runner->access};
    gb_error fault = self->fault;
    if (self->settings)
        fault.code = self->kind->run(&given, &fault);
    if (is_own_trouble(fault.code))
        return (*err = fault).code;
    GB_AUTO_MSG *refusal = fault.code == GB_OK ? NULL : gb_refusal_new(&fault);
    gb_put_u64(request, "finished", number);
    gb_put_copy(request, refusal ? "failure" : "result", gb_root(refusal ? refusal : result));
    return GB_OK;
}

static gb_status serve(serving *self, gb_error *err)
{
    job_files *files = self->runner->files;
    /* Reading a message may change it, so each thread has its own. */
    shard_store_lock(files);
    GB_AUTO_MSG *settings = self->settings ? gb_msg_from(gb_root(self->settings)) : NULL;
    shard_store_unlock(files);
    GB_AUTO_MSG *request = gb_request_new("lease_stage");
    while (is_wanted(self)) {
        uint64_t number = UINT64_MAX;
        shard_store_lock(files);
        const gb_status status = lease(self, GB_MOVE(request), &number, err);
        shard_store_unlock(files);
        if (status != GB_OK || number == UINT64_MAX)
            return status;
        request = gb_request_new("lease_stage");
        GB_TRY(run_task(self, gb_root(settings), number, gb_root(request), err));
    }
    return GB_OK;
}

static gb_status serve_on_thread(void *context, size_t piece, unsigned thread, gb_error *err)
{
    (void)piece, (void)thread;
    serving *self = context;
    if (serve(self, err) == GB_OK)
        return GB_OK;
    shard_store_lock(self->runner->files);
    if (!self->stopped)
        self->stop = *err;
    self->stopped = true;
    shard_store_unlock(self->runner->files);
    return GB_OK;
}

gb_status stage_runner_serve(const stage_runner *runner, uint64_t stage, const stage_kind *kind,
                             gb_error *err)
{
    serving self = {runner, stage, kind, .earlier = *runner->history};
    GB_AUTO_MSG *settings = NULL;
    if (!kind)
        gb_error_set(&self.fault, GB_FAILED, "a worker's release can't prepare this kind of job");
    else if (is_own_trouble(job_files_get_msg(runner->files, stage_settings_file(stage).text,
                                              &settings, &self.fault)))
        return (*err = self.fault).code;
    self.settings = settings;
    self.reads_input = gb_has(gb_root(settings), "input");
    if (self.reads_input)
        self.earlier.count = runner->history->count = 0;
    GB_TRY(gb_threads_run(runner->threads, gb_threads_count(runner->threads), serve_on_thread,
                          &self, err));
    return self.stopped ? (*err = self.stop).code : GB_OK;
}
