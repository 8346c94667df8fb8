#include "common/storage/snapshot.h"

#include "common/storage/data_dir.h"
#include "common/storage/frame.h"
#include "common/storage/stream_file.h"
#include "common/system/file.h"

#include <stdio.h>
#include <unistd.h>

typedef struct {
    const char *owner;
    uint64_t position, salt, records;
} snapshot_label;

static const gb_member label_schema[] = {GB_REQUIRED(snapshot_label, owner),
                                         GB_REQUIRED(snapshot_label, position),
                                         GB_REQUIRED(snapshot_label, salt),
                                         GB_OPTIONAL(snapshot_label, records),
                                         {0}};

gb_status gb_snapshot_load(gb_snapshot *snapshot, gb_error *err)
{
    const gb_store_options *service = snapshot->service;
    GB_AUTO(gb_free) char *path = gb_dir_path(service->directory, GB_SNAPSHOT, snapshot->position);
    GB_AUTO(gb_file_source_destroy) gb_file_source *file = NULL;
    GB_TRY(gb_file_source_open(path, &file, err));
    gb_source *source = gb_file_source_stream(file);
    GB_AUTO_MSG *first = NULL;
    GB_TRY(source->message(source, &first, err));
    snapshot_label label = {0};
    if (gb_decode(gb_root(first), label_schema, &label, err) != GB_OK ||
        gb_history_read(gb_root(first), snapshot->history, err) != GB_OK)
        return gb_explain(err, "can't load %s", path);
    if (strcmp(label.owner, service->owner) != 0)
        return gb_fail(err, GB_WRONG_CLUSTER, "the data directory %s belongs to %s, not to %s",
                       service->directory, label.owner, service->owner);
    if (label.position != snapshot->position)
        return gb_fail(err, GB_MALFORMED, "%s was written under another name", path);
    snapshot->salt = label.salt;
    snapshot->records = label.records;
    if (service->load(service->context, source, err) != GB_OK)
        return strstr(err->text, path) ? err->code : gb_explain(err, "can't load %s", path);
    return gb_file_source_finish(file, err);
}

gb_status gb_snapshot_write(const gb_snapshot *snapshot, int fd, const char *draft, gb_error *err)
{
    GB_AUTO(gb_file_sink_destroy)
    gb_file_sink *file = gb_file_sink_in_version(fd, draft, GB_LATEST_FORMAT);
    gb_sink *sink = gb_file_sink_stream(file);
    const snapshot_label label = {snapshot->service->owner, snapshot->position, snapshot->salt,
                                  snapshot->records};
    GB_AUTO_MSG *first = gb_msg_new();
    gb_encode(gb_root(first), label_schema, &label);
    gb_history_write(snapshot->history, gb_root(first));
    sink->message(sink, first);
    snapshot->service->save(snapshot->service->context, sink);
    return gb_file_sink_finish(file, err);
}

gb_status gb_snapshot_publish(const gb_snapshot *snapshot, int fd, const char *draft, gb_error *err)
{
    GB_AUTO(gb_free)
    char *path = gb_dir_path(snapshot->service->directory, GB_SNAPSHOT, snapshot->position);
    if (fsync(fd) != 0)
        return gb_fail_errno(err, "can't sync %s", draft);
    GB_TRY(gb_sync_parent(path, err)); /* its journal segment must never be found missing */
    if (rename(draft, path) != 0)
        return gb_fail_errno(err, "can't write %s", path);
    return gb_sync_parent(path, err);
}

gb_status gb_snapshot_save(const gb_snapshot *snapshot, gb_error *err)
{
    GB_AUTO(gb_free) char *draft = gb_dir_draft_path(snapshot->service->directory, GB_SNAPSHOT);
    int fd;
    GB_TRY(gb_dir_open_draft(draft, &fd, err));
    gb_status status = gb_snapshot_write(snapshot, fd, draft, err);
    if (status == GB_OK)
        status = gb_snapshot_publish(snapshot, fd, draft, err);
    if (status != GB_OK)
        unlink(draft);
    close(fd);
    return status;
}
