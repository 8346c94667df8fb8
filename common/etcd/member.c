#include "common/etcd/member.h"

#include "common/etcd/gateway.h"
#include "common/etcd/messages.h"
#include "common/system/process.h"

#include <stdlib.h>
#include <sys/eventfd.h>

typedef enum { IDLE, ASKED, WORKING, ANSWERED, STOPPING } member_state;

struct gb_etcd_member {
    gb_gateway *gateway;
    const char *key;
    int wakeup;
    pthread_t thread;

    pthread_mutex_t lock; /* of the rest */
    pthread_cond_t changed;
    member_state state;
    gb_etcd_question question;
    char *proposed; /* a copy of the question's, which was only lent */
    gb_msg *record;
    gb_error outcome;
};

/* What the key was found to have. */
typedef struct {
    char *value; /* NULL if it is absent */
    gb_msg *record;
    uint64_t version;
} finding;

static void forget(finding *found)
{
    gb_free(&found->value);
    gb_msg_destroy(&found->record);
    found->version = 0;
}

/* Takes the request. */
static gb_status find_with(gb_etcd_member *member, const char *path, char *request, finding *found,
                           gb_error *err)
{
    GB_AUTO(gb_free) char *taken = request;
    GB_AUTO_MSG *reply = NULL;
    forget(found);
    GB_TRY(gb_gateway_call(member->gateway, path, taken, &reply, err));
    GB_TRY(gb_etcd_value_of(gb_root(reply), &found->value, err));
    return found->value ? gb_etcd_parse_record(found->value, &found->record, &found->version, err)
                        : GB_OK;
}

/* A user who may only read would otherwise go unnoticed until the primary is lost. */
static gb_status check_permission(gb_etcd_member *member, gb_error *err)
{
    GB_AUTO(gb_free) char *request = gb_etcd_permission_request(member->key);
    GB_AUTO_MSG *reply = NULL;
    const gb_status status = gb_gateway_call(member->gateway, "kv/txn", request, &reply, err);
    return status == GB_PERMISSION_DENIED ? status : GB_OK;
}

static gb_status consult(gb_etcd_member *member, const gb_etcd_question *question, gb_msg **record,
                         gb_error *err)
{
    GB_AUTO(forget) finding found = {0};
    GB_TRY(find_with(member, "kv/range", gb_etcd_read_request(member->key), &found, err));
    if (question->checks_permission)
        GB_TRY(check_permission(member, err));
    if (question->proposed && found.version == question->expected) {
        char *swap = gb_etcd_swap_request(member->key, found.value, question->proposed);
        GB_TRY(find_with(member, "kv/txn", swap, &found, err));
        if (found.version == question->expected)
            return gb_fail(err, GB_UNAVAILABLE, "the record was edited just then");
    }
    *record = GB_MOVE(found.record);
    return GB_OK;
}

/* It has the lock before and after. */
static void answer(gb_etcd_member *member)
{
    GB_AUTO(gb_free) char *proposed = GB_MOVE(member->proposed);
    gb_etcd_question question = member->question;
    question.proposed = proposed;
    member->state = WORKING;
    gb_gateway_interrupt(member->gateway, false);
    pthread_mutex_unlock(&member->lock);

    GB_AUTO_MSG *record = NULL;
    gb_error outcome;
    outcome.code = consult(member, &question, &record, &outcome);

    pthread_mutex_lock(&member->lock);
    if (member->state != WORKING)
        return;
    member->state = ANSWERED;
    member->record = GB_MOVE(record);
    member->outcome = outcome;
    eventfd_write(member->wakeup, 1);
}

static void *run(void *argument)
{
    gb_etcd_member *member = argument;
    pthread_mutex_lock(&member->lock);
    while (member->state != STOPPING) {
        if (member->state == ASKED)
            answer(member);
        else
            pthread_cond_wait(&member->changed, &member->lock);
    }
    pthread_mutex_unlock(&member->lock);
    return NULL;
}

gb_status gb_etcd_member_start(const gb_etcd_options *options, const char *url, const char *key,
                               int wakeup, gb_etcd_member **memberp, gb_error *err)
{
    GB_AUTO(gb_free) gb_etcd_member *member = gb_alloc(1, sizeof *member);
    *member =
        (gb_etcd_member){gb_gateway_new(options, url), key, wakeup,
                         .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (gb_thread_start(&member->thread, run, member, err) != GB_OK) {
        gb_gateway_destroy(&member->gateway);
        return err->code;
    }
    *memberp = GB_MOVE(member);
    return GB_OK;
}

static void redirect(gb_etcd_member *member, member_state state, const gb_etcd_question *question)
{
    pthread_mutex_lock(&member->lock);
    if (member->state == WORKING)
        gb_gateway_interrupt(member->gateway, true);
    gb_msg_destroy(&member->record);
    gb_free(&member->proposed);
    if (question) {
        member->proposed = question->proposed ? gb_strdup(question->proposed) : NULL;
        member->question = *question;
    }
    member->state = state;
    if (state != IDLE)
        pthread_cond_signal(&member->changed);
    pthread_mutex_unlock(&member->lock);
}

void gb_etcd_member_destroy(gb_etcd_member **memberp)
{
    gb_etcd_member *member = *memberp;
    if (!member)
        return;
    redirect(member, STOPPING, NULL);
    pthread_join(member->thread, NULL);
    gb_gateway_destroy(&member->gateway);
    gb_free(memberp);
}

void gb_etcd_member_ask(gb_etcd_member *member, const gb_etcd_question *question)
{
    redirect(member, question ? ASKED : IDLE, question);
}

bool gb_etcd_member_take(gb_etcd_member *member, gb_msg **record, gb_error *outcome)
{
    pthread_mutex_lock(&member->lock);
    const bool answered = member->state == ANSWERED;
    if (answered) {
        member->state = IDLE;
        *record = GB_MOVE(member->record);
        *outcome = member->outcome;
    }
    pthread_mutex_unlock(&member->lock);
    return answered;
}
