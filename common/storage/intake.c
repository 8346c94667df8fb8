#include "common/storage/intake.h"

#include "common/base/clock.h"
#include "common/storage/data_dir.h"
#include "common/storage/store_private.h"
#include "common/storage/stream_file.h"
#include "common/system/file.h"
#include "protocol/constants.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* In a whole base, until the old files are gone. */
#define OLD_FILES_REMAIN "replaces"

typedef struct {
    uint64_t number, bytes;
} base_file;

static const gb_member file_schema[] = {
    GB_REQUIRED(base_file, number), GB_REQUIRED(base_file, bytes), {0}};

struct gb_intake {
    gb_store *store;
    /* The start of a record that goes on in the next bytes. */
    gb_frame header;
    char *payload;
    size_t filled; /* of both */

    char *folder; /* NULL unless a base is open */
    uint64_t base_id, salt;
    base_file *files; /* the snapshot, and then those of jobs */
    size_t file_count, file;
    uint64_t offset;
    int fd;
};

gb_intake *gb_intake_new(gb_store *store)
{
    gb_intake *intake = gb_alloc(1, sizeof *intake);
    *intake = (gb_intake){store, .fd = -1};
    return intake;
}

static void close_base(gb_intake *intake)
{
    if (intake->fd >= 0)
        close(intake->fd);
    intake->fd = -1;
    if (intake->folder)
        gb_remove_tree(intake->folder);
    gb_free(&intake->folder);
    gb_free(&intake->files);
}

void gb_intake_destroy(gb_intake **intakep)
{
    if (!*intakep)
        return;
    close_base(*intakep);
    free((*intakep)->payload);
    gb_free(intakep);
}

static gb_status append_and_replay(gb_store *store, gb_framed framed, gb_msg *record, gb_error *err)
{
    GB_TRY(gb_store_append_framed(store, framed, err));
    const double began = gb_now_seconds();
    const gb_status status = gb_store_replay(store, framed.header.kind, record, false, err);
    gb_store_applied(store, gb_now_seconds() - began);
    return status == GB_OK ? GB_OK : (err->code = GB_FAILED);
}

static gb_status take_record(gb_intake *intake, const char *payload, gb_error *err)
{
    GB_AUTO_MSG *record = NULL;
    if (gb_frame_decode(&intake->header, payload, &record, err) != GB_OK)
        return err->code = GB_MALFORMED;
    gb_bytes pieces[] = {{0}, {payload, intake->header.size}};
    return append_and_replay(intake->store, (gb_framed){intake->header, pieces, 2}, record, err);
}

gb_status gb_intake_take_large(gb_intake *intake, gb_node large, gb_error *err)
{
    GB_AUTO_MSG *record = NULL;
    GB_TRY(gb_node_enclosed(gb_field(large, "record"), &record, err));
    gb_framed framed = gb_frame_message(record);
    gb_reader in = gb_read(large, err);
    framed.header.kind = (uint8_t)gb_need_u64(&in, "kind", 0, UINT8_MAX);
    GB_TRY(in.status);
    if (intake->filled || !gb_field_is_u64(large, "check", framed.header.payload_check))
        return gb_fail(err, GB_MALFORMED, GB_WRONG_PAYLOAD);
    return append_and_replay(intake->store, framed, record, err);
}

/* Moves as many bytes as there are and as fit. */
static size_t fill(void *into, size_t room, gb_bytes *from)
{
    const size_t size = GB_MIN(room, from->size);
    if (into)
        memcpy(into, from->data, size);
    *from = (gb_bytes){(const char *)from->data + size, from->size - size};
    return size;
}

/* A record that lies whole in the bytes is not copied first. */
static gb_status take_payload(gb_intake *intake, gb_bytes *left, gb_error *err)
{
    const uint64_t size = intake->header.size, had = intake->filled - sizeof(gb_frame);
    if (size > 2 * GB_MAX_MESSAGE_BYTES)
        return gb_fail(err, GB_MALFORMED, "a record is larger than any message");
    if (!intake->payload && size > left->size)
        intake->payload = gb_resize(NULL, size, 1);
    const char *payload = intake->payload ? intake->payload : left->data;
    intake->filled += fill(intake->payload ? intake->payload + had : NULL, size - had, left);
    if (intake->filled < sizeof(gb_frame) + size)
        return GB_OK;
    GB_TRY(take_record(intake, payload, err));
    gb_free(&intake->payload);
    intake->filled = 0;
    return GB_OK;
}

gb_status gb_intake_take_journal(gb_intake *intake, gb_array bytes, gb_error *err)
{
    for (gb_bytes left = {bytes.data, bytes.count}; left.size;) {
        if (intake->filled < sizeof(gb_frame))
            intake->filled += fill((char *)&intake->header + intake->filled,
                                   sizeof(gb_frame) - intake->filled, &left);
        else
            GB_TRY(take_payload(intake, &left, err));
    }
    return GB_OK;
}

gb_status gb_intake_open_base(gb_intake *intake, gb_node base, gb_error *err)
{
    close_base(intake);
    gb_reader in = gb_read(base, err);
    intake->base_id = gb_need_u64(&in, "id", 0, UINT64_MAX);
    intake->salt = gb_need_u64(&in, "salt", 0, UINT64_MAX);
    const gb_node files = gb_need_list(&in, "files");
    GB_TRY(in.status);
    intake->file = intake->offset = 0;
    intake->file_count = GB_MAX(gb_length(files), 1);
    intake->files = gb_alloc(intake->file_count, sizeof *intake->files);
    for (size_t i = 0; i < gb_length(files); i++)
        GB_TRY(gb_decode(gb_item(files, i), file_schema, &intake->files[i], err));
    intake->folder = gb_dir_draft_path(intake->store->options.directory, GB_INCOMING);
    if (mkdir(intake->folder, 0700) != 0)
        return gb_fail_errno(err, "can't make %s", intake->folder);
    return GB_OK;
}

bool gb_intake_has_base(const gb_intake *intake)
{
    return intake->folder != NULL;
}

void gb_intake_ask(const gb_intake *intake, gb_node wanted)
{
    gb_put_u64(wanted, "id", intake->base_id);
    gb_put_u64(wanted, "file", intake->file);
    gb_put_u64(wanted, "offset", intake->offset);
}

static gb_status add_empty_journal(const gb_intake *intake, gb_error *err)
{
    GB_AUTO(gb_journal_close) gb_journal journal = gb_journal_make(intake->folder, true);
    journal.salt = intake->salt;
    GB_TRY(gb_journal_begin_segment(&journal, intake->files[0].number, err));
    return gb_journal_commit(&journal, err);
}

/* The folder's new name says that it is whole. */
static gb_status seal_base(gb_intake *intake, gb_error *err)
{
    GB_AUTO(gb_free)
    char *snapshot = gb_dir_path(intake->folder, GB_SNAPSHOT, intake->files[0].number);
    GB_TRY(gb_stream_file_verify(snapshot, err));
    GB_TRY(add_empty_journal(intake, err));
    GB_AUTO(gb_free) char *marker = gb_format("%s/" OLD_FILES_REMAIN, intake->folder);
    GB_TRY(gb_dir_open_draft(marker, &intake->fd, err));
    GB_TRY(gb_sync_parent(marker, err));
    GB_AUTO(gb_free) char *whole = gb_format("%s/" GB_INCOMING, intake->store->options.directory);
    if (rename(intake->folder, whole) != 0)
        return gb_fail_errno(err, "can't write %s", whole);
    close_base(intake);
    return GB_OK;
}

gb_status gb_intake_take_piece(gb_intake *intake, gb_array piece, bool *whole, gb_error *err)
{
    const base_file *file = &intake->files[intake->file];
    GB_AUTO(gb_free)
    char *path =
        gb_dir_path(intake->folder, intake->file ? GB_JOB_FILES : GB_SNAPSHOT, file->number);
    if (intake->fd < 0)
        GB_TRY(gb_dir_open_draft(path, &intake->fd, err));
    GB_TRY(gb_write_at(intake->fd, path, piece.data, piece.count, intake->offset, err));
    intake->offset += piece.count;
    if (intake->offset < file->bytes)
        return GB_OK;
    if (fsync(intake->fd) != 0)
        return gb_fail_errno(err, "can't sync %s", path);
    close(intake->fd);
    intake->fd = -1;
    intake->offset = 0;
    if (++intake->file < intake->file_count)
        return GB_OK;
    GB_TRY(seal_base(intake, err));
    *whole = true;
    return GB_OK;
}

/* Moves a folder's snapshots, segments and files of jobs into another, or with NULL removes them.
 */
static gb_status move_files(const char *from, const char *to, gb_error *err)
{
    static const char *const kinds[] = {GB_SNAPSHOT, GB_JOURNAL, GB_JOB_FILES};
    for (size_t k = 0; k < GB_COUNT(kinds); k++) {
        GB_AUTO_POSITIONS found = {0};
        GB_TRY(gb_dir_list(from, kinds[k], &found, err));
        for (size_t i = 0; i < found.count; i++) {
            GB_AUTO(gb_free) char *path = gb_dir_path(from, kinds[k], found.at[i]);
            GB_AUTO(gb_free) char *moved = to ? gb_dir_path(to, kinds[k], found.at[i]) : NULL;
            if ((moved ? rename(path, moved) : unlink(path)) != 0)
                return gb_fail_errno(err, "can't move %s away", path);
        }
    }
    return GB_OK;
}

/* Each step is on the disk before the next, and all can be run again after a crash. */
gb_status gb_intake_finish_install(const char *directory, gb_error *err)
{
    GB_AUTO(gb_free) char *draft = gb_dir_draft_path(directory, GB_INCOMING);
    GB_AUTO(gb_free) char *whole = gb_format("%s/" GB_INCOMING, directory);
    GB_AUTO(gb_free) char *marker = gb_format("%s/" OLD_FILES_REMAIN, whole);
    if (access(draft, F_OK) == 0)
        gb_remove_tree(draft);
    if (access(whole, F_OK) != 0)
        return GB_OK;
    GB_TRY(gb_sync_parent(whole, err));
    if (access(marker, F_OK) == 0) {
        GB_TRY(move_files(directory, NULL, err));
        GB_TRY(gb_sync_parent(whole, err));
        if (unlink(marker) != 0)
            return gb_fail_errno(err, "can't remove %s", marker);
    }
    GB_TRY(gb_sync_parent(marker, err));
    GB_TRY(move_files(whole, directory, err));
    GB_TRY(gb_sync_parent(whole, err));
    gb_remove_tree(whole);
    return GB_OK;
}
