#include "common/server/sessions.h"

#include "common/base/list.h"
#include "common/system/log.h"
#include "protocol/constants.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SWEEP_MS = 10000,
    /* Each takes a few KiB. A success with nothing to say is not kept as a reply. */
    MOST_KEPT_REPLIES = 50000,
    RECORDS_BETWEEN_COUNTS = 4096,
};

typedef struct {
    uint64_t id;
    uint64_t last;
    gb_list outcomes; /* of the numbers up to `last` that are not yet acknowledged */
    int64_t seen_ms;  /* 0 until a sweep notices that it was used */
} session;

struct gb_sessions {
    uint64_t first_id, next_id;
    gb_list open; /* by id */
    int64_t swept_ms;
    uint64_t sweep_from; /* the id at which the sweep under way goes on */
    size_t uncounted;    /* outcomes recorded since the replies were last found to be few enough */
};

gb_status gb_sequencing_read(gb_node request, gb_sequencing *sequencing, gb_error *err)
{
    gb_reader in = gb_read(request, err);
    sequencing->seq = gb_opt_u64(&in, "seq", 1, INT64_MAX, 0);
    sequencing->session = sequencing->seq ? gb_need_u64(&in, "session", 1, UINT64_MAX)
                                          : gb_opt_u64(&in, "session", 1, UINT64_MAX, 0);
    sequencing->acked = gb_opt_u64(&in, "acked", 0, sequencing->seq - 1, 0);
    sequencing->after = gb_opt_u64(&in, "after", 0, INT64_MAX, 0);
    return in.status;
}

static session *add_session(gb_sessions *sessions, uint64_t id)
{
    session *fresh = gb_alloc(1, sizeof *fresh);
    fresh->id = id;
    gb_list_append(&sessions->open, fresh);
    return fresh;
}

gb_sessions *gb_sessions_new(uint64_t entropy)
{
    gb_sessions *sessions = gb_alloc(1, sizeof *sessions);
    /* Ids stay below 2^53, which every language can hold. */
    sessions->first_id = sessions->next_id = (entropy >> 12) + GB_MERGER_SESSION + 1;
    add_session(sessions, GB_MERGER_SESSION);
    return sessions;
}

static void destroy_outcome(void *item)
{
    gb_msg_destroy(&((gb_outcome *)item)->reply);
    free(item);
}

static void destroy_session(void *item)
{
    gb_list_clear(&((session *)item)->outcomes, destroy_outcome);
    free(item);
}

void gb_sessions_destroy(gb_sessions **sessionsp)
{
    if (*sessionsp)
        gb_list_clear(&(*sessionsp)->open, destroy_session);
    gb_free(sessionsp);
}

static session *find(gb_sessions *sessions, uint64_t id)
{
    return gb_list_find(&sessions->open, &id, gb_compare_id);
}

gb_status gb_sessions_open(gb_sessions *sessions, uint64_t *id, gb_error *err)
{
    if (gb_sessions_count(sessions) >= GB_MAX_SESSIONS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "the limit of %d open sessions is reached",
                       GB_MAX_SESSIONS);
    *id = add_session(sessions, sessions->next_id++)->id;
    return GB_OK;
}

void gb_sessions_close(gb_sessions *sessions, uint64_t id)
{
    if (id != GB_MERGER_SESSION && find(sessions, id))
        destroy_session(gb_list_remove_at(&sessions->open,
                                          gb_list_position(&sessions->open, &id, gb_compare_id)));
}

static gb_outcome *outcome_of(const session *client, uint64_t seq)
{
    const bool kept = seq <= client->last && client->last - seq < client->outcomes.count;
    return kept ? client->outcomes.items[client->outcomes.count - 1 - (client->last - seq)] : NULL;
}

gb_status gb_sessions_check(gb_sessions *sessions, gb_sequencing sequencing,
                            const gb_outcome **outcome, gb_error *err)
{
    *outcome = NULL;
    if (!sequencing.session)
        return GB_OK;
    session *client = find(sessions, sequencing.session);
    if (!client && sequencing.session >= sessions->first_id &&
        sequencing.session < sessions->next_id)
        return gb_fail(err, GB_SESSION_EXPIRED, "session %" PRIu64 " has expired",
                       sequencing.session);
    if (!client)
        return gb_fail(err, GB_DATA_LOST,
                       "session %" PRIu64 " is unknown: if this service issued it, it has since "
                       "restarted without its data",
                       sequencing.session);
    client->seen_ms = 0;
    if (sequencing.acked > client->last)
        return gb_fail(err, GB_DATA_LOST,
                       "this service acknowledged change %" PRIu64 " of the session, but now has "
                       "only %" PRIu64,
                       sequencing.acked, client->last);
    const uint64_t needed = sequencing.seq ? sequencing.seq - 1 : sequencing.after;
    if (needed > client->last)
        return gb_fail(err, GB_SEQUENCE_GAP, "change %" PRIu64 " of the session has not arrived",
                       client->last + 1);
    if (sequencing.seq && sequencing.seq <= client->last) {
        *outcome = outcome_of(client, sequencing.seq);
        if (!*outcome)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "change %" PRIu64 " was answered and acknowledged before",
                           sequencing.seq);
    } else if (sequencing.seq > sequencing.acked + GB_MAX_UNACKNOWLEDGED &&
               client->outcomes.count >= GB_MAX_UNACKNOWLEDGED && client->id != GB_MERGER_SESSION) {
        return gb_fail(err, GB_UNAVAILABLE, "'acked' may trail 'seq' by the limit of %d at most",
                       GB_MAX_UNACKNOWLEDGED);
    }
    return GB_OK;
}

static void keep_outcome(session *client, gb_outcome outcome)
{
    gb_outcome *kept = gb_alloc(1, sizeof *kept);
    *kept = outcome;
    gb_list_append(&client->outcomes, kept);
}

void gb_sessions_record(gb_sessions *sessions, gb_sequencing sequencing, gb_outcome outcome)
{
    session *client = sequencing.seq ? find(sessions, sequencing.session) : NULL;
    if (!client) {
        gb_msg_destroy(&outcome.reply);
        return;
    }
    client->last = sequencing.seq;
    sessions->uncounted++;
    keep_outcome(client, outcome);
    while (client->outcomes.count > client->last - sequencing.acked)
        destroy_outcome(gb_list_remove_at(&client->outcomes, 0));
}

gb_outcome *gb_sessions_outcome(gb_sessions *sessions, uint64_t id, uint64_t seq)
{
    const session *client = find(sessions, id);
    return client ? outcome_of(client, seq) : NULL;
}

uint64_t gb_sessions_last(gb_sessions *sessions, uint64_t id)
{
    const session *client = find(sessions, id);
    return client ? client->last : 0;
}

uint64_t gb_sessions_find_idle(gb_sessions *sessions, int64_t now_ms)
{
    if (now_ms - sessions->swept_ms < SWEEP_MS)
        return 0;
    const size_t first = gb_list_position(&sessions->open, &sessions->sweep_from, gb_compare_id);
    for (size_t i = first; i < sessions->open.count; i++) {
        session *client = sessions->open.items[i];
        if (!client->seen_ms || client->id == GB_MERGER_SESSION)
            client->seen_ms = now_ms;
        if (now_ms - client->seen_ms > GB_SESSION_IDLE_MS) {
            client->seen_ms = now_ms;
            sessions->sweep_from = client->id;
            return client->id;
        }
    }
    sessions->swept_ms = now_ms;
    sessions->sweep_from = 0;
    return 0;
}

static size_t kept_replies(const session *client)
{
    size_t count = 0;
    for (size_t i = 0; client->id != GB_MERGER_SESSION && i < client->outcomes.count; i++) {
        const gb_outcome *outcome = client->outcomes.items[i];
        count += outcome->reply != NULL;
    }
    return count;
}

size_t gb_sessions_find_hoarders(gb_sessions *sessions, uint64_t *ids, size_t most)
{
    if (sessions->uncounted < RECORDS_BETWEEN_COUNTS)
        return 0;
    size_t total = 0;
    for (size_t i = 0; i < sessions->open.count; i++)
        total += kept_replies(sessions->open.items[i]);
    const size_t share = GB_MAX(MOST_KEPT_REPLIES / GB_MAX(sessions->open.count, 1), 1);
    size_t found = 0;
    for (size_t i = 0; i < sessions->open.count && total > MOST_KEPT_REPLIES && found < most; i++) {
        const session *client = sessions->open.items[i];
        if (kept_replies(client) > share) {
            total -= kept_replies(client);
            ids[found++] = client->id;
            gb_log(GB_LOG_WARNING,
                   "closing session %" PRIu64 ": unacknowledged replies are over the limit of %d",
                   client->id, MOST_KEPT_REPLIES);
        }
    }
    if (found < most)
        sessions->uncounted = 0;
    return found;
}

size_t gb_sessions_count(const gb_sessions *sessions)
{
    return sessions->open.count - 1;
}

/* A snapshot has this head, and then each session, followed by the replies that it keeps. */
typedef struct {
    uint64_t first_id, next_id, sessions;
} saved_head;

typedef struct {
    bool waiting, read, reply;
} saved_outcome;

static const gb_member head_schema[] = {GB_REQUIRED(saved_head, first_id),
                                        GB_REQUIRED(saved_head, next_id),
                                        GB_REQUIRED(saved_head, sessions),
                                        {0}};
static const gb_member session_schema[] = {
    GB_REQUIRED(session, id), GB_REQUIRED(session, last), {0}};
static const gb_member outcome_schema[] = {GB_REQUIRED(saved_outcome, waiting),
                                           GB_OPTIONAL(saved_outcome, read),
                                           GB_REQUIRED(saved_outcome, reply),
                                           {0}};

/* Returns how many there are. `pairs` may be NULL. */
static size_t list_refused(const gb_sessions *sessions, uint64_t *pairs)
{
    size_t count = 0;
    for (size_t i = 0; i < sessions->open.count; i++) {
        const session *client = sessions->open.items[i];
        for (size_t k = 0; k < client->outcomes.count; k++) {
            if (!gb_has(gb_root(((gb_outcome *)client->outcomes.items[k])->reply), "error"))
                continue;
            if (pairs) {
                pairs[2 * count] = client->id;
                pairs[2 * count + 1] = client->last - (client->outcomes.count - 1 - k);
            }
            count++;
        }
    }
    return count;
}

void gb_sessions_report(const gb_sessions *sessions, gb_node map)
{
    gb_put_u64(map, "first", sessions->first_id);
    gb_put_u64(map, "next", sessions->next_id);
    uint64_t *pairs = gb_put_new_array(map, "last", GB_UINT64, 2 * sessions->open.count);
    for (size_t i = 0; i < sessions->open.count; i++) {
        const session *client = sessions->open.items[i];
        pairs[2 * i] = client->id;
        pairs[2 * i + 1] = client->last;
    }
    list_refused(sessions,
                 gb_put_new_array(map, "refused", GB_UINT64, 2 * list_refused(sessions, NULL)));
}

void gb_sessions_save(const gb_sessions *sessions, gb_sink *sink)
{
    gb_sink_record(sink, head_schema,
                   &(saved_head){sessions->first_id, sessions->next_id, sessions->open.count});
    for (size_t i = 0; i < sessions->open.count; i++) {
        const session *client = sessions->open.items[i];
        GB_AUTO_MSG *saved = gb_msg_new();
        gb_encode(gb_root(saved), session_schema, client);
        const gb_node outcomes = gb_put_list(gb_root(saved), "outcomes");
        for (size_t k = 0; k < client->outcomes.count; k++) {
            const gb_outcome *outcome = client->outcomes.items[k];
            gb_encode(gb_put_map(outcomes, NULL), outcome_schema,
                      &(saved_outcome){outcome->waiting, outcome->read, outcome->reply != NULL});
        }
        sink->message(sink, saved);
        for (size_t k = 0; k < client->outcomes.count; k++) {
            const gb_outcome *outcome = client->outcomes.items[k];
            if (outcome->reply)
                sink->message(sink, outcome->reply);
        }
    }
}

static gb_status load_session(gb_sessions *sessions, gb_source *source, gb_error *err)
{
    GB_AUTO_MSG *saved = NULL;
    GB_TRY(source->message(source, &saved, err));
    session *client = add_session(sessions, 0);
    GB_TRY(gb_decode(gb_root(saved), session_schema, client, err));
    gb_reader in = gb_read(gb_root(saved), err);
    const gb_node outcomes = gb_need_list(&in, "outcomes");
    GB_TRY(in.status);
    for (size_t k = 0; k < gb_length(outcomes); k++) {
        saved_outcome item = {0};
        GB_TRY(gb_decode(gb_item(outcomes, k), outcome_schema, &item, err));
        gb_outcome outcome = {.waiting = item.waiting, .read = item.read};
        if (item.reply)
            GB_TRY(source->message(source, &outcome.reply, err));
        keep_outcome(client, outcome);
    }
    return GB_OK;
}

gb_status gb_sessions_load(gb_sessions *sessions, gb_source *source, gb_error *err)
{
    saved_head head;
    GB_TRY(gb_source_record(source, head_schema, &head, err));
    sessions->first_id = head.first_id;
    sessions->next_id = head.next_id;
    gb_list_clear(&sessions->open, destroy_session);
    for (uint64_t i = 0; i < head.sessions; i++)
        GB_TRY(load_session(sessions, source, err));
    return GB_OK;
}
