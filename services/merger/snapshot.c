#include "services/merger/snapshot.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/events.h"
#include "services/merger/mechanisms/jobs.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/lineage.h"
#include "services/merger/mechanisms/move.h"
#include "services/merger/mechanisms/removals.h"
#include "services/merger/mechanisms/rounds.h"
#include "services/merger/mechanisms/shards.h"
#include "services/merger/ops/checkpoint.h"
#include "services/merger/ops/create.h"
#include "services/merger/ops/exchange.h"
#include "services/merger/ops/files.h"
#include "services/merger/ops/functions.h"
#include "services/merger/ops/tables.h"

#include <inttypes.h>

static const gb_member head_schema[] = {
    GB_REQUIRED(merger_state, cluster),
    GB_REQUIRED(merger_state, last_object),
    GB_REQUIRED(merger_state, last_job),
    GB_REQUIRED(merger_state, last_event),
    GB_REQUIRED(merger_state, last_seed),
    GB_OPTIONAL(merger_state, replicas),
    GB_MEMBER(merger_state, last_dry_run, "last_rehearsal", false),
    GB_OPTIONAL(merger_state, term),
    GB_OPTIONAL(merger_state, rebuilding),
    {0}};

/* Relayed changes are saved, so that a restart drives them to their end. These are their kinds. */
static const relay_kind *const kinds[] = {&relay_plain,      &relay_create, &relay_psf,
                                          &relay_checkpoint, &relay_pull,   &relay_label,
                                          &relay_exchange,   &relay_move};

static const gb_member relay_schema[] = {GB_MEMBER(relay, needs_dry_run, "needs_rehearsal", false),
                                         GB_MEMBER(relay, ticket.session, "session", false),
                                         GB_MEMBER(relay, ticket.number, "number", false),
                                         {0}};

static void save_relay(const relay *pending, bool held, gb_sink *sink)
{
    gb_msg *saved = gb_msg_new();
    const gb_node map = gb_root(saved);
    gb_put_str(map, "kind", pending->kind->name);
    gb_put_bool(map, "held", held);
    gb_encode(map, relay_schema, pending);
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

void snapshot_save(void *state, gb_sink *sink)
{
    const merger_state *merger = state;
    gb_msg *head = gb_msg_new();
    gb_put_u64(gb_root(head), "shards", merger->shard_count);
    gb_put_u64(gb_root(head), "records", shards_known(merger));
    gb_encode(gb_root(head), head_schema, merger);
    move_save(merger, gb_root(head));
    removals_save(merger, gb_root(head));
    files_report(merger, gb_root(head));
    lineage_save(merger, gb_root(head));
    save_and_destroy(sink, head);
    shards_save(merger, sink);
    catalog_save(&merger->catalog, sink);
    for (size_t i = 0; i < relays_count(merger); i++)
        if (relays_at(merger, i)->changes)
            save_relay(relays_at(merger, i), i >= merger->relays.count, sink);
    save_end(sink);
    jobs_save(merger, sink);
    rounds_save(merger, sink);
    events_save(merger, sink);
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
    gb_reader in = gb_read(saved, err);
    const uint32_t part = (uint32_t)gb_need_u64(&in, "part", 0, pending->layout.part_count - 1);
    const bool answered = gb_need_bool(&in, "answered");
    GB_TRY(in.status);
    relay_leg *leg = &pending->legs[pending->leg_count++];
    *leg = (relay_leg){pending, pending->layout.shards[part], part};
    GB_TRY(source->message(source, &leg->request, err));
    if (answered)
        return source->message(source, &leg->reply, err);
    if (held)
        return GB_OK;
    in = gb_read(gb_root(leg->request), err);
    leg->tag = relay_command_tag(gb_need_u64(&in, "seq", 1, UINT64_MAX));
    gb_list_append(&merger->shards[leg->shard].commands, leg);
    return in.status;
}

static gb_status load_relay(merger_state *merger, gb_node saved, gb_source *source, gb_error *err)
{
    gb_layout layout;
    GB_TRY(gb_layout_read(saved, &layout, err));
    gb_reader in = gb_read(saved, err);
    const char *name = gb_need_str(&in, "kind");
    const bool held = gb_need_bool(&in, "held");
    const gb_node legs = gb_need_list(&in, "legs");
    GB_TRY(in.status);
    const relay_kind *kind = kind_named(name);
    if (!kind || gb_length(legs) < 1 || gb_length(legs) > layout.part_count)
        return gb_fail(err, GB_MALFORMED, "can't resume a '%s' command", name);
    relay *pending = relay_new(merger, kind, &layout, NULL, true);
    gb_list_append(held ? &merger->held : &merger->relays, pending);
    GB_TRY(gb_decode(saved, relay_schema, pending, err));
    gb_msg_destroy(&pending->context);
    GB_TRY(source->message(source, &pending->context, err));
    for (size_t i = 0; i < gb_length(legs); i++)
        GB_TRY(load_leg(merger, pending, gb_item(legs, i), held, source, err));
    return GB_OK;
}

static gb_status load_head(merger_state *merger, gb_source *source, uint32_t *records,
                           gb_error *err)
{
    GB_AUTO_MSG *head = NULL;
    GB_TRY(source->message(source, &head, err));
    gb_reader in = gb_read(gb_root(head), err);
    const uint32_t shards = (uint32_t)gb_need_u64(&in, "shards", 1, GB_MAX_SHARDS);
    *records = (uint32_t)gb_opt_u64(&in, "records", shards, GB_MAX_SHARDS, shards);
    GB_TRY(in.status);
    merger->shard_count = shards;
    GB_TRY(move_load(merger, in.map, err));
    removals_load(merger, in.map);
    GB_TRY(gb_decode(in.map, head_schema, merger, err));
    GB_TRY(files_load(merger, in.map, err));
    return lineage_load(merger, in.map, err);
}

static gb_status load_until_end(merger_state *merger, gb_source *source, item_loader *load,
                                gb_error *err)
{
    for (;;) {
        GB_AUTO_MSG *saved = NULL;
        GB_TRY(source->message(source, &saved, err));
        if (gb_length(gb_root(saved)) == 0)
            return GB_OK;
        GB_TRY(load(merger, gb_root(saved), source, err));
    }
}

gb_status snapshot_load(void *state, gb_source *source, gb_error *err)
{
    merger_state *merger = state;
    uint32_t records = 0;
    GB_TRY(load_head(merger, source, &records, err));
    for (uint32_t shard = 0; shard < records; shard++)
        if (shards_load_one(&merger->shards[shard], source, err) != GB_OK)
            return gb_explain(err, "shard %u", shard);
    GB_TRY(load_until_end(merger, source, catalog_load_entry, err));
    GB_TRY(load_until_end(merger, source, load_relay, err));
    GB_TRY(load_until_end(merger, source, jobs_load_one, err));
    GB_TRY(load_until_end(merger, source, rounds_load_one, err));
    return events_load(merger, source, err);
}
