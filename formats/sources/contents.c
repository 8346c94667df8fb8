#include "formats/sources/contents.h"

#include "common/base/memory.h"
#include "formats/sources/decompress.h"
#include "formats/sources/lines.h"

#include <stdlib.h>
#include <string.h>

/* Leaves `stream` NULL if the source is an archive. */
static gb_status open_source(gb_contents *contents, gb_stream **stream, gb_error *err)
{
    const gb_source *source = &contents->source;
    contents->source = gb_source_copy(&contents->sources.items[contents->next++]);
    GB_TRY(gb_file_stream(source, gb_lines_offset(source), contents->watcher, stream, err));
    if (source->end > 0) {
        *stream = gb_lines_in_range(*stream, source);
        contents->is_stored = true;
        return GB_OK;
    }
    GB_TRY(gb_decompress(stream, err));
    contents->is_stored = (source->version || source->read_at) && !(*stream)->below;
    return gb_members_open(stream, contents->is_stored ? source : NULL, contents->watcher,
                           &contents->members, err);
}

/* Leaves `stream` NULL after the last. */
static gb_status open_member(gb_contents *contents, gb_stream **stream, gb_error *err)
{
    GB_TRY(gb_members_next(contents->members, stream, err));
    if (!*stream) {
        gb_members_destroy(&contents->members);
        return GB_OK;
    }
    gb_source *source = &contents->source;
    *source = gb_source_copy(&contents->sources.items[contents->next - 1]);
    gb_source_add_partitions(source, (*stream)->name + strlen(source->name), 0);
    free(source->name);
    source->name = gb_strdup((*stream)->name);
    gb_free(&source->version);
    source->size = 0;
    source->read_at = NULL;
    source->is_part = true;
    contents->is_stored = false;
    return gb_decompress(stream, err);
}

gb_status gb_contents_next(gb_contents *contents, gb_stream **stream, gb_error *err)
{
    *stream = NULL;
    while (contents->members || contents->next < contents->sources.count) {
        GB_AUTO(gb_stream_destroy) gb_stream *fresh = NULL;
        gb_source_release(&contents->source);
        GB_TRY((contents->members ? open_member : open_source)(contents, &fresh, err));
        if (!fresh)
            continue;
        gb_view head;
        GB_TRY(gb_stream_peek(fresh, 1, &head, err));
        if (head.size > 0 || !contents->source.is_part || contents->source.end > 0) {
            contents->gave_any = true;
            *stream = GB_MOVE(fresh);
            return GB_OK;
        }
    }
    if (contents->gave_any || contents->sources.count == 0 || contents->sources.items->has_others)
        return GB_OK;
    const gb_source *first = contents->sources.items;
    return gb_fail(err, GB_MALFORMED, "%s %s empty",
                   first->name ? first->name : gb_input_name_of(first->path),
                   contents->sources.count > 1 ? "and the other files are" : "is");
}

void gb_contents_release(gb_contents *contents)
{
    gb_members_destroy(&contents->members);
    gb_source_release(&contents->source);
}

typedef struct {
    gb_stream stream;
    gb_sources sources;
    gb_contents contents;
} only_member;

static gb_status fail_several(const char *name, const char *one, const char *other, gb_error *err)
{
    return gb_fail(err, GB_UNSUPPORTED, "%s has several files, but one is needed here: %s, %s",
                   name, one, other);
}

static gb_status read_only_member(gb_stream *stream, gb_view *room, gb_error *err)
{
    only_member *own = (only_member *)stream;
    gb_view some;
    GB_TRY(gb_stream_peek(stream->below, 1, &some, err));
    room->size = GB_MIN(room->size, some.size);
    memcpy(room->data, some.data, room->size);
    stream->below->start += room->size;
    GB_AUTO(gb_stream_destroy) gb_stream *second = NULL;
    if (room->size == 0)
        GB_TRY(gb_contents_next(&own->contents, &second, err));
    return second ? fail_several(own->sources.items->name, stream->name, second->name, err) : GB_OK;
}

static void release_only_member(gb_stream *stream)
{
    gb_contents_release(&((only_member *)stream)->contents);
    gb_sources_release(&((only_member *)stream)->sources);
}

gb_status gb_contents_of_one(const char *path, gb_input_watcher watcher, gb_stream **stream,
                             gb_source *source, bool *is_stored, gb_error *err)
{
    only_member *own = gb_stream_new(sizeof *own, "", NULL);
    GB_AUTO(gb_stream_destroy) gb_stream *fresh = &own->stream;
    fresh->produce = read_only_member;
    fresh->release = release_only_member;
    GB_TRY(gb_sources_find(&path, 1, watcher, &own->sources, err));
    if (own->sources.count > 1)
        return fail_several(gb_input_name_of(path), own->sources.items[0].name,
                            own->sources.items[1].name, err);
    own->contents = (gb_contents){own->sources, watcher};
    GB_TRY(gb_contents_next(&own->contents, &fresh->below, err));
    *source = gb_source_copy(&own->contents.source);
    *is_stored = own->contents.is_stored;
    free(fresh->name);
    fresh->name = gb_strdup(source->name);
    *stream = own->contents.members ? GB_MOVE(fresh) : GB_MOVE(fresh->below);
    return GB_OK;
}
