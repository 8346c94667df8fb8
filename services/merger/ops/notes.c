#include "services/merger/ops/notes.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/memory.h"
#include "services/merger/state/metadata.h"

#include <inttypes.h>

enum { MOST_NOTES = 32 };

static gb_status check_notes(gb_node notes, gb_error *err)
{
    if (gb_length(notes) > MOST_NOTES || memory_of_notes(notes) > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "an object can have %d notes, of %" PRIu64 " bytes in all", MOST_NOTES,
                       GB_MAX_VALUE_BYTES);
    for (size_t i = 0; i < gb_length(notes); i++) {
        const char *name;
        GB_TRY(gb_node_str(gb_key(notes, i), &name, err));
        GB_TRY(gb_name_check(name, err));
        const gb_node note = gb_item(notes, i);
        /* Together, these two names would make the notes look like an array. */
        if (strcmp(name, "frame") == 0 || strcmp(name, "dtype") == 0)
            return gb_fail(err, GB_INVALID_ARGUMENT, "a note can't be named '%s'", name);
        if (gb_node_number(note, &(gb_number){0}, err) != GB_OK &&
            (gb_node_raw_array(note, &(gb_array){0}, err) != GB_OK || gb_length(note) != 2))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "the note '%s' is neither a number nor a raw array", name);
    }
    return GB_OK;
}

gb_status notes_check(gb_node request, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const gb_node notes = gb_opt_map(&in, "notes");
    GB_TRY(in.status);
    return check_notes(notes, err);
}

static gb_node notes_of(const catalog_entry *entry)
{
    return gb_field(gb_root(entry->metadata), "notes");
}

static uint64_t count_in(gb_node notes, const char *name)
{
    gb_reader in = gb_read(notes, &(gb_error){0});
    return notes.value ? gb_opt_u64(&in, name, 0, INT64_MAX, 0) : 0;
}

gb_status op_notes(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const bool contents = gb_opt_bool(&in, "contents");
    GB_TRY(in.status);
    GB_TRY(catalog_check_complete(entry, err));
    gb_put_u64(call->reply, "object", entry->id);
    const gb_node notes = notes_of(entry), shown = gb_put_map(call->reply, "notes");
    for (size_t i = 0; i < gb_length(notes); i++) {
        const char *name;
        GB_TRY(gb_node_str(gb_key(notes, i), &name, err));
        if (contents || !gb_is_map(gb_item(notes, i)))
            gb_put_copy(shown, name, gb_item(notes, i));
    }
    return GB_OK;
}

/* The entry's metadata after a write. It is made anew, since a message only ever grows. */
static gb_msg *metadata_after(const catalog_entry *entry, gb_node request)
{
    GB_AUTO_MSG *both = gb_msg_from(gb_root(entry->metadata));
    const gb_node notes = notes_of(entry).value ? gb_field(gb_root(both), "notes")
                                                : gb_put_map(gb_root(both), "notes");
    gb_put_fields(notes, gb_field(request, "notes"));
    gb_put_u64(notes, "revision", count_in(notes_of(entry), "revision") + 1);
    if (gb_has(request, "error"))
        gb_put_u64(notes, "reports", count_in(notes_of(entry), "reports") + 1);
    return gb_msg_from(gb_root(both));
}

gb_status admit_write_notes(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    const size_t held = memory_of_notes(notes_of(entry));
    const size_t sent = memory_of_notes(gb_field(call->request, "notes"));
    return memory_check(state, sent - GB_MIN(sent, held), err);
}

/* As a model's merge does, so that the page and the metrics show it too. */
static void announce(merger_state *merger, const catalog_entry *entry, double error,
                     gb_node metrics)
{
    gb_msg *event = event_new("progress");
    gb_put_str(gb_root(event), "name", entry->name);
    gb_put_u64(gb_root(event), "object", entry->id);
    gb_put_u64(gb_root(event), "merges", count_in(notes_of(entry), "reports"));
    gb_put_bool(gb_root(event), "converged", false);
    gb_put_f64(gb_root(event), "last_error", error);
    gb_put_copy(gb_root(event), "metrics", metrics);
    events_publish(merger, event);
}

gb_status op_write_notes(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const uint64_t revision = gb_need_u64(&in, "revision", 0, INT64_MAX);
    const bool reports = gb_has(call->request, "error");
    const double error = reports ? gb_need_f64(&in, "error") : 0;
    const gb_node metrics = gb_opt_map(&in, "metrics");
    GB_TRY(in.status);
    GB_TRY(metadata_check(metrics, "metrics", err));
    GB_TRY(notes_check(call->request, err));
    GB_TRY(catalog_check_complete(entry, err));
    if (revision != count_in(notes_of(entry), "revision"))
        return gb_fail(err, GB_ALREADY_EXISTS, "another client has written the notes of '%s'",
                       entry->name);
    GB_AUTO_MSG *fresh = metadata_after(entry, call->request);
    GB_TRY(notes_check(gb_root(fresh), err));
    gb_msg_destroy(&entry->metadata);
    entry->metadata = GB_MOVE(fresh);
    /* A model's tables are of no use without its head, so that must outlast the merger's disk. */
    if (gb_has(gb_field(call->request, "notes"), "head"))
        labels_send(state, entry);
    if (reports)
        announce(state, entry, error, metrics);
    return GB_OK;
}
