/* A thread that puts questions to one member of etcd, so that a slow handshake, resolver or member
 * holds up neither the service nor the other members. A forked child must leave it alone. */
#pragma once

#include "common/etcd/options.h"
#include "protocol/message.h"

typedef struct {
    uint64_t expected;
    const char *proposed; /* a record as JSON, or NULL only to read */
    bool checks_permission;
} gb_etcd_question;

typedef struct gb_etcd_member gb_etcd_member;

/* It writes to the eventfd `wakeup` after each outcome. `options` and `key` outlive it. */
gb_status gb_etcd_member_start(const gb_etcd_options *options, const char *url, const char *key,
                               int wakeup, gb_etcd_member **member, gb_error *err);
void gb_etcd_member_destroy(gb_etcd_member **memberp);

/* It copies the question, which takes the place of any other. NULL only withdraws that. */
void gb_etcd_member_ask(gb_etcd_member *member, const gb_etcd_question *question);

/* False until the question has an outcome. That is a failure, as gb_gateway_call has them, or GB_OK
 * and the record, which the caller owns and which is NULL if there is none. */
bool gb_etcd_member_take(gb_etcd_member *member, gb_msg **record, gb_error *outcome);
