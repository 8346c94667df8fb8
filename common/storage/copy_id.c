#include "common/storage/copy_id.h"

#include "common/storage/data_dir.h"
#include "common/storage/stream_file.h"
#include "common/system/file.h"
#include "common/system/process.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

typedef struct {
    uint64_t id;
} saved_copy;

static const gb_member schema[] = {GB_REQUIRED(saved_copy, id), {0}};

static gb_status write_draft(int fd, const char *draft, gb_error *err)
{
    GB_AUTO(gb_file_sink_destroy) gb_file_sink *file = gb_file_sink_over(fd, draft);
    gb_sink_record(gb_file_sink_stream(file), schema, &(saved_copy){gb_random_id()});
    GB_TRY(gb_file_sink_finish(file, err));
    return fsync(fd) == 0 ? GB_OK : gb_fail_errno(err, "can't sync %s", draft);
}

static gb_status make(const char *directory, const char *path, gb_error *err)
{
    GB_AUTO(gb_free) char *draft = gb_dir_draft_path(directory, GB_COPY_ID);
    int fd;
    GB_TRY(gb_dir_open_draft(draft, &fd, err));
    const gb_status status = write_draft(fd, draft, err);
    close(fd);
    GB_TRY(status);
    if (rename(draft, path) != 0)
        return gb_fail_errno(err, "can't write %s", path);
    return gb_sync_parent(path, err);
}

gb_status gb_copy_id_get(const char *directory, uint64_t *id, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/" GB_COPY_ID, directory);
    if (access(path, F_OK) != 0)
        GB_TRY(make(directory, path, err));
    GB_AUTO(gb_file_source_destroy) gb_file_source *file = NULL;
    saved_copy saved;
    if (gb_file_source_open(path, &file, err) != GB_OK ||
        gb_source_record(gb_file_source_stream(file), schema, &saved, err) != GB_OK)
        return gb_explain(err, "this copy doesn't know itself; remove %s to start it as a new one",
                          path);
    *id = saved.id;
    return GB_OK;
}

gb_status gb_copy_id_forget(const char *directory, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/" GB_COPY_ID, directory);
    if (unlink(path) == 0)
        return gb_sync_parent(path, err);
    return errno == ENOENT ? GB_OK : gb_fail_errno(err, "can't remove %s", path);
}
