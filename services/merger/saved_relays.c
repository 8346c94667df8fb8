#include "services/merger/saved_relays.h"

#include "services/merger/checkpoint.h"
#include "services/merger/create.h"
#include "services/merger/functions.h"
#include "services/merger/tables.h"

/* The kinds that changes use. */
static const relay_kind *const kinds[] = {&relay_plain, &relay_create, &relay_psf,
                                          &relay_checkpoint, &relay_pull};

static void save_relay(const relay *pending, bool held, gb_sink *sink)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    gb_put_str(map, "kind", pending->kind->name);
    gb_put_bool(map, "held", held);
    gb_put_bool(map, "needs_rehearsal", pending->needs_rehearsal);
    gb_put_u64(map, "session", pending->ticket.session);
    gb_put_u64(map, "number", pending->ticket.number);
    gb_layout_write(&pending->layout, map);
    const gb_node legs = gb_put_list(map, "legs");
    for (size_t i = 0; i < pending->leg_count; i++) {
        const gb_node leg = gb_put_map(legs, NULL);
        gb_put_u64(leg, "part", pending->legs[i].part);
        gb_put_bool(leg, "answered", pending->legs[i].reply != NULL);
    }
    save_and_destroy(sink, saved);
    sink->message(sink, pending->context);
    for (size_t i = 0; i < pending->leg_count; i++) {
        sink->message(sink, pending->legs[i].request);
        if (pending->legs[i].reply)
            sink->message(sink, pending->legs[i].reply);
    }
}

void relays_save(const merger_state *merger, gb_sink *sink)
{
    for (size_t i = 0; i < relays_count(merger); i++)
        if (relays_at(merger, i)->changes)
            save_relay(relays_at(merger, i), i >= merger->relays.count, sink);
    save_end(sink);
}

static const relay_kind *kind_named(const char *name)
{
    for (size_t i = 0; i < GB_COUNT(kinds); i++)
        if (strcmp(kinds[i]->name, name) == 0)
            return kinds[i];
    return NULL;
}

static gb_status load_leg(merger_state *merger, relay *pending, gb_node saved, bool held,
                          gb_source *source, gb_error *err)
{
    const uint64_t part = gb_u64(saved, "part");
    if (part >= pending->layout.part_count || pending->layout.shards[part] >= merger->shard_count)
        return gb_fail(err, GB_MALFORMED, "a '%s' command is for no shard of this cluster",
                       pending->kind->name);
    relay_leg *leg = &pending->legs[pending->leg_count++];
    *leg = (relay_leg){pending, pending->layout.shards[part], (uint32_t)part};
    GB_TRY(source->message(source, &leg->request, err));
    if (gb_bool(saved, "answered"))
        return source->message(source, &leg->reply, err);
    if (!held) {
        leg->tag = relay_command_tag(gb_u64(gb_root(leg->request), "seq"));
        gb_list_append(&merger->shards[leg->shard].commands, leg);
    }
    return GB_OK;
}

gb_status relays_load_one(merger_state *merger, gb_node saved, gb_source *source, gb_error *err)
{
    gb_layout layout;
    GB_TRY(gb_layout_read(saved, &layout, err));
    const relay_kind *kind = kind_named(gb_str(saved, "kind"));
    const gb_node legs = gb_field(saved, "legs");
    if (!kind || gb_length(legs) < 1 || gb_length(legs) > layout.part_count)
        return gb_fail(err, GB_MALFORMED, "can't resume a '%s' command", gb_str(saved, "kind"));
    const bool held = gb_bool(saved, "held");
    relay *pending = relay_new(kind, &layout, NULL, true);
    gb_list_append(held ? &merger->held : &merger->relays, pending);
    pending->ticket = (gb_ticket){gb_u64(saved, "session"), gb_u64(saved, "number")};
    pending->needs_rehearsal = gb_bool(saved, "needs_rehearsal");
    gb_msg_destroy(&pending->context);
    GB_TRY(source->message(source, &pending->context, err));
    for (size_t i = 0; i < gb_length(legs); i++)
        GB_TRY(load_leg(merger, pending, gb_item(legs, i), held, source, err));
    return GB_OK;
}
