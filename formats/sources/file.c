#include "formats/sources/file.h"

#include "common/base/memory.h"
#include "common/system/file.h"
#include "formats/sources/disk.h"
#include "formats/sources/download.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

struct gb_file {
    gb_source source;
    gb_input_watcher watcher;
    int fd;           /* -1 unless it is on this machine */
    pthread_t opener; /* the only thread that may ask the watcher */
};

static gb_file *new_file(const gb_source *source, gb_input_watcher watcher)
{
    gb_file *file = gb_alloc(1, sizeof *file);
    *file = (gb_file){gb_source_copy(source), watcher, -1, pthread_self()};
    return file;
}

static gb_status open_on_disk(gb_file *file, gb_error *err)
{
    GB_TRY(gb_disk_open(&file->source, &file->fd, err));
    struct stat info;
    if (fstat(file->fd, &info) != 0 || !S_ISREG(info.st_mode))
        return gb_fail(err, GB_UNSUPPORTED, "%s can only be read from start to end",
                       file->source.name);
    file->source.size = (uint64_t)info.st_size;
    return GB_OK;
}

gb_status gb_file_open(const gb_source *source, gb_input_watcher watcher, gb_file **file,
                       gb_error *err)
{
    GB_AUTO(gb_file_destroy) gb_file *fresh = new_file(source, watcher);
    if (!source->read_at && !gb_is_url(source->path))
        GB_TRY(open_on_disk(fresh, err));
    else if (!source->read_at && !source->version)
        return gb_fail(err, GB_UNSUPPORTED, "%s can only be read from start to end",
                       fresh->source.name);
    *file = GB_MOVE(fresh);
    return GB_OK;
}

gb_status gb_file_spool(gb_stream *stream, gb_file **file, gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/gradbus-XXXXXX", gb_lasting_temporary_directory());
    GB_AUTO(gb_file_destroy)
    gb_file *fresh = new_file(&(gb_source){path, stream->name}, (gb_input_watcher){0});
    fresh->fd = mkostemp(path, O_CLOEXEC);
    if (fresh->fd < 0 || unlink(path) != 0)
        return gb_fail_errno(err, "can't copy %s to %s", stream->name, path);
    for (gb_view some = {.size = 1}; some.size > 0; fresh->source.size += some.size) {
        GB_TRY(gb_stream_take(stream, &some, err));
        if (gb_write_at(fresh->fd, path, some.data, some.size, fresh->source.size, err) != GB_OK)
            return gb_explain(err, "can't copy %s", stream->name);
    }
    *file = GB_MOVE(fresh);
    return GB_OK;
}

void gb_file_destroy(gb_file **filep)
{
    gb_file *file = *filep;
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    gb_source_release(&file->source);
    gb_free(filep);
}

const char *gb_file_name(const gb_file *file)
{
    return file->source.name;
}

uint64_t gb_file_size(const gb_file *file)
{
    return file->source.size;
}

static gb_status download_at(const gb_file *file, gb_view rest, uint64_t offset, gb_error *err)
{
    const bool is_opener = pthread_equal(file->opener, pthread_self());
    GB_AUTO(gb_stream_destroy)
    gb_stream *download = gb_download(&file->source, offset, offset + rest.size,
                                      is_opener ? file->watcher : (gb_input_watcher){0});
    while (rest.size > 0) {
        gb_view some = rest;
        GB_TRY(download->produce(download, &some, err));
        rest = (gb_view){rest.data + some.size, rest.size - some.size};
    }
    return GB_OK;
}

gb_status gb_file_read_at(gb_file *file, void *data, size_t size, uint64_t offset, gb_error *err)
{
    if (offset > file->source.size || size > file->source.size - offset)
        return gb_fail(err, GB_MALFORMED, "%s is truncated or damaged: it points past its own end",
                       file->source.name);
    if (file->source.read_at)
        return file->source.read_at(file->source.context, data, size, offset, err);
    if (file->fd < 0)
        return download_at(file, (gb_view){data, size}, offset, err);
    return gb_read_at(file->fd, file->source.name, data, size, offset, err);
}

typedef struct {
    gb_stream stream;
    gb_file *file;
    uint64_t offset;
} file_stream;

static gb_status read_on(gb_stream *stream, gb_view *room, gb_error *err)
{
    file_stream *own = (file_stream *)stream;
    GB_TRY(gb_input_watch(own->file->watcher, stream->name, err));
    room->size = GB_MIN(room->size, gb_file_size(own->file) - own->offset);
    if (room->size > 0)
        GB_TRY(gb_file_read_at(own->file, room->data, room->size, own->offset, err));
    own->offset += room->size;
    return GB_OK;
}

static void release(gb_stream *stream)
{
    gb_file_destroy(&((file_stream *)stream)->file);
}

gb_status gb_file_stream(const gb_source *source, uint64_t offset, gb_input_watcher watcher,
                         gb_stream **stream, gb_error *err)
{
    enum { LAST_LINE_BYTES = 96 << 10 };
    if (!source->read_at && gb_is_url(source->path)) {
        *stream =
            gb_download(source, offset, source->end ? source->end + LAST_LINE_BYTES : 0, watcher);
        return GB_OK;
    }
    if (!source->read_at)
        return gb_disk_stream(source, offset, watcher, stream, err);
    gb_file *file = new_file(source, watcher);
    file_stream *own = gb_stream_new(sizeof *own, gb_file_name(file), NULL);
    own->stream.produce = read_on;
    own->stream.release = release;
    own->file = file;
    own->offset = GB_MIN(offset, source->size);
    *stream = &own->stream;
    return GB_OK;
}
