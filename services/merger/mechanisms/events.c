#include "services/merger/mechanisms/events.h"

#include "services/merger/state/curves.h"

enum { KEPT_EVENTS = 1000 };

gb_msg *event_new(const char *kind)
{
    gb_msg *event = gb_msg_new();
    gb_put_str(gb_root(event), "event", kind);
    return event;
}

void events_publish(merger_state *merger, gb_msg *event)
{
    gb_put_u64(gb_root(event), "number", ++merger->last_event);
    gb_outbox_publish(merger->out, gb_msg_from(gb_root(event)));
    gb_error impossible; /* we have just written it */
    curves_add_event(&merger->curves, gb_root(event), &impossible);
    gb_list_append(&merger->events, event);
    if (merger->events.count > KEPT_EVENTS)
        gb_msg_destroy_item(gb_list_remove_at(&merger->events, 0));
}

void events_report(const merger_state *merger, uint64_t since, gb_node list)
{
    const size_t wanted = merger->last_event - GB_MIN(since, merger->last_event);
    const size_t count = merger->events.count;
    for (size_t i = count - GB_MIN(wanted, count); i < count; i++)
        gb_put_copy(list, NULL, gb_root(merger->events.items[i]));
}

void events_save(const merger_state *merger, gb_sink *sink)
{
    gb_msg *saved = gb_msg_new();
    events_report(merger, 0, gb_put_list(gb_root(saved), "events"));
    save_and_destroy(sink, saved);
}

gb_status events_load(merger_state *merger, gb_source *source, gb_error *err)
{
    GB_AUTO_MSG *saved = NULL;
    GB_TRY(source->message(source, &saved, err));
    gb_reader in = gb_read(gb_root(saved), err);
    const gb_node events = gb_need_list(&in, "events");
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(events); i++) {
        GB_TRY(curves_add_event(&merger->curves, gb_item(events, i), err));
        gb_list_append(&merger->events, gb_msg_from(gb_item(events, i)));
    }
    return GB_OK;
}
