#include "common/storage/stream_file.h"

#include "common/storage/frame_reader.h"

#include <stdlib.h>

#define MAGIC "GBSTREAM"

/* A block is stored in frames of this size, so that each is still in the cache for its checksum. */
enum { BLOCK_FRAME_BYTES = 512 << 10, BUFFER_BYTES = 64 << 10 };

struct gb_file_sink {
    gb_sink stream;
    int fd;
    char *path;
    gb_error failure;
    uint64_t written;
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static void flush(gb_file_sink *file, gb_bytes more)
{
    const gb_bytes pieces[] = {{file->buffer, file->buffered}, more};
    if (file->failure.code == GB_OK)
        gb_write_pieces(file->fd, file->path, pieces, more.size ? 2 : 1, file->written,
                        &file->failure);
    file->written += file->buffered + more.size;
    file->buffered = 0;
}

static void put(gb_file_sink *file, gb_bytes bytes)
{
    if (bytes.size > sizeof file->buffer - file->buffered) {
        flush(file, bytes);
    } else if (bytes.size > 0) {
        memcpy(file->buffer + file->buffered, bytes.data, bytes.size);
        file->buffered += bytes.size;
    }
}

static void put_header(gb_file_sink *file, gb_frame header)
{
    header.position = file->written + file->buffered;
    gb_frame_seal(&header, 0);
    put(file, (gb_bytes){&header, sizeof header});
}

static void put_message(gb_sink *sink, gb_msg *msg)
{
    gb_file_sink *file = (gb_file_sink *)sink;
    const gb_framed framed = gb_frame_message(msg);
    put_header(file, framed.header);
    for (size_t i = 1; i < framed.count; i++)
        put(file, framed.pieces[i]);
}

static bool is_all_zeros(const char *bytes, size_t size)
{
    return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static void put_block(gb_sink *sink, const void *data, size_t size)
{
    gb_file_sink *file = (gb_file_sink *)sink;
    for (size_t done = 0; done < size && file->failure.code == GB_OK; done += BLOCK_FRAME_BYTES) {
        const gb_bytes part = {(const char *)data + done, GB_MIN(size - done, BLOCK_FRAME_BYTES)};
        if (is_all_zeros(part.data, part.size)) {
            put_header(file, (gb_frame){.type = GB_FRAME_ZEROS, .parts = (uint32_t)part.size});
            continue;
        }
        put_header(file, (gb_frame){.type = GB_FRAME_BLOCK,
                                    .size = part.size,
                                    .payload_check = gb_checksum(part.data, part.size, 0)});
        put(file, part);
    }
}

gb_file_sink *gb_file_sink_over(int fd, const char *path)
{
    return gb_file_sink_in_version(fd, path, GB_FIRST_FORMAT);
}

gb_file_sink *gb_file_sink_in_version(int fd, const char *path, uint32_t version)
{
    gb_file_sink *file = gb_alloc(1, sizeof *file);
    file->stream = (gb_sink){put_message, put_block};
    file->fd = fd;
    file->path = gb_strdup(path);
    const gb_preamble preamble = gb_preamble_of(MAGIC, version);
    put(file, (gb_bytes){&preamble, sizeof preamble});
    return file;
}

void gb_file_sink_destroy(gb_file_sink **filep)
{
    if (*filep)
        free((*filep)->path);
    gb_free(filep);
}

gb_sink *gb_file_sink_stream(gb_file_sink *file)
{
    return &file->stream;
}

gb_status gb_file_sink_finish(gb_file_sink *file, gb_error *err)
{
    put_header(file, (gb_frame){.type = GB_FRAME_END});
    flush(file, (gb_bytes){0});
    return gb_error_take(&file->failure, err);
}

struct gb_file_source {
    gb_source stream;
    gb_frame_reader *reader;
};

static gb_status get_message(gb_source *source, gb_msg **msg, gb_error *err)
{
    gb_frame_reader *reader = ((gb_file_source *)source)->reader;
    *msg = NULL;
    GB_TRY(gb_frame_next(reader, err));
    return gb_frame_read_message(reader, msg, err);
}

static gb_status get_block(gb_source *source, void *data, size_t size, gb_error *err)
{
    gb_frame_reader *reader = ((gb_file_source *)source)->reader;
    for (size_t done = 0; done < size; done += BLOCK_FRAME_BYTES) {
        char *part = (char *)data + done;
        const size_t wanted = GB_MIN(size - done, BLOCK_FRAME_BYTES);
        GB_TRY(gb_frame_next(reader, err));
        if (reader->frame.type == GB_FRAME_BLOCK && reader->frame.size == wanted)
            GB_TRY(gb_frame_read_block(reader, part, err));
        else if (reader->frame.type != GB_FRAME_ZEROS || reader->frame.parts != wanted)
            return gb_frame_damaged(reader, "a block of another size should come next", err);
        else if (!is_all_zeros(part, wanted)) /* pages that were never written take no memory */
            memset(part, 0, wanted);
    }
    return GB_OK;
}

gb_status gb_file_source_open(const char *path, gb_file_source **file, gb_error *err)
{
    GB_AUTO(gb_file_source_destroy) gb_file_source *fresh = gb_alloc(1, sizeof *fresh);
    fresh->stream = (gb_source){get_message, get_block};
    GB_TRY(gb_frame_reader_open(path, &fresh->reader, err));
    GB_TRY(gb_preamble_check(fresh->reader->fd, path, MAGIC, err));
    *file = GB_MOVE(fresh);
    return GB_OK;
}

void gb_file_source_destroy(gb_file_source **filep)
{
    if (*filep)
        gb_frame_reader_destroy(&(*filep)->reader);
    gb_free(filep);
}

gb_source *gb_file_source_stream(gb_file_source *file)
{
    return &file->stream;
}

static gb_status check_end(const gb_frame_reader *reader, gb_error *err)
{
    if (reader->frame.type != GB_FRAME_END || reader->offset != reader->size)
        return gb_frame_damaged(reader, "the file should end here", err);
    return GB_OK;
}

gb_status gb_file_source_finish(gb_file_source *file, gb_error *err)
{
    GB_TRY(gb_frame_next(file->reader, err));
    return check_end(file->reader, err);
}

gb_status gb_stream_file_verify(const char *path, gb_error *err)
{
    GB_AUTO(gb_file_source_destroy) gb_file_source *file = NULL;
    GB_TRY(gb_file_source_open(path, &file, err));
    for (;;) {
        GB_AUTO_MSG *msg = NULL;
        GB_TRY(gb_frame_next(file->reader, err));
        if (file->reader->frame.type == GB_FRAME_MESSAGE)
            GB_TRY(gb_frame_read_message(file->reader, &msg, err));
        else if (file->reader->frame.type == GB_FRAME_BLOCK)
            GB_TRY(gb_frame_read_block(file->reader, NULL, err));
        else if (file->reader->frame.type != GB_FRAME_ZEROS)
            return check_end(file->reader, err);
    }
}
