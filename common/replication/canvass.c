#include "common/replication/canvass.h"

#include "common/net/link.h"
#include "protocol/schema.h"

enum { TAG = 1, AGAIN_MS = 100, LATELY_MS = 1000 };

typedef struct {
    gb_copy copy;
    bool was_primary;
    gb_link *link;
    bool asked;
    gb_standing standing;
    int64_t answered_ms; /* by anyone at its endpoint */
    int64_t heard_ms;    /* by that copy */
} other;

struct gb_canvass {
    other others[GB_MAX_COPIES];
    size_t count;
    uint64_t self;
};

static const gb_member schema[] = {GB_REQUIRED(gb_standing, id),
                                   GB_REQUIRED(gb_standing, epoch),
                                   GB_REQUIRED(gb_standing, records),
                                   GB_REQUIRED(gb_standing, leads),
                                   {0}};

void gb_standing_write(const gb_standing *standing, gb_node map)
{
    gb_encode(map, schema, standing);
}

gb_status gb_standing_read(gb_node map, gb_standing *standing, gb_error *err)
{
    return gb_decode(map, schema, standing, err);
}

bool gb_standing_is_ahead(const gb_standing *one, const gb_standing *another)
{
    return one->epoch != another->epoch ? one->epoch > another->epoch
                                        : one->records > another->records;
}

gb_canvass *gb_canvass_new(const gb_dialer *dialer, const gb_group *group, const gb_copy *self)
{
    gb_canvass *canvass = gb_alloc(1, sizeof *canvass);
    canvass->self = self->id;
    for (size_t i = 0; i < group->count; i++) {
        const gb_copy *copy = &group->members[i];
        if (copy->id != self->id || strcmp(copy->endpoint.text, self->endpoint.text) != 0)
            canvass->others[canvass->count++] = (other){*copy, i == 0, gb_link_new(dialer, false)};
    }
    return canvass;
}

void gb_canvass_destroy(gb_canvass **canvassp)
{
    for (size_t i = 0; *canvassp && i < (*canvassp)->count; i++)
        gb_link_destroy(&(*canvassp)->others[i].link);
    gb_free(canvassp);
}

static void ask(other *one, gb_time time)
{
    uint64_t tag;
    GB_AUTO_MSG *reply = gb_link_receive(one->link, &tag, time.now_ms);
    gb_standing standing;
    gb_error ignored; /* something else is at its endpoint */
    if (reply) {
        one->asked = false;
        one->answered_ms = time.awake_ms;
    }
    if (reply && gb_standing_read(gb_field(gb_root(reply), "copy"), &standing, &ignored) == GB_OK &&
        standing.id == one->copy.id) {
        one->standing = standing;
        one->heard_ms = time.awake_ms;
    }
    if (!one->asked && time.awake_ms - one->answered_ms >= AGAIN_MS) {
        one->asked = true;
        gb_link_connect(one->link, one->copy.endpoint.text, time.now_ms);
        gb_link_send(one->link, TAG, gb_request_new("hello"), time.now_ms);
    }
    gb_link_advance(one->link, time.now_ms);
}

void gb_canvass_advance(gb_canvass *canvass, gb_time time)
{
    for (size_t i = 0; i < canvass->count; i++)
        ask(&canvass->others[i], time);
}

static bool is_heard(const other *one, gb_time time)
{
    return time.awake_ms - one->heard_ms < LATELY_MS;
}

gb_canvass_result gb_canvass_count(const gb_canvass *canvass, const gb_standing *own, gb_time time)
{
    gb_canvass_result result = {.all_answered = true};
    for (const other *one = canvass->others; one < canvass->others + canvass->count; one++) {
        result.all_answered &= is_heard(one, time);
        result.has_primary |= is_heard(one, time) && one->standing.leads;
        result.has_better |= is_heard(one, time) && gb_standing_is_ahead(&one->standing, own);
    }
    return result;
}

void gb_canvass_add_members(const gb_canvass *canvass, gb_group *group, gb_time time)
{
    for (const other *one = canvass->others; one < canvass->others + canvass->count; one++)
        if (is_heard(one, time) && !one->was_primary && one->copy.id != canvass->self)
            group->members[group->count++] = one->copy;
}
