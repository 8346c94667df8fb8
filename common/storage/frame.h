/* What every stored file is made of: a preamble, then checksummed frames. See
 * docs/reference/formats.md. */
#pragma once

#include "protocol/wire.h"

/* Snapshots and journals are written in the latest version, since they hold what 1.0.0 would
 * misread. Their frames are as in the first, which the other files keep. The next
 * change to any of them needs a new number. */
enum { GB_FIRST_FORMAT = 1, GB_LATEST_FORMAT = 2 };

typedef struct {
    char magic[8];
    uint32_t version;
    uint32_t check;
} gb_preamble;

gb_preamble gb_preamble_of(const char magic[8], uint32_t version);

/* GB_UNSUPPORTED_VERSION for a sound file of a later version, GB_MALFORMED for any other misfit. */
gb_status gb_preamble_check(int fd, const char *path, const char magic[8], gb_error *err);

typedef enum {
    GB_FRAME_START = 1,
    GB_FRAME_MESSAGE,
    GB_FRAME_BLOCK,
    GB_FRAME_END,
    GB_FRAME_ZEROS,
} gb_frame_type;

typedef struct {
    uint64_t position; /* of this header: the file's base plus its offset */
    uint64_t size;     /* of the payload that follows */
    uint64_t payload_check;
    uint64_t synced; /* journals: all before this position was on the disk when this was written */
    uint32_t boot;   /* journals: stands for the time between two starts of the machine */
    uint32_t parts;  /* of a message, whose payload begins with their sizes; or how many zeros */
    uint8_t type;
    uint8_t kind; /* journals: the record's */
    uint16_t zero;
    uint32_t check;
} gb_frame;

/* A frame to be written. pieces[0] is left for the header. */
typedef struct {
    gb_frame header;
    gb_bytes *pieces;
    size_t count;
} gb_framed;

/* The pieces point into `msg`, and live as gb_msg_encode's frames do. */
gb_framed gb_frame_message(gb_msg *msg);

#define GB_WRONG_PAYLOAD "a frame's contents don't match their checksum"

/* The opposite. It checks the payload, and copies what it needs of it. */
gb_status gb_frame_decode(const gb_frame *frame, const char *payload, gb_msg **msg, gb_error *err);

uint64_t gb_checksum(const void *data, size_t size, uint64_t seed);

/* Sets the header's own checksum. A frame is valid only at its position and under its `salt`. */
void gb_frame_seal(gb_frame *frame, uint64_t salt);
bool gb_frame_is_valid(const gb_frame *frame, uint64_t position, uint64_t salt);

/* Writes the pieces one after another, with as few system calls as will do. A pipe ignores
 * `offset`. */
gb_status gb_write_pieces(int fd, const char *path, const gb_bytes *pieces, size_t count,
                          uint64_t offset, gb_error *err);
