#include "trainers/job_files.h"

#include "protocol/constants.h"
#include "protocol/wire.h"
#include "trainers/job_store.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void job_files_destroy(job_files **filesp)
{
    job_files *files = GB_MOVE(*filesp);
    if (!files)
        return;
    job_files_mark(files);
    pthread_mutex_destroy(&files->lock);
    files->destroy(files);
}

void job_files_mark(job_files *files)
{
    gb_list_clear(&files->written, free);
}

void job_files_undo(job_files *files)
{
    for (size_t i = 0; i < files->written.count; i++)
        files->remove(files, files->written.items[i]);
    job_files_mark(files);
    files->generation++;
}

job_file_name job_file_numbered(const char *stem, uint64_t number)
{
    job_file_name name;
    snprintf(name.text, sizeof name.text, "%.40s.%" PRIu64, stem, number);
    return name;
}

static gb_status check_name(const char *name, gb_error *err)
{
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || (name[length] && strchr("._-", name[length])))
        length++;
    if (!isalpha((unsigned char)*name) || name[length] || length >= sizeof(job_file_name))
        return gb_fail(err, GB_INVALID_ARGUMENT, "a job's file can't be named '%.80s'", name);
    return GB_OK;
}

gb_status job_writer_open(job_files *files, const char *name, job_writer **writer, gb_error *err)
{
    GB_TRY(check_name(name, err));
    *writer = gb_alloc(1, sizeof **writer);
    **writer = (job_writer){files, .fd = -1};
    memcpy((*writer)->name.text, name, strlen(name));
    pthread_mutex_lock(&files->lock);
    gb_list_append(&files->written, gb_strdup(name));
    pthread_mutex_unlock(&files->lock);
    return GB_OK;
}

void job_files_remove(job_files *files, const char *name)
{
    if (check_name(name, &(gb_error){0}) == GB_OK)
        files->remove(files, name);
}

gb_status job_writer_add(job_writer *writer, const void *data, size_t size, gb_error *err)
{
    for (const char *from = data; size > 0;) {
        const size_t held = writer->size % JOB_BLOCK_BYTES;
        const size_t taken = GB_MIN(size, JOB_BLOCK_BYTES - held);
        const bool whole = taken == JOB_BLOCK_BYTES;
        if (!whole && !writer->block)
            writer->block = gb_resize(NULL, JOB_BLOCK_BYTES, 1);
        if (!whole)
            memcpy(writer->block + held, from, taken);
        if (held + taken == JOB_BLOCK_BYTES)
            GB_TRY(writer->files->write(writer, writer->size / JOB_BLOCK_BYTES,
                                        whole ? from : writer->block, JOB_BLOCK_BYTES, err));
        writer->size += taken;
        from += taken;
        size -= taken;
    }
    return GB_OK;
}

uint64_t job_writer_size(const job_writer *writer)
{
    return writer->size;
}

gb_status job_writer_commit(job_writer *writer, gb_error *err)
{
    return writer->files->write(writer, writer->size / JOB_BLOCK_BYTES,
                                writer->block ? writer->block : "", writer->size % JOB_BLOCK_BYTES,
                                err);
}

void job_writer_destroy(job_writer **writerp)
{
    job_writer *writer = *writerp;
    if (!writer)
        return;
    if (writer->fd >= 0 && writer->files->discard)
        writer->files->discard(writer);
    free(writer->block);
    gb_free(writerp);
}

gb_status job_files_read(job_files *files, const job_read *reads, size_t count, gb_error *err)
{
    for (size_t i = 0; i < count; i++)
        GB_TRY(check_name(reads[i].name.text, err));
    return files->read(files, reads, count, err);
}

gb_status job_files_put(job_files *files, const char *name, const void *data, size_t size,
                        gb_error *err)
{
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_TRY(job_writer_open(files, name, &writer, err));
    GB_TRY(job_writer_add(writer, data, size, err));
    return job_writer_commit(writer, err);
}

gb_status job_files_get(job_files *files, const char *name, void **data, size_t *size,
                        gb_error *err)
{
    GB_AUTO(gb_free) void *bytes = NULL;
    GB_TRY(check_name(name, err));
    GB_TRY(files->get(files, name, &bytes, size, err));
    ((char *)bytes)[*size] = '\0';
    *data = gb_resize(GB_MOVE(bytes), *size + 1, 1);
    return GB_OK;
}

/* Each frame follows its size. */
gb_status job_files_put_msg(job_files *files, const char *name, gb_msg *msg, gb_error *err)
{
    GB_AUTO(job_writer_destroy) job_writer *writer = NULL;
    GB_TRY(job_writer_open(files, name, &writer, err));
    const gb_bytes *frames;
    const size_t count = gb_msg_encode(msg, &frames);
    for (size_t i = 0; i < count; i++) {
        GB_TRY(job_writer_add(writer, &(uint64_t){frames[i].size}, sizeof(uint64_t), err));
        GB_TRY(job_writer_add(writer, frames[i].data, frames[i].size, err));
    }
    return job_writer_commit(writer, err);
}

gb_status job_files_get_msg(job_files *files, const char *name, gb_msg **msg, gb_error *err)
{
    GB_AUTO(gb_free) void *data = NULL;
    size_t size, count = 0, at = 0;
    GB_TRY(job_files_get(files, name, &data, &size, err));
    GB_AUTO(gb_free) gb_bytes *frames = gb_resize(NULL, GB_MAX_FRAMES, sizeof *frames);
    for (uint64_t length; count < GB_MAX_FRAMES && size - at >= sizeof length; at += length) {
        memcpy(&length, (char *)data + at, sizeof length);
        if (length > size - at - sizeof length)
            break;
        at += sizeof length;
        frames[count++] = (gb_bytes){(char *)data + at, length};
    }
    if (at != size || !count)
        return job_file_damaged(name, err);
    return gb_msg_decode(frames, count, msg, err);
}

gb_status job_file_pin(job_files *files, const char *name, char **path, gb_error *err)
{
    int fd;
    GB_TRY(check_name(name, err));
    GB_TRY(files->open(files, name, &fd, err));
    *path = gb_format("/proc/self/fd/%d", fd);
    return GB_OK;
}

void job_file_unpin(char **path)
{
    if (*path)
        close((int)strtol(strrchr(*path, '/') + 1, NULL, 10));
    gb_free(path);
}
