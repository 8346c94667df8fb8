/* Lines a shard up with the others before a view is opened, so that no call that goes straight to
 * several shards is in the views of some of them only.
 *
 * The shard notes the `mark` of each such call. During a hold it refuses direct changes for the
 * time being, except for those that it is told it owes. Only what it has received outlasts a
 * restart, or the others would take that for missing. */
#include "services/shard/shard.h"

#include "common/storage/checkpoint_format.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

enum { LONGEST_HOLD_MS = 5000, FORGET_MS = 60000, MOST_WRITERS = 4096 };
/* When a call from the journal or a snapshot was heard, so that no other shard seems to owe it. */
enum { LONG_AGO_MS = -FORGET_MS };

typedef struct {
    gb_call_part part;
    int64_t heard_ms;
} heard_part;

typedef struct {
    uint64_t id;      /* first, for gb_compare_id */
    int64_t heard_ms; /* 0 from a snapshot until the next tick */
    size_t shard_count;
    heard_part *parts; /* by shard: the latest call that came here and goes there too */
} writer;

static gb_status read_mark(gb_node request, gb_array *mark, gb_error *err)
{
    *mark = (gb_array){0};
    if (!gb_has(request, "mark"))
        return GB_OK;
    gb_reader in = gb_read(request, err);
    const gb_array read = gb_need_array(&in, "mark", GB_UINT64);
    GB_TRY(in.status);
    if (read.count <= GB_MARK_COUNTS || read.count > GB_MARK_COUNTS + GB_MAX_SHARDS)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "field 'mark' must have a writer, a call, 'more' and 1 to %d counts",
                       GB_MAX_SHARDS);
    *mark = read;
    return GB_OK;
}

static bool is_direct(const gb_call *call)
{
    return call->ticket.session != GB_MERGER_SESSION && strcmp(call->op, "move_in") != 0;
}

gb_status shard_admit_change(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    const write_hold *hold = &shard->hold;
    gb_array mark;
    GB_TRY(read_mark(call->request, &mark, err));
    if (shard->closing_eras)
        return gb_fail(err, GB_UNAVAILABLE, "shard %u is starting", shard->id);
    if (!is_direct(call))
        return GB_OK;
    if (call->now_ms >= hold->ends_ms)
        return shard_pace_writer(shard, call, err);
    const uint64_t *words = mark.data;
    const gb_call_part *owed =
        mark.count ? gb_list_find(&hold->owed, &words[GB_MARK_WRITER], gb_compare_id) : NULL;
    /* A change without a mark may stand before one that is owed, in the same session. */
    if (mark.count ? owed && words[GB_MARK_CALL] <= owed->call : hold->owed.count > 0)
        return GB_OK;
    return gb_fail(err, GB_UNAVAILABLE, "shard %u is starting a checkpoint or an export",
                   shard->id);
}

static void destroy_writer(void *item)
{
    free(((writer *)item)->parts);
    free(item);
}

static writer *find_or_add_writer(write_hold *hold, uint64_t id)
{
    writer *found = gb_list_find(&hold->writers, &id, gb_compare_id);
    if (found)
        return found;
    if (hold->writers.count == MOST_WRITERS) {
        writer *const *all = (writer **)hold->writers.items;
        size_t oldest = 0;
        for (size_t i = 1; i < MOST_WRITERS; i++)
            oldest = all[i]->heard_ms < all[oldest]->heard_ms ? i : oldest;
        destroy_writer(gb_list_remove_at(&hold->writers, oldest));
    }
    found = gb_alloc(1, sizeof *found);
    found->id = id;
    gb_list_insert_sorted(&hold->writers, &id, gb_compare_id, found);
    return found;
}

static bool has_received(const shard_state *shard, const gb_call_part *part)
{
    const writer *sender = gb_list_find(&shard->hold.writers, &part->writer, gb_compare_id);
    return sender && shard->id < sender->shard_count &&
           gb_call_part_covers(&sender->parts[shard->id].part, part);
}

static void note_part(writer *sender, gb_call_part part, int64_t heard_ms)
{
    if (sender->shard_count <= part.shard)
        sender->parts = gb_resize(sender->parts, part.shard + 1, sizeof *sender->parts);
    while (sender->shard_count <= part.shard)
        sender->parts[sender->shard_count++] = (heard_part){0};
    if (part.count && !gb_call_part_precedes(&part, &sender->parts[part.shard].part))
        sender->parts[part.shard] = (heard_part){part, heard_ms};
}

void shard_note_change(void *state, const gb_call *call)
{
    shard_state *shard = state;
    write_hold *hold = &shard->hold;
    const bool live = gb_outbox_is_live(shard->out);
    shard->drift.changed |= live;
    if (is_direct(call) && call->now_ms >= hold->ends_ms)
        hold->view = 0;
    gb_array mark;
    gb_error ignored;
    if (read_mark(call->request, &mark, &ignored) != GB_OK || !mark.count)
        return;
    const uint64_t *words = mark.data;
    const size_t shard_count = mark.count - GB_MARK_COUNTS;
    writer *sender = find_or_add_writer(hold, words[GB_MARK_WRITER]);
    sender->heard_ms = call->now_ms;
    for (size_t to = 0; to < shard_count; to++) {
        const gb_call_part part = {words[GB_MARK_WRITER], to, words[GB_MARK_CALL],
                                   words[GB_MARK_COUNTS + to], words[GB_MARK_MORE] != 0};
        note_part(sender, part, live ? call->now_ms : LONG_AGO_MS);
    }
    gb_call_part *owed = gb_list_find(&hold->owed, &sender->id, gb_compare_id);
    if (owed && has_received(shard, owed)) {
        gb_list_remove(&hold->owed, owed);
        free(owed);
    }
}

static void report_parts(const write_hold *hold, int64_t now_ms, gb_node reply)
{
    writer *const *writers = (writer **)hold->writers.items;
    size_t count = 0;
    for (size_t i = 0; i < hold->writers.count; i++)
        for (size_t to = 0; to < writers[i]->shard_count; to++)
            count += writers[i]->parts[to].part.count > 0;
    gb_call_part *next = gb_put_new_array(reply, "heard", GB_UINT64, count * GB_CALL_PART_WORDS);
    for (size_t i = 0; i < hold->writers.count; i++) {
        for (size_t to = 0; to < writers[i]->shard_count; to++) {
            const heard_part *heard = &writers[i]->parts[to];
            if (!heard->part.count)
                continue;
            *next = heard->part;
            next++->age_ms = (uint64_t)GB_MAX(now_ms - heard->heard_ms, 0);
        }
    }
}

/* Writers get at least half of the time, however many ask for holds. */
static gb_status begin_hold(shard_state *shard, uint64_t view, int64_t now_ms, gb_error *err)
{
    write_hold *hold = &shard->hold;
    if (now_ms < hold->ends_ms + (hold->ends_ms - hold->began_ms))
        return gb_fail(err, GB_UNAVAILABLE, "shard %u is starting another checkpoint or export",
                       shard->id);
    hold->view = view;
    hold->began_ms = now_ms;
    hold->ends_ms = now_ms + LONGEST_HOLD_MS;
    return GB_OK;
}

gb_status shard_hold_writes(void *state, gb_call *call, gb_error *err)
{
    shard_state *shard = state;
    write_hold *hold = &shard->hold;
    gb_reader in = gb_read(call->request, err);
    const uint64_t view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    const bool continues = gb_has(call->request, "owed");
    const gb_array owed = continues ? gb_need_array(&in, "owed", GB_UINT64) : (gb_array){0};
    GB_TRY(in.status);
    if (owed.count / GB_CALL_PART_WORDS > MOST_WRITERS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "field 'owed' is over the limit of %d writers",
                       MOST_WRITERS);
    if (continues && view != hold->view)
        return gb_fail(err, GB_NOT_FOUND, "shard %u no longer holds writes for view %" PRIu64,
                       shard->id, view);
    if (view != hold->view)
        GB_TRY(begin_hold(shard, view, call->now_ms, err));
    gb_list_clear(&hold->owed, free);
    for (size_t i = 0; i < owed.count / GB_CALL_PART_WORDS; i++) {
        const gb_call_part *part = (const gb_call_part *)owed.data + i;
        if (!has_received(shard, part))
            gb_list_insert_sorted(&hold->owed, part, gb_compare_id,
                                  memcpy(gb_alloc(1, sizeof *part), part, sizeof *part));
    }
    gb_put_bool(call->reply, "owes", hold->owed.count > 0);
    report_parts(hold, call->now_ms, call->reply);
    return GB_OK;
}

bool hold_end(write_hold *hold, uint64_t view, int64_t now_ms)
{
    if (hold->view != view)
        return false;
    hold->view = 0;
    hold->ends_ms = GB_MIN(hold->ends_ms, now_ms);
    return true;
}

gb_status shard_release_writes(void *state, gb_call *call, gb_error *err)
{
    gb_reader in = gb_read(call->request, err);
    const uint64_t view = gb_need_u64(&in, "view", 1, UINT64_MAX);
    GB_TRY(in.status);
    hold_end(&((shard_state *)state)->hold, view, call->now_ms);
    return GB_OK;
}

void hold_tick(write_hold *hold, int64_t now_ms)
{
    for (size_t i = hold->writers.count; i-- > 0;) {
        writer *each = hold->writers.items[i];
        if (!each->heard_ms)
            each->heard_ms = now_ms;
        if (now_ms - each->heard_ms > FORGET_MS)
            destroy_writer(gb_list_remove_at(&hold->writers, i));
    }
}

void hold_save(const write_hold *hold, uint32_t shard, gb_node head)
{
    GB_AUTO(gb_free) gb_call_part *parts = gb_alloc(hold->writers.count + 1, sizeof *parts);
    size_t count = 0;
    for (size_t i = 0; i < hold->writers.count; i++) {
        const writer *each = hold->writers.items[i];
        if (shard < each->shard_count && each->parts[shard].part.count)
            parts[count++] = each->parts[shard].part;
    }
    if (count)
        gb_put_array(head, "marks", (gb_array){GB_UINT64, count * GB_CALL_PART_WORDS, parts});
}

gb_status hold_load(write_hold *hold, uint32_t shard, gb_node head, gb_error *err)
{
    gb_reader in = gb_read(head, err);
    const gb_array words =
        gb_has(head, "marks") ? gb_need_array(&in, "marks", GB_UINT64) : (gb_array){0};
    GB_TRY(in.status);
    for (size_t i = 0; i < GB_MIN(words.count / GB_CALL_PART_WORDS, MOST_WRITERS); i++) {
        const gb_call_part part = ((const gb_call_part *)words.data)[i];
        if (part.shard == shard)
            note_part(find_or_add_writer(hold, part.writer), part, LONG_AGO_MS);
    }
    return GB_OK;
}

void hold_release(write_hold *hold)
{
    gb_list_clear(&hold->writers, destroy_writer);
    gb_list_clear(&hold->owed, free);
}
