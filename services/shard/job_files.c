#include "services/shard/job_files.h"

#include "common/storage/data_dir.h"
#include "protocol/constants.h"
#include "protocol/job_files.h"
#include "protocol/reader.h"
#include "services/shard/block_log.h"

static gb_status add_log(shard_files *files, uint64_t id, block_log **log, gb_error *err)
{
    if (files->logs.count >= GB_MAX_FILE_SETS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit is the files of %d jobs",
                       GB_MAX_FILE_SETS);
    GB_TRY(block_log_open(files->folder, id, log, err));
    gb_list_insert_sorted(&files->logs, &id, gb_compare_id, *log);
    return GB_OK;
}

gb_status shard_files_open(shard_files *files, gb_error *err)
{
    if (!files->folder || files->opened)
        return GB_OK;
    gb_positions found;
    GB_TRY(gb_dir_list(files->folder, GB_JOB_FILES, &found, err));
    GB_AUTO(gb_free) uint64_t *ids = found.at;
    for (size_t i = 0; i < found.count; i++)
        if (!gb_list_find(&files->logs, &ids[i], gb_compare_id))
            GB_TRY(add_log(files, ids[i], &(block_log *){0}, err));
    files->opened = true;
    return GB_OK;
}

static void close_log(void *log)
{
    block_log_close(&(block_log *){log});
}

void shard_files_release(shard_files *files)
{
    gb_list_clear(&files->logs, close_log);
    files->opened = false;
}

gb_status shard_files_flush(const shard_files *files, gb_error *err)
{
    for (size_t i = 0; i < files->logs.count && gb_outbox_is_replicated(files->out); i++)
        GB_TRY(block_log_flush(files->logs.items[i], err));
    return GB_OK;
}

void shard_files_ask(const shard_files *files, gb_node heartbeat)
{
    const gb_node ids = files->logs.count ? gb_put_list(heartbeat, "files") : (gb_node){0};
    for (size_t i = 0; i < files->logs.count; i++)
        gb_put_u64(ids, NULL, *(const uint64_t *)files->logs.items[i]);
}

static void erase_closed(shard_files *files, gb_node map)
{
    gb_reader in = gb_read(map, &(gb_error){0});
    const gb_array closed = gb_need_array(&in, "closed_files", GB_UINT64);
    for (size_t i = 0; i < closed.count; i++) {
        block_log *log =
            gb_list_find(&files->logs, (const uint64_t *)closed.data + i, gb_compare_id);
        gb_list_remove(&files->logs, log);
        if (log)
            block_log_erase(&log);
    }
}

void shard_files_hear(shard_files *files, gb_node reply)
{
    if (!gb_outbox_is_replicated(files->out)) {
        erase_closed(files, reply);
    } else if (gb_length(gb_field(reply, "closed_files"))) {
        gb_msg *request = gb_request_new("erase_files");
        gb_put_copy(gb_root(request), "closed_files", gb_field(reply, "closed_files"));
        gb_put_bool(gb_root(request), "sync", false);
        gb_outbox_submit(files->out, request);
    }
}

gb_status shard_files_erase(shard_files *files, gb_call *call, gb_error *err)
{
    GB_TRY(shard_files_open(files, err));
    erase_closed(files, call->request);
    return GB_OK;
}

/* NULL if it holds nothing of them. */
static block_log *find_log(shard_files *files, gb_reader *in, uint64_t *id)
{
    if (in->status == GB_OK)
        in->status = shard_files_open(files, in->err);
    *id = gb_need_u64(in, "files", 1, INT64_MAX);
    return gb_list_find(&files->logs, id, gb_compare_id);
}

static gb_status check_name(const char *name, gb_error *err)
{
    return *name && strlen(name) <= GB_MAX_FILE_NAME_BYTES
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT, "a file's name has 1 to %d bytes",
                         GB_MAX_FILE_NAME_BYTES);
}

static gb_status put(shard_files *files, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    uint64_t id;
    block_log *log = find_log(files, &in, &id);
    const block_key key = {gb_need_str(&in, "file"), gb_need_u64(&in, "block", 0, UINT64_MAX)};
    const uint64_t generation = gb_opt_u64(&in, "generation", 0, UINT64_MAX, 0);
    const gb_array data = gb_need_array(&in, "data", GB_UINT8);
    GB_TRY(in.status);
    GB_TRY(check_name(key.name, err));
    if (data.count > GB_FILE_BLOCK_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit is %d bytes in a block",
                       GB_FILE_BLOCK_BYTES);
    const bool is_new = gb_outbox_is_live(files->out) && !gb_field_is_true(in.map, "inherited");
    if ((log || add_log(files, id, &log, err) == GB_OK) &&
        (is_new ? block_log_put : block_log_put_again)(log, key, generation, data.data, data.count,
                                                       err) == GB_OK)
        return GB_OK;
    /* Nothing that frees the disk is under way, so the writer should not wait. */
    if (err->code == GB_DISK_FULL)
        err->code = GB_IO_ERROR;
    return gb_explain(err, "a shard can't store the job's data");
}

gb_status shard_files_put(shard_files *files, gb_call *call, gb_error *err)
{
    const gb_status status = put(files, call, err);
    if (status != GB_IO_ERROR || gb_outbox_is_live(files->out))
        return status;
    /* The block was acknowledged, so this copy must not pass for whole without it. */
    gb_outbox_abandon(files->out, err);
    return status;
}

gb_status shard_files_read(shard_files *files, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    uint64_t id;
    block_log *log = find_log(files, &in, &id);
    const gb_node names = gb_need_list(&in, "names");
    const gb_array numbers = gb_need_array(&in, "ranges", GB_UINT64);
    GB_TRY(in.status);
    const size_t count = gb_length(names);
    const gb_block_range *ranges = numbers.data;
    if (numbers.count != count * GB_BLOCK_RANGE_NUMBERS)
        return gb_fail(err, GB_INVALID_ARGUMENT, "field 'ranges' has 3 numbers for each name");
    block_key *keys = gb_msg_scratch(call->request.msg, (count + 1) * sizeof *keys);
    int64_t *sizes = gb_put_new_array(call->reply, "sizes", GB_INT64, count);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        keys[i].block = ranges[i].block;
        GB_TRY(gb_node_str(gb_item(names, i), &keys[i].name, err));
        const int64_t size = log ? block_log_size(log, keys[i]) : -1;
        const uint64_t rest = (uint64_t)size - GB_MIN(ranges[i].offset, (uint64_t)size);
        sizes[i] = size < 0 ? size : (int64_t)GB_MIN(rest, ranges[i].size);
        total += (uint64_t)GB_MAX(sizes[i], 0);
    }
    if (total > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit is %d MiB in one read",
                       (int)(GB_MAX_VALUE_BYTES >> 20));
    char *to = gb_put_new_array(call->reply, "data", GB_UINT8, total);
    for (size_t i = 0; i < count; to += GB_MAX(sizes[i], 0), i++)
        if (sizes[i] > 0)
            GB_TRY(block_log_read(log, keys[i], ranges[i].offset, to, (size_t)sizes[i], err));
    return GB_OK;
}

gb_status shard_files_remove(shard_files *files, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    block_log *log = find_log(files, &in, &(uint64_t){0});
    const char *stem = gb_need_str(&in, "file");
    const uint64_t generation = gb_opt_u64(&in, "generation", 0, UINT64_MAX, 0);
    GB_TRY(in.status);
    GB_TRY(check_name(stem, err));
    if (log)
        block_log_remove(log, stem, generation);
    return GB_OK;
}

gb_status shard_files_sync(shard_files *files, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    block_log *log = find_log(files, &in, &(uint64_t){0});
    GB_TRY(in.status);
    bool synced = true;
    /* The journal has every block, and each copy syncs that before the reply. */
    if (gb_outbox_is_replicated(files->out))
        gb_outbox_require_sync(files->out);
    if (log && block_log_sync(log, &synced, err) != GB_OK)
        return err->code = GB_IO_ERROR;
    gb_put_bool(call->reply, "synced", synced);
    return GB_OK;
}
