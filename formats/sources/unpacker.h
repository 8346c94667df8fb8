/* One reader of libarchive's, over a stream or a file. */
#pragma once

#include "formats/sources/file.h"

#include <archive.h>
#include <archive_entry.h>

/* clang-format off */
#define GB_LIBARCHIVE_FUNCTIONS(X) \
    X(entry_filetype) X(entry_is_encrypted) X(entry_hardlink) X(entry_pathname) X(error_string) \
    X(filter_bytes) X(filter_code) X(filter_count) X(format) X(read_data) X(read_free) \
    X(read_header_position) X(read_new) X(read_next_header) X(read_open) \
    X(read_set_seek_callback) X(read_support_filter_bzip2) X(read_support_filter_gzip) \
    X(read_support_filter_lz4) X(read_support_filter_xz) X(read_support_filter_zstd) \
    X(read_support_format_7zip) X(read_support_format_empty) X(read_support_format_raw) \
    X(read_support_format_tar) X(read_support_format_zip_seekable) \
    X(read_support_format_zip_streamable)
/* clang-format on */

/* Filled by the first gb_unpacker_new. */
extern struct gb_libarchive {
#define GB_DECLARE(name) __typeof__(archive_##name) *(name);
    GB_LIBARCHIVE_FUNCTIONS(GB_DECLARE)
#undef GB_DECLARE
} gb_libarchive;

typedef struct {
    struct archive *archive;
    const char *name;  /* borrowed, as are the stream and the file */
    gb_stream *stream; /* one of these two */
    gb_file *file;
    uint64_t offset; /* of the next byte that libarchive gets */
    gb_view block;   /* of the file */
    uint64_t block_offset;
    gb_error failure; /* of the stream or the file */
} gb_unpacker;

/* Whether the stream starts as text does. libarchive would take "PK001,..." for a zip archive. */
gb_status gb_is_plain_text(gb_stream *stream, bool *is_text, gb_error *err);

/* The caller chooses filters or formats, and then opens it. */
gb_status gb_unpacker_new(gb_stream *stream, gb_file *file, gb_unpacker **unpacker, gb_error *err);
bool gb_unpacker_open(gb_unpacker *unpacker);
void gb_unpacker_destroy(gb_unpacker **unpackerp);

/* As a stream's `produce`, for the current entry. */
gb_status gb_unpacker_read(gb_unpacker *unpacker, gb_view *room, gb_error *err);

/* The error for a call of libarchive's that failed. */
gb_status gb_unpacker_fail(gb_unpacker *unpacker, gb_error *err);
gb_status gb_fail_damaged(const char *name, const char *cause, gb_error *err);
