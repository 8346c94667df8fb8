/* A shard: its slices, and its place in a cluster. shard.c has the table of operations, and the
 * other files follow here in an order in which each uses only those before it. */
#pragma once

#include "common/base/list.h"
#include "common/monitor/load.h"
#include "common/server/digests.h"
#include "common/server/service.h"
#include "common/server/views.h"
#include "engine/digest.h"
#include "engine/psf/psf.h"
#include "engine/table/table.h"
#include "services/shard/job_files.h"
#include "services/shard/move_state.h"

typedef struct {
    uint64_t object;
    gb_slice *slice;      /* of a matrix, else NULL */
    gb_table_part *table; /* of a table, else NULL */
    gb_msg *label;        /* see labels.c; NULL until the merger has sent one */

    /* Not saved. */
    size_t tidied; /* where dropping a table's strangers goes on; not saved */
    int64_t exchanged_ms;
    int64_t followed_until_ms; /* this and the next two: see changes.c */
    uint64_t counted_seconds;
    bool tracking_submitted;
} shard_holding;

/* See hold.c. All zeros is no hold and no writers. */
typedef struct {
    gb_list writers; /* by id */
    uint64_t view;   /* of the latest hold, until a change spoils it */
    int64_t began_ms, ends_ms;
    gb_list owed; /* gb_call_part, by writer */
} write_hold;

/* See drift.c. */
typedef struct {
    gb_digests digests;
    uint64_t object; /* the next piece is of this one, or of the first after it */
    gb_digest_cursor cursor;
    bool changed, in_pass; /* since the pass began, and whether a change came before it */
    bool asked, plugins_differ;
    int64_t asked_ms;
} drift_check;

/* Which merger it obeys. services/merger/ops/rebuild.h explains terms. */
typedef struct {
    uint64_t current, highest;
    uint64_t start;     /* the last command before the current term */
    uint64_t commander; /* the term of that command */
} shard_terms;

typedef struct {
    /* Saved. */
    uint64_t cluster;     /* 0 until the shard has joined one */
    uint64_t incarnation; /* made with the state, so a shard that lost it comes back as another */
    gb_list holdings;     /* by object */
    bool gave_up_records; /* in a recovery, and the merger has not taken it back since */
    shard_terms terms;
    uint64_t first_shards; /* the size of the cluster when it joined */
    uint64_t restoring;    /* the id of the restore that has it to itself, or 0 */

    shard_move move; /* partly saved */

    gb_outbox *out;
    gb_psf_table *functions;
    uint32_t id;
    uint64_t max_memory; /* 0 for no limit but the machine's */
    const char *merger;
    const char *advertise_loopback; /* or NULL */

    /* See reservations.c. */
    gb_list reservations;       /* by id */
    int64_t measured_ms;        /* when the machine's memory was last looked at */
    int64_t no_credit_until_ms; /* while some change waits for credits to run out */

    /* See changes.c. */
    bool closing_eras; /* those of the last run; until then no table may change */
    uint64_t eras_named;

    /* It has, or had, a table on which even a small request can take long; see uses.c. */
    bool has_costly_table;

    shard_files files;
    write_hold hold;
    drift_check drift;
    /* Apart from those of checkpoints, which a read-only key may neither read nor crowd out. */
    gb_state_views exports;

    /* Contact with the merger; see membership.c. */
    uint64_t boot;
    uint64_t resumed_at; /* the journal's position when this run began */
    uint64_t asked;      /* the tag of the request in flight, or 0 */
    uint64_t requests;   /* sent so far */
    int64_t asked_ms;
    int64_t confirmed_ms; /* when it last asked, and the merger knew this run of it */
    bool admitted;
    bool behind; /* it lacks commands that it has acknowledged */
    bool warned_of_silence;
    gb_error rejection; /* why the merger won't have this shard */
    bool watched;       /* the merger wants to hear of its load */
    gb_load_meter meter;
    int64_t next_count_ms;
} shard_state;

extern const gb_service shard_service;
void shard_release(shard_state *shard);

/* holdings.c */
bool shard_is_blank(void *state);
/* Changes that span shards must reach them all in one order, which only the merger can give. */
gb_status shard_check_from_merger(const gb_call *call, const char *what, gb_error *err);
/* Takes the slice or the table. */
void shard_hold(shard_state *shard, shard_holding made);
void shard_holding_destroy(void *holding);
/* NULL if it has no part of that object. */
shard_holding *shard_find_holding(shard_state *shard, uint64_t object);
gb_status shard_find_slice(shard_state *shard, gb_node request, gb_slice **slice, gb_error *err);
/* The table that a request, or an item of its `tables`, names. */
gb_status shard_find_table(shard_state *shard, gb_node request, gb_table_part **table,
                           gb_error *err);
/* A repeat of a change that reads again by an old map must not pass for one that was refused. */
gb_status shard_answer_repeat(gb_status status, gb_call *call);
gb_handler shard_create_slice, shard_drop_slice;

/* labels.c */
/* Adds the fields of a label to the holding's. Either may be absent. */
void shard_label(shard_holding *holding, gb_node label);
gb_handler shard_label_slices, shard_inventory;
void shard_ask_for_labels(const shard_state *shard, gb_node heartbeat);
size_t shard_count_labels(const shard_state *shard);
void shard_save_labels(const shard_state *shard, gb_sink *sink);
gb_status shard_load_labels(shard_state *shard, uint64_t count, gb_source *source, gb_error *err);

/* uses.c */
bool shard_is_long(void *state, const gb_call *call);
void shard_describe_uses(void *state, const gb_call *call, bool changes, gb_uses *uses);

/* drift.c */
void shard_check_drift(shard_state *shard, int64_t now_ms);
/* After a function has written to the slice. */
void shard_check_function(shard_state *shard, const gb_call *call, const gb_slice *slice);
gb_handler shard_take_digest, shard_compare_digest;

/* growth.c */
/* The memory that some keys or cells would add. */
typedef struct {
    size_t least; /* if nothing else is added first */
    size_t most;  /* the cost of those that are absent */
} shard_demand;

/* The memory that the change `op` would add, or 0 if there is surely room for it. */
gb_status shard_measure_change(shard_state *shard, const char *op, gb_node request, size_t *needed,
                               gb_error *err);
/* Checks what a claim names, and adds to `demand` unless that is NULL. */
gb_status shard_measure_claim(shard_state *shard, gb_node claim, shard_demand *demand,
                              gb_error *err);

/* reservations.c */
gb_handler shard_reserve, shard_release_claim;
/* A retryable refusal while taking that much more memory could break a promise. */
gb_status shard_check_unreserved(shard_state *shard, uint64_t bytes, int64_t now_ms, gb_error *err);
/* A reservation lasts while changes name it. Returns the bytes of all its pieces. */
uint64_t shard_extend_reservation(shard_state *shard, uint64_t id, int64_t now_ms);
void shard_expire_reservations(shard_state *shard, int64_t now_ms);

/* admission.c */
gb_handler shard_admit_slice, shard_admit_growth, shard_dry_run;
gb_status shard_check_room(shard_state *shard, size_t needed, int64_t now_ms, gb_error *err);
/* Runs a change. It lifts the limit for one that all shards had room for, as the others apply it,
 * and closes the session that the client of a relayed one has given up on here. */
gb_status shard_run_change(shard_state *shard, gb_handler *run, gb_call *call, gb_error *err);

/* matrices.c */
gb_handler shard_get_defaults;
gb_handler shard_get_cells, shard_get_entries, shard_write_cells, shard_load_rows;
gb_handler shard_psf_read, shard_psf_write, shard_admit_function;

/* tables.c */
gb_handler shard_pull, shard_pull_again, shard_change_keys, shard_count_keys;
gb_handler shard_set_lr, shard_set_step;
gb_handler shard_scan, shard_nearest;

/* exchange.c */
gb_handler shard_exchange, shard_exchange_again, shard_admit_exchange, shard_close_rounds;
void shard_expire_rounds(shard_state *shard, int64_t now_ms);

/* changes.c */
gb_handler shard_changes, shard_track_changes, shard_close_eras;
/* At a start, which may follow a loss of changes that followers have seen. */
void shard_end_eras(shard_state *shard);
void shard_expire_tracking(shard_state *shard, int64_t now_ms);

/* move.c */
gb_handler shard_move_step, shard_move_in, shard_admit_move_in, shard_move_work;
/* A retryable refusal of a call to an object, while the maps are being switched. */
gb_status shard_check_unpaused(const shard_state *shard, gb_node request, gb_error *err);
/* Before the object's holding is destroyed. */
void shard_forget_move_of(shard_state *shard, uint64_t object);
/* Whether parcels must wait: a full journal keeps clients' changes out until a snapshot ends. */
bool shard_needs_journal_room(const shard_state *shard);
/* Whether nothing is left of earlier moves. */
bool shard_is_tidy(const shard_state *shard);
void shard_submit_move_work(shard_state *shard);
void shard_save_move(const shard_state *shard, gb_sink *sink);
gb_status shard_load_move(shard_state *shard, gb_source *source, gb_error *err);
/* Before the holdings. */
void shard_release_move(shard_state *shard);

/* shipping.c */
gb_handler shard_move_status;
void shard_ship(shard_state *shard, int64_t now_ms);
void shard_stop_shipping(shard_state *shard);
void shard_hear_shard(shard_state *shard, uint32_t peer, uint64_t tag, gb_msg *reply,
                      int64_t now_ms);
void shard_tick_move(shard_state *shard, int64_t now_ms);
/* A retryable refusal of a direct change, for a short while, if the move is falling behind. */
gb_status shard_pace_writer(shard_state *shard, const gb_call *call, gb_error *err);

/* hold.c */
gb_handler shard_hold_writes, shard_release_writes;
/* The service's hooks around a change. */
gb_handler shard_admit_change;
void shard_note_change(void *state, const gb_call *call);
/* Ends the hold for a view. Returns whether it has kept all changes out until now. */
bool hold_end(write_hold *hold, uint64_t view, int64_t now_ms);
void hold_tick(write_hold *hold, int64_t now_ms);
/* The calls that this shard has received, as a field of its snapshot's head. */
void hold_save(const write_hold *hold, uint32_t shard, gb_node head);
gb_status hold_load(write_hold *hold, uint32_t shard, gb_node head, gb_error *err);
void hold_release(write_hold *hold);

/* saving.c */
void shard_save(void *state, gb_sink *sink);
gb_status shard_load(void *state, gb_source *source, gb_error *err);
gb_handler shard_open_view, shard_open_export, shard_read_export, shard_close_export;

/* metrics.c */
gb_status shard_check_ready(void *state, int64_t now_ms, gb_error *err);
void shard_expose(void *state, gb_exposition *text, int64_t now_ms);
void shard_report_load(shard_state *shard, gb_node heartbeat, int64_t now_ms);

/* membership.c */
gb_handler shard_check_addressee, shard_join;
/* The fields of a registration. */
void shard_introduce(shard_state *shard, gb_node root);
gb_status shard_start(void *state, const gb_start *start, gb_error *err);
/* The fields of a registration. */
void shard_introduce(shard_state *shard, gb_node root);
void shard_note_loss(void *state);
gb_msg *shard_goodbye(void *state);
void shard_tick(void *state, int64_t now_ms);
void shard_hear_merger(void *state, uint32_t peer, uint64_t tag, gb_msg *reply, int64_t now_ms);

/* authority.c */
gb_authority *shard_open_authority(void *state, const gb_dialer *dialer);

/* handover.c */
gb_status shard_check_keeps_files(const shard_state *shard, gb_node request, gb_error *err);
gb_handler shard_hand_over;
