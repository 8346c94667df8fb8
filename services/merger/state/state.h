/* The merger's state. common/server/service.h has the rule for which of it may change when; members
 * marked "not saved" are free of it. */
#pragma once

#include "common/server/digests.h"
#include "protocol/layout.h"
#include "protocol/schema.h"
#include "protocol/table.h"
#include "services/merger/state/barrier.h"
#include "services/merger/state/copies.h"
#include "services/merger/state/load.h"
#include "services/merger/state/move.h"
#include "services/merger/state/registration.h"

typedef struct {
    shard_registration registration; /* all zeros until the shard has registered */
    shard_copies *copies;            /* NULL unless it has had any */
    uint64_t last_command;
    uint64_t durable;     /* how far its journal is known to have been on its disk */
    bool readmitting;     /* `readmit` was called: take the shard as it next registers */
    gb_ticket readmitter; /* the `readmit` that waits for that; all zeros if none does */
    gb_msg *readmission;  /* what the latest one cost, or NULL */
    uint64_t restore_wanted, restoring; /* ids, or 0; see ops/shard_restore.h */
    /* The group that an empty copy began while no object was on the shard, or 0, and the last
     * command that the one before it was given. */
    uint64_t fresh_group, replaced_command;

    /* Not saved. */
    int64_t seen_ms;            /* 0 if not since the merger started */
    int64_t longest_silence_ms; /* that this run of the shard has come back from */
    gb_error refusal;
    shard_registration refused; /* what that was the answer to */
    bool awaits_rebuild;        /* that is why it was refused */
    bool joining;               /* it has been readmitted, and has sent no heartbeat since */
    int64_t readmit_ms;
    bool noting_durable;     /* a `shard_synced` has been submitted, and has not run yet */
    uint64_t duplicate_boot; /* another process that claims this id */
    uint64_t heartbeats;     /* since that one first did */
    gb_list commands, reads; /* the relay_legs that it has yet to answer, oldest first */
    process_load load;
    slice_size *slices; /* what it last said that it holds */
    size_t slice_count;
} shard_record;

/* A matrix, a table or a model in the catalog. */
typedef struct {
    char *name;
    uint64_t id;
    bool pending;      /* the shards have not all made it yet */
    gb_msg *metadata;  /* settings and row_names, kept for clients */
    uint64_t block;    /* that a matrix was split by, so that a restore can do the same; or 0 */
    gb_layout *layout; /* of a matrix or a table, else NULL */
    gb_table_settings *table; /* of a table, else NULL */
    merged_model *model;      /* of a model, else NULL */
    barrier *barrier;         /* of a bounded or synchronous model, once a worker has joined */
} catalog_entry;

/* A worker that is alive. */
typedef struct {
    char *name;
    int64_t seen_ms;
    process_load load;
    uint64_t threads;
    gb_msg *waiting; /* a heartbeat whose answer waits for news, or NULL */
    gb_ticket ticket;
} worker_record;

typedef struct {
    uint64_t cluster;
    uint32_t shard_count;
    uint64_t replicas;                  /* 0 if that was never given */
    shard_record shards[GB_MAX_SHARDS]; /* those beyond the count are spares */
    cluster_move move;
    gb_list removals; /* gb_msg, oldest first; see removals.h */
    uint64_t last_object, last_job, last_event, last_seed, last_dry_run;
    gb_list catalog;   /* catalog_entry, by name */
    gb_list relays;    /* as they were issued; only changes are saved */
    gb_list held;      /* relays that are not issued yet, likewise; see dry_run.h */
    gb_list jobs;      /* by id */
    gb_list file_sets; /* by id; see ops/files.h */
    gb_list events;    /* the latest, oldest first */
    gb_list lineage;   /* gb_lineage_link, oldest first */
    bool upgraded;     /* 1.0.0 made this cluster, and so perhaps checkpoints that don't name it */
    uint64_t term;     /* see ops/rebuild.h */
    bool rebuilding;

    /* Not saved. */
    gb_outbox *out;
    uint64_t max_memory;           /* 0 for the default; see memory.h */
    const char *advertise_publish; /* NULL for where it publishes */
    char *publish;
    uint64_t replicas_flag; /* likewise */
    int64_t started_ms;
    uint32_t shards_flag; /* --shards, which counts only for a new cluster */
    bool owner_only;      /* it admits no other user of the machine */
    uint64_t last_read;
    size_t relayed_bytes;
    gb_list workers; /* worker_record, by name */
    gb_list stages;  /* oldest first */
    int64_t ticked_ms;
    struct rebuild *rebuild;
    gb_digests digests;
    int64_t digested_ms;
    bool watched;   /* it has --http; otherwise it asks for no loads */
    gb_list curves; /* by object */
} merger_state;

/* Loads one of a snapshot's sequence of items. More of the item may follow in the source. */
typedef gb_status item_loader(merger_state *merger, gb_node saved, gb_source *source,
                              gb_error *err);

/* For a message that was only made to be saved. */
static inline void save_and_destroy(gb_sink *sink, gb_msg *msg)
{
    sink->message(sink, msg);
    gb_msg_destroy(&msg);
}

/* An empty message ends each saved sequence. */
static inline void save_end(gb_sink *sink)
{
    save_and_destroy(sink, gb_msg_new());
}
