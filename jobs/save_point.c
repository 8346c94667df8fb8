#include "jobs/save_point.h"

#include "backup/checkpoint.h"
#include "common/base/clock.h"
#include "common/system/process.h"
#include "jobs/report.h"
#include "supervisor/cleanup.h"

#include <math.h>

typedef struct {
    gb_client *client;
    save_point_request request;
    bool ended, busy; /* the job, when it was last paused or let go on */
} saving;

static gb_status pause_job(saving *save, bool paused, gb_msg **reply, gb_error *err)
{
    gb_msg *request = gb_request_for_job("pause_job", save->request.job);
    gb_put_bool(gb_root(request), "paused", paused);
    gb_msg_destroy(reply);
    GB_TRY(gb_client_change(save->client, request, reply, err));
    gb_reader in = gb_read(gb_root(*reply), err);
    save->ended = strcmp(gb_need_str(&in, "state"), "running") != 0;
    save->busy = gb_need_bool(&in, "busy");
    return in.status;
}

static gb_status drain(saving *save, gb_msg **reply, gb_error *err)
{
    enum { POLL_MS = 2 };
    const double deadline = gb_now_seconds() + save->request.patience;
    for (;;) {
        GB_TRY(pause_job(save, save->request.patience > 0, reply, err));
        if (!save->busy || gb_now_seconds() >= deadline)
            return GB_OK;
        GB_TRY(gb_pause(POLL_MS, err));
    }
}

/* The end of a job renames and drops objects, so a checkpoint that it may precede is of no use. */
static gb_status go_on(void *context, gb_error *err)
{
    saving *save = context;
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(pause_job(save, save->request.last, &reply, err));
    return save->ended ? gb_fail(err, GB_FAILED, "the job has ended") : GB_OK;
}

static gb_status note_objects(const saving *save, gb_node record, gb_error *err)
{
    GB_AUTO(job_report_release) job_report job = {0};
    GB_TRY(job_report_fetch(save->client, save->request.job, &job, err));
    const gb_array owns = job.owns;
    gb_put_plain_array(record, "owns", owns);
    gb_put_u64(record, "model", job.model);
    const gb_node names = gb_put_list(record, "names");
    for (size_t i = 0; i < owns.count; i++) {
        GB_AUTO_MSG *object = NULL;
        GB_TRY(gb_client_read(save->client,
                              gb_request_about("lookup", ((const uint64_t *)owns.data)[i]), &object,
                              err));
        gb_put_copy(names, NULL, gb_field(gb_root(object), "name"));
    }
    return GB_OK;
}

static gb_status write_point(saving *save, save_dir *dir, gb_node record, double *seconds,
                             gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_AUTO(checkpoint_dir_release) checkpoint_dir target = {0};
    GB_TRY(note_objects(save, record, err));
    uint64_t checkpoint;
    GB_TRY(save_dir_begin(dir, record, &checkpoint, err));
    GB_AUTO(gb_free) char *path = save_dir_checkpoint(dir, checkpoint);
    GB_TRY(checkpoint_dir_plan(&target, path, false, err));
    /* The progress is read first, so the checkpoint has at least the work that it claims. */
    GB_TRY(drain(save, &reply, err));
    const double began = gb_now_seconds();
    const checkpoint_options options = {.viewed = go_on, .context = save};
    GB_TRY(checkpoint_save(save->client, &target, &options, NULL, err));
    gb_put_copy(record, "progress", gb_field(gb_root(reply), "progress"));
    gb_put_copy(record, "tasks_done", gb_field(gb_root(reply), "tasks_done"));
    GB_TRY(save_dir_commit(dir, record, err));
    *seconds = gb_now_seconds() - began;
    return GB_OK;
}

gb_status save_point_take(gb_client *client, save_dir *dir, save_point_request request,
                          gb_node record, double *seconds, gb_error *err)
{
    saving save = {client, request};
    const gb_status status = write_point(&save, dir, record, seconds, err);
    save_dir_sweep(dir);
    if (status == GB_OK)
        return GB_OK;
    gb_error ignored;
    gb_put_nil(record, "progress");
    go_on(&save, &ignored);
    return save.ended ? GB_OK : status;
}

typedef struct {
    size_t count;
    const uint64_t *before, *after;
} renumbering;

/* In place, in any nesting of lists and maps. */
static void renumber(gb_node node, const renumbering *ids)
{
    for (size_t i = 0; i < gb_length(node); i++)
        renumber(gb_item(node, i), ids);
    if (!node.value || node.value->type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return;
    size_t at = 0;
    while (at < ids->count && ids->before[at] != node.value->via.u64)
        at++;
    if (at < ids->count)
        node.value->via.u64 = ids->after[at];
}

gb_status save_point_restore(gb_client *client, const save_dir *dir, save_record *record,
                             gb_error *err)
{
    gb_array owns;
    if (gb_node_array(record->owns, GB_UINT64, &owns, err) != GB_OK ||
        !gb_is_map(record->progress) || owns.count != gb_length(record->names) ||
        owns.count > CLEANUP_MOST_OBJECTS)
        return gb_fail(err, GB_MALFORMED, "the record in %s is damaged", dir->path);
    GB_AUTO(gb_free) char *path = save_dir_checkpoint(dir, record->checkpoint);
    GB_TRY(checkpoint_restore(client, path, &(restore_options){0}, NULL, err));
    uint64_t fresh[CLEANUP_MOST_OBJECTS];
    for (size_t i = 0; i < owns.count; i++) {
        const char *name;
        GB_AUTO_MSG *object = NULL;
        GB_TRY(gb_node_str(gb_item(record->names, i), &name, err));
        GB_TRY(gb_client_read(client, gb_request_named("lookup", name), &object, err));
        gb_reader in = gb_read(gb_root(object), err);
        fresh[i] = gb_need_u64(&in, "object", 1, UINT64_MAX);
        GB_TRY(in.status);
    }
    const renumbering ids = {owns.count, owns.data, fresh};
    const char *const fields[] = {"owns", "model", "created"};
    for (size_t i = 0; i < GB_COUNT(fields); i++)
        renumber(gb_field(gb_root(record->msg), fields[i]), &ids);
    return save_record_decode(record, err);
}

double save_point_interval(double trained_seconds, double save_seconds, bool after_failure)
{
    /* A young job has little to lose, and a service that has just died may soon die again. */
    const double wanted = after_failure ? 0.25 : fmin(fmax(trained_seconds / 4, 2), 60);
    /* Even if it held training up throughout, saving would cost 2.5%. It doesn't, so a large model
     * is saved every three minutes, while that leaves the disk mostly idle. */
    const double affordable = after_failure ? 0 : fmin(40 * save_seconds, 180);
    return fmax(fmax(wanted, affordable), 4 * save_seconds);
}

gb_status save_point_estimate(gb_client *client, uint64_t shards, uint64_t *bytes, double *seconds,
                              gb_error *err)
{
    static const double bytes_a_second = 200e6;
    *bytes = 0;
    for (int to = GB_TO_MERGER; to < (int)shards; to++) {
        GB_AUTO_MSG *status = NULL;
        gb_pending *asked = gb_client_send(client, to, gb_request_new("status"), false);
        GB_TRY(gb_client_await(client, &asked, &status, err));
        gb_reader in = gb_read(gb_root(status), err);
        *bytes += gb_need_u64(&in, "memory_bytes", 0, UINT64_MAX);
        GB_TRY(in.status);
    }
    *seconds = (double)*bytes / bytes_a_second;
    return GB_OK;
}
