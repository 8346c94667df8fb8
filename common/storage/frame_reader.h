/* Reads a file's frames in order. Damage is GB_MALFORMED, and names the file and the offset. */
#pragma once

#include "common/storage/frame.h"

typedef struct {
    int fd;
    char *path;
    uint64_t size;       /* of the file */
    uint64_t base, salt; /* 0 unless the owner sets them */
    gb_frame frame;      /* the header last read */
    uint64_t frame_at;   /* its offset */
    uint64_t offset;     /* of the next byte */
    char *ahead;         /* a copy of the file from `ahead_at` to `ahead_end` */
    uint64_t ahead_at, ahead_end;
    char *payload;
    size_t payload_capacity;
} gb_frame_reader;

#define GB_AUTO_FRAME_READER GB_AUTO(gb_frame_reader_destroy) gb_frame_reader

/* Stands after the preamble, which it doesn't check. */
gb_status gb_frame_reader_open(const char *path, gb_frame_reader **reader, gb_error *err);
void gb_frame_reader_destroy(gb_frame_reader **readerp);

/* Reads a header, and checks that the file is long enough for its payload. */
gb_status gb_frame_next(gb_frame_reader *reader, gb_error *err);

/* Each reads and checks the payload of the current frame. `data` may be NULL. */
gb_status gb_frame_read_message(gb_frame_reader *reader, gb_msg **msg, gb_error *err);
gb_status gb_frame_read_block(gb_frame_reader *reader, void *data, gb_error *err);

/* Reports damage in the current frame. */
gb_status gb_frame_damaged(const gb_frame_reader *reader, const char *how, gb_error *err);

/* Unchecked bytes from anywhere in the file; fast when `offset` rises slowly. */
gb_status gb_frame_peek(gb_frame_reader *reader, void *data, size_t size, uint64_t offset,
                        gb_error *err);
