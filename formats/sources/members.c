#include "formats/sources/members.h"

#include "common/base/memory.h"
#include "formats/sources/pattern.h"
#include "formats/sources/unpacker.h"

#include <locale.h>
#include <string.h>

struct gb_members {
    gb_stream *stream; /* of a tar archive */
    gb_file *file;     /* of the others, whose index is at their end */
    gb_unpacker *unpacker;
    gb_input_watcher watcher;
    locale_t utf8;
};

/* One of ARCHIVE_FORMAT_*, or 0. */
static gb_status format_of(gb_stream *stream, int *format, gb_error *err)
{
    bool is_text = false;
    GB_TRY(gb_is_plain_text(stream, &is_text, err));
    if (is_text)
        return GB_OK;
    GB_AUTO(gb_unpacker_destroy) gb_unpacker *unpacker = NULL;
    GB_TRY(gb_unpacker_new(stream, NULL, &unpacker, err));
    gb_libarchive.read_support_format_zip_streamable(unpacker->archive);
    gb_libarchive.read_support_format_7zip(unpacker->archive);
    gb_libarchive.read_support_format_tar(unpacker->archive);
    stream->can_rewind = true;
    struct archive_entry *entry;
    if (gb_unpacker_open(unpacker))
        gb_libarchive.read_next_header(unpacker->archive, &entry); /* may fail for want of seeks */
    /* A block of zeros is an empty tar archive to libarchive, with no variant. */
    if (gb_libarchive.format(unpacker->archive) != ARCHIVE_FORMAT_TAR)
        *format = gb_libarchive.format(unpacker->archive) & ARCHIVE_FORMAT_BASE_MASK;
    gb_stream_rewind(stream);
    return gb_error_take(&unpacker->failure, err);
}

gb_status gb_members_open(gb_stream **stream, const gb_source *stored, gb_input_watcher watcher,
                          gb_members **members, gb_error *err)
{
    int format = 0;
    GB_TRY(format_of(*stream, &format, err));
    if (!format)
        return GB_OK;
    GB_AUTO(gb_members_destroy) gb_members *own = gb_alloc(1, sizeof *own);
    own->stream = GB_MOVE(*stream);
    own->watcher = watcher;
    own->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    /* Without the index, libarchive would pass over a member whose header is damaged. */
    if (format != ARCHIVE_FORMAT_TAR) {
        GB_TRY(stored ? gb_file_open(stored, watcher, &own->file, err)
                      : gb_file_spool(own->stream, &own->file, err));
        gb_stream_destroy(&own->stream);
    }
    GB_TRY(gb_unpacker_new(own->stream, own->file, &own->unpacker, err));
    struct archive *archive = own->unpacker->archive;
    if (format == ARCHIVE_FORMAT_TAR)
        gb_libarchive.read_support_format_tar(archive);
    else if (format == ARCHIVE_FORMAT_ZIP)
        gb_libarchive.read_support_format_zip_seekable(archive);
    else
        gb_libarchive.read_support_format_7zip(archive);
    if (!gb_unpacker_open(own->unpacker)) {
        GB_TRY(gb_error_take(&own->unpacker->failure, err));
        return gb_fail_damaged(own->unpacker->name, "the archive has no index", err);
    }
    *members = GB_MOVE(own);
    return GB_OK;
}

void gb_members_destroy(gb_members **membersp)
{
    gb_members *members = *membersp;
    if (!members)
        return;
    gb_unpacker_destroy(&members->unpacker);
    gb_stream_destroy(&members->stream);
    gb_file_destroy(&members->file);
    if (members->utf8)
        freelocale(members->utf8);
    gb_free(membersp);
}

typedef struct {
    gb_stream stream;
    gb_members *members;
} member_stream;

static gb_status read_member(gb_stream *stream, gb_view *room, gb_error *err)
{
    const gb_members *members = ((member_stream *)stream)->members;
    GB_TRY(gb_input_watch(members->watcher, stream->name, err));
    return gb_unpacker_read(members->unpacker, room, err);
}

/* libarchive lets a tar archive end after any member, and stops before the checksum around it. */
static gb_status check_end_of_tar(const gb_members *members, gb_error *err)
{
    struct archive *archive = members->unpacker->archive;
    if (gb_libarchive.filter_bytes(archive, -1) == gb_libarchive.read_header_position(archive))
        return gb_fail_damaged(members->stream->name, "the archive has no end", err);
    for (gb_view rest = {.size = 1}; rest.size > 0;)
        GB_TRY(gb_stream_take(members->stream, &rest, err));
    return GB_OK;
}

/* Their XML would pass for text. */
static bool is_of_office_document(const char *path)
{
    return strcmp(path, "[Content_Types].xml") == 0 || strcmp(path, "mimetype") == 0 ||
           gb_pattern_match("docProps/*.xml", path) == GB_MATCH ||
           gb_pattern_match("xl/**/*.xml*", path) == GB_MATCH ||
           gb_pattern_match("_rels/.rels", path) == GB_MATCH;
}

static gb_status open_member(gb_members *members, struct archive_entry *entry, const char *path,
                             gb_stream **member, gb_error *err)
{
    const char *archive = members->unpacker->name;
    while (strncmp(path, "./", 2) == 0)
        path += 2;
    if (is_of_office_document(path))
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is an office document, such as an Excel workbook; save it as CSV or as "
                       "plain text",
                       archive);
    GB_AUTO(gb_free) char *name = gb_format("%s/%s", archive, path);
    GB_TRY(gb_check_plain_folder(name, err));
    if (gb_libarchive.entry_filetype(entry) == AE_IFDIR || gb_pattern_match("", path) != GB_MATCH)
        return GB_OK;
    if (gb_libarchive.entry_filetype(entry) != AE_IFREG || gb_libarchive.entry_hardlink(entry))
        return gb_fail(err, GB_UNSUPPORTED, "%s is a link or a device; unpack the archive first",
                       name);
    if (gb_libarchive.entry_is_encrypted(entry))
        return gb_fail(err, GB_UNSUPPORTED, "%s is encrypted; unpack the archive first", name);
    member_stream *own = gb_stream_new(sizeof *own, name, NULL);
    own->stream.produce = read_member;
    own->members = members;
    *member = &own->stream;
    return GB_OK;
}

gb_status gb_members_next(gb_members *members, gb_stream **member, gb_error *err)
{
    for (*member = NULL; !*member;) {
        /* libarchive converts names to the thread's locale, and drops those that it can't. */
        const locale_t before = uselocale(members->utf8);
        struct archive_entry *entry = NULL;
        const int outcome = gb_libarchive.read_next_header(members->unpacker->archive, &entry);
        const bool found = outcome == ARCHIVE_OK || outcome == ARCHIVE_WARN;
        const char *path = found ? gb_libarchive.entry_pathname(entry) : NULL;
        uselocale(before);
        if (outcome == ARCHIVE_EOF && members->unpacker->failure.code == GB_OK)
            return members->stream ? check_end_of_tar(members, err) : GB_OK;
        if (!found)
            return gb_unpacker_fail(members->unpacker, err);
        GB_TRY(open_member(members, entry, path ? path : "?", member, err));
    }
    return GB_OK;
}
