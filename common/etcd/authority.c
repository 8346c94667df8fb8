#include "common/etcd/authority.h"

#include "common/etcd/member.h"
#include "common/etcd/messages.h"
#include "common/net/endpoint_list.h"
#include "common/system/libcurl.h"
#include "protocol/reader.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    NEXT_MEMBER_MS = 200,
    AFTER_FAILURE_MS = 200,
    AFTER_REFUSAL_MS = 1000, /* each login costs etcd a slow hash */
};

typedef struct {
    gb_etcd_member *member;
    const char *url;
    bool busy;
    int64_t resume_ms;
    gb_error failure; /* its last, since any member last answered */
} contact;

typedef struct {
    gb_authority base;
    char *key;
    gb_list urls;
    contact *contacts;
    size_t count, preferred;
    int wakeup;
    bool has_answered; /* ever */
    gb_error obstacle;

    bool is_open;
    uint64_t expected;
    char *proposed;
    int64_t asked_ms;
} etcd;

static void close_question(etcd *self)
{
    for (size_t i = 0; i < self->count; i++) {
        if (self->contacts[i].busy)
            gb_etcd_member_ask(self->contacts[i].member, NULL);
        self->contacts[i].busy = false;
    }
    gb_free(&self->proposed);
    self->is_open = false;
}

static void ask_members(etcd *self, int64_t now_ms)
{
    const gb_etcd_question question = {self->expected, self->proposed, !self->has_answered};
    int64_t turn_ms = self->asked_ms;
    for (size_t i = 0; i < self->count && now_ms >= turn_ms; i++) {
        contact *next = &self->contacts[(self->preferred + i) % self->count];
        if (!next->busy && now_ms >= next->resume_ms) {
            gb_etcd_member_ask(next->member, &question);
            next->busy = true;
        }
        if (next->failure.code == GB_OK)
            turn_ms += NEXT_MEMBER_MS;
    }
}

static void ask(gb_authority *base, uint64_t expected, gb_node proposed, int64_t now_ms)
{
    etcd *self = (etcd *)base;
    if (!self->is_open) /* or a run of new questions would never get past a member that hangs */
        self->asked_ms = now_ms;
    close_question(self);
    self->is_open = true;
    self->expected = expected;
    self->proposed = gb_is_map(proposed) ? gb_etcd_record_text(proposed) : NULL;
    ask_members(self, now_ms);
}

/* A failure that won't pass says more than one that may. */
static const gb_error *obstacle(gb_authority *base)
{
    etcd *self = (etcd *)base;
    const contact *worst = NULL;
    for (size_t i = 0; self->is_open && i < self->count; i++) {
        const gb_status code = self->contacts[i].failure.code;
        if (code != GB_OK &&
            (!worst || (worst->failure.code == GB_UNAVAILABLE && code != GB_UNAVAILABLE)))
            worst = &self->contacts[i];
    }
    if (!worst)
        return NULL;
    self->obstacle = worst->failure;
    gb_explain(&self->obstacle, "etcd at %s, asked for %s", worst->url, self->key);
    return &self->obstacle;
}

static gb_msg *accept_answer(etcd *self, size_t from, gb_msg *record)
{
    close_question(self);
    self->preferred = from;
    self->has_answered = true;
    for (size_t i = 0; i < self->count; i++)
        self->contacts[i].failure.code = GB_OK;
    gb_msg *answer = gb_msg_new();
    if (record)
        gb_put_copy(gb_root(answer), "record", gb_root(record));
    return answer;
}

static bool is_misconfigured(etcd *self)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->has_answered || self->contacts[i].failure.code == GB_OK)
            return false;
    return obstacle(&self->base)->code != GB_UNAVAILABLE;
}

static gb_msg *answer(gb_authority *base, int64_t now_ms)
{
    etcd *self = (etcd *)base;
    if (!self->is_open)
        return NULL;
    eventfd_read(self->wakeup, &(eventfd_t){0});
    for (size_t i = 0; i < self->count; i++) {
        contact *asked = &self->contacts[i];
        GB_AUTO_MSG *record = NULL;
        if (!asked->busy || !gb_etcd_member_take(asked->member, &record, &asked->failure))
            continue;
        asked->busy = false;
        if (asked->failure.code == GB_OK)
            return accept_answer(self, i, record);
        asked->resume_ms =
            now_ms + (asked->failure.code == GB_UNAVAILABLE ? AFTER_FAILURE_MS : AFTER_REFUSAL_MS);
    }
    if (is_misconfigured(self)) {
        close_question(self);
        return gb_refusal_new(&self->obstacle);
    }
    ask_members(self, now_ms);
    return NULL;
}

static bool poll_item(gb_authority *base, zmq_pollitem_t *item)
{
    const etcd *self = (etcd *)base;
    *item = (zmq_pollitem_t){NULL, self->wakeup, ZMQ_POLLIN};
    return self->is_open;
}

static void destroy(gb_authority *base)
{
    etcd *self = (etcd *)base;
    for (size_t i = 0; i < self->count; i++)
        gb_etcd_member_destroy(&self->contacts[i].member);
    if (self->wakeup >= 0)
        close(self->wakeup);
    gb_endpoints_release(&self->urls);
    free(self->contacts);
    free(self->proposed);
    free(self->key);
    free(self);
}

static gb_status start(etcd *self, const gb_etcd_options *options, gb_error *err)
{
    if (self->wakeup < 0)
        return gb_fail_errno(err, "can't make an eventfd");
    GB_TRY(gb_etcd_check(options, &self->urls, err));
    GB_TRY(gb_curl_load("etcd", err));
    self->contacts = gb_alloc(self->urls.count, sizeof *self->contacts);
    for (; self->count < self->urls.count; self->count++) {
        contact *next = &self->contacts[self->count];
        next->url = self->urls.items[self->count];
        GB_TRY(
            gb_etcd_member_start(options, next->url, self->key, self->wakeup, &next->member, err));
    }
    return GB_OK;
}

gb_status gb_etcd_open(const gb_etcd_options *options, gb_authority **authority, gb_error *err)
{
    etcd *self = gb_alloc(1, sizeof *self);
    self->base = (gb_authority){ask, answer, poll_item, obstacle, destroy};
    self->key = gb_format("/gradbus/%s/merger", options->cluster_name);
    self->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (start(self, options, err) != GB_OK) {
        destroy(&self->base);
        return err->code;
    }
    *authority = &self->base;
    return GB_OK;
}
