/* What a shard says of itself when it registers. */
#pragma once

#include "protocol/message.h"

enum { MOST_TERMS = 1 << 20 };

typedef struct {
    gb_msg *request;                          /* which is what is saved, and owns the rest */
    const char *endpoint, *loopback_endpoint; /* the second may be NULL */
    uint64_t boot, incarnation;               /* they name the process, and its data */
    uint64_t member_of;                       /* the cluster of that data, or 0 */
    uint64_t last_command;
    uint64_t resumed_at;             /* its journal's position when the process began */
    bool behind;                     /* it has lost changes that it had acknowledged */
    uint64_t machine, machine_bytes; /* 0 if unknown */
    gb_node functions;               /* their signatures */
    const uint64_t *objects;         /* of which it holds slices */
    size_t object_count;
    bool has_inventory, has_files;    /* the first unless it runs release 1.0.0 */
    uint64_t commander, highest_term; /* the term of its last command; see ops/rebuild.h */
    uint64_t restoring;
    /* The move that it last switched in, and the one that it is in, or 0; see mechanisms/move.h. */
    uint64_t switched, move;
    uint32_t cluster_shards, span; /* as far as it knows, and in that move; or 0 */
} shard_registration;

/* Copies a `register_shard` request. Release the registration even if this fails. */
gb_status registration_read(gb_node request, shard_registration *registration, gb_error *err);
/* What is not asked again of one that was saved. */
gb_status registration_check(const shard_registration *sent, gb_error *err);
/* Leaves all zeros. */
void registration_release(shard_registration *registration);
/* Releases `to`, and hands `from` over to it. */
void registration_move(shard_registration *to, shard_registration *from);

/* Whether the shard has the data of another cluster than this. */
bool registration_is_foreign(const shard_registration *registration, uint64_t cluster);
/* Whether it has a slice of that object of this cluster. */
bool registration_holds(const shard_registration *registration, uint64_t cluster, uint64_t object);
