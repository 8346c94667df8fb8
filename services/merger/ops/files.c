#include "services/merger/ops/files.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/jobs.h"

#include <stdlib.h>

enum { UNCLAIMED_MS = 24 * 3600 * 1000 };

typedef struct {
    uint64_t id;
    /* Not saved. */
    uint64_t job, jobs_seen; /* the job that has it, or else the last one that doesn't */
    int64_t used_ms;
    bool closing;
} file_set;

static file_set *find(const merger_state *merger, uint64_t id)
{
    return gb_list_find(&merger->file_sets, &id, gb_compare_id);
}

static void add(merger_state *merger, uint64_t id)
{
    if (find(merger, id))
        return;
    file_set *fresh = gb_alloc(1, sizeof *fresh);
    fresh->id = id;
    gb_list_insert_sorted(&merger->file_sets, &id, gb_compare_id, fresh);
}

gb_status op_open_files(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    const uint64_t id = gb_need_u64(&in, "files", 1, UINT64_MAX);
    GB_TRY(in.status);
    if (merger->file_sets.count >= GB_MAX_FILE_SETS)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "the limit is the files of %d jobs; fetch or cancel some", GB_MAX_FILE_SETS);
    add(merger, id);
    return GB_OK;
}

gb_status op_close_files(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    gb_reader in = gb_read(call->request, err);
    file_set *found = find(merger, gb_need_u64(&in, "files", 1, UINT64_MAX));
    GB_TRY(in.status);
    gb_list_remove(&merger->file_sets, found);
    free(found);
    return GB_OK;
}

bool files_are_open(merger_state *merger, uint64_t id, int64_t now_ms)
{
    file_set *found = find(merger, id);
    if (found)
        found->used_ms = now_ms;
    return found != NULL;
}

gb_status files_answer(const merger_state *merger, gb_node request, gb_node reply, gb_error *err)
{
    if (!gb_has(request, "files"))
        return GB_OK;
    gb_reader in = gb_read(request, err);
    const gb_array ids = gb_need_array(&in, "files", GB_UINT64);
    const gb_node closed = gb_put_list(reply, "closed_files");
    for (size_t i = 0; i < ids.count; i++)
        if (!find(merger, ((const uint64_t *)ids.data)[i]))
            gb_put_u64(closed, NULL, ((const uint64_t *)ids.data)[i]);
    return in.status;
}

static void find_owner(const merger_state *merger, file_set *set)
{
    for (size_t i = merger->jobs.count; i-- > 0;) {
        const job *each = merger->jobs.items[i];
        if (each->id <= set->jobs_seen)
            break;
        if (gb_field_is_u64(gb_field(gb_root(each->settings), "files"), "id", set->id))
            set->job = each->id;
    }
    set->jobs_seen = merger->last_job;
}

/* Once a part of it is dropped, nobody can fetch it. With --keep, that is all a user would drop. */
static bool has_whole_model(const merger_state *merger, const job *done)
{
    for (size_t i = 0; i < done->owned_count; i++)
        if (!catalog_find_id(merger, done->owned[i]))
            return false;
    return catalog_find_id(merger, done->model) != NULL;
}

static bool is_needed(const merger_state *merger, file_set *set, int64_t now_ms)
{
    if (!set->used_ms)
        set->used_ms = now_ms;
    if (!set->job)
        find_owner(merger, set);
    if (!set->job)
        return now_ms - set->used_ms < UNCLAIMED_MS;
    const job *owner = jobs_find(merger, set->job);
    return owner && (owner->state == JOB_RUNNING ||
                     (owner->state == JOB_DONE && has_whole_model(merger, owner)));
}

void files_tick(merger_state *merger, int64_t now_ms)
{
    for (size_t i = 0; i < merger->file_sets.count; i++) {
        file_set *set = merger->file_sets.items[i];
        if (set->closing || is_needed(merger, set, now_ms))
            continue;
        set->closing = true;
        gb_msg *request = gb_request_new("close_files");
        gb_put_u64(gb_root(request), "files", set->id);
        gb_outbox_submit(merger->out, request);
    }
}

void files_report(const merger_state *merger, gb_node map)
{
    const gb_node ids = gb_put_list(map, "files");
    for (size_t i = 0; i < merger->file_sets.count; i++)
        gb_put_u64(ids, NULL, ((const file_set *)merger->file_sets.items[i])->id);
}

gb_status files_load(merger_state *merger, gb_node map, gb_error *err)
{
    if (!gb_has(map, "files"))
        return GB_OK; /* 1.0.0 wrote none */
    gb_reader in = gb_read(map, err);
    const gb_array ids = gb_need_array(&in, "files", GB_UINT64);
    for (size_t i = 0; i < ids.count; i++)
        add(merger, ((const uint64_t *)ids.data)[i]);
    return in.status;
}
