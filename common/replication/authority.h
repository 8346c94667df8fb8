/* Where the copies of a service keep the record of who leads them: one value, changed only by
 * compare-and-swap. The merger is the authority of each shard, and etcd that of the merger.
 *
 * A record is a small map. An authority looks only at its `version`, which each change raises.
 * One question is open at a time, and no function waits. */
#pragma once

#include "protocol/message.h"

#include <zmq.h>

typedef struct gb_authority gb_authority;

struct gb_authority {
    /* Asks for the record. With `proposed`, it first stores that one, provided that the version is
     * still `expected`, which is 0 for no record. It keeps asking until it has an answer, or until
     * the next question takes this one's place. */
    void (*ask)(gb_authority *self, uint64_t expected, gb_node proposed, int64_t now_ms);
    /* NULL so far, or the answer, which the caller owns. That has the `record` as it was at some
     * moment after the question, unless there was none, and `replicas` if the authority limits the
     * copies that are kept in sync. After a retryable refusal, a read is asked again later. Any
     * other refusal ends the service. */
    gb_msg *(*answer)(gb_authority *self, int64_t now_ms);
    /* What to poll for between calls of `answer`, which come every few tens of milliseconds in any
     * case. False if there is nothing. */
    bool (*poll_item)(gb_authority *self, zmq_pollitem_t *item);
    /* Why the open question has no answer yet, or NULL. */
    const gb_error *(*obstacle)(gb_authority *self);
    void (*destroy)(gb_authority *self);
};
