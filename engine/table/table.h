/* One shard's part of a table. All its large memory comes from pages.h, and only in
 * gb_table_part_new, gb_table_part_load and the functions that prepare a change. */
#pragma once

#include "common/storage/stream.h"
#include "engine/memory/pages.h"
#include "protocol/exchange.h"

typedef struct gb_table_part gb_table_part;

/* An empty part of the table with this description, which may give the `step` to start at. */
gb_status gb_table_part_new(gb_node description, uint32_t shard, gb_table_part **table,
                            gb_error *err);
/* For a new one that 1.0.0 made, so that a replay admits the keys that it did. */
void gb_table_part_make_legacy(gb_table_part *table);
void gb_table_part_destroy(gb_table_part **tablep);

const gb_table_settings *gb_table_part_settings(const gb_table_part *table);
const gb_layout *gb_table_part_layout(const gb_table_part *table);
size_t gb_table_part_count(const gb_table_part *table);
/* Its positions, of which a move may leave some to keys of other parts; see census.c. */
size_t gb_table_part_extent(const gb_table_part *table);
size_t gb_table_part_strangers(const gb_table_part *table);
/* Drops those among some positions `below`, and returns where to go on. */
size_t gb_table_part_tidy(gb_table_part *table, uint64_t below);
/* The pushes that it has had. */
uint64_t gb_table_part_step(const gb_table_part *table);
void gb_table_part_set_step(gb_table_part *table, uint64_t step);
/* Makes every key older by so many pushes. It evicts none yet. */
void gb_table_part_age(gb_table_part *table, uint32_t pushes);

/* Of a table that is kept as a copy of another: the cursor that it has been brought up to. */
typedef struct {
    uint64_t table, digest; /* protocol/cursor.h; both 0 if there is none */
} gb_imported;

gb_imported gb_table_part_imported(const gb_table_part *table);
void gb_table_part_set_imported(gb_table_part *table, gb_imported imported);

gb_status gb_table_part_set_lr(gb_table_part *table, double lr, gb_error *err);

/* Refuses keys of other parts. The calls below take only an access that has passed. */
gb_status gb_table_part_check(const gb_table_part *table, const gb_table_access *access,
                              gb_error *err);

/* Puts `values` in the reply, and `found` if the access asks for it. It creates nothing. */
void gb_table_part_pull(const gb_table_part *table, const gb_table_access *access, gb_node reply);

/* How many of the keys are absent; a repeated one counts each time. */
size_t gb_table_part_missing(const gb_table_part *table, const uint64_t *keys, size_t count);
/* The least memory (pages.h) that adding `extra` keys would take. */
size_t gb_table_part_growth(const gb_table_part *table, size_t extra);

/* A change comes in two halves, so that a request to several tables applies to all or none.
 * Preparing finds every fault and all the memory, and changes nothing that is saved. */
typedef struct gb_table_change gb_table_change;

gb_status gb_table_change_prepare(gb_table_part *table, const gb_table_access *access,
                                  gb_table_change **change, gb_error *err);
void gb_table_change_apply(gb_table_change *change);
/* Gives back memory, while others may read. So it comes after all of a request's changes. */
void gb_table_change_trim(gb_table_change *change);
void gb_table_change_destroy(gb_table_change **changep);

/* Training in rounds; see round.h. The other calls take only an exchange that has passed. */
gb_status gb_table_exchange_check(const gb_table_part *table, const gb_exchange *exchange,
                                  gb_error *err);
/* The least memory that its push would take, if that many of its keys are new. */
size_t gb_table_exchange_growth(const gb_table_part *table, const gb_exchange *exchange,
                                size_t missing);
/* The two halves of its push. `positions` has room for each key, and goes from one to the other. */
gb_status gb_table_exchange_prepare(gb_table_part *table, const gb_exchange *exchange,
                                    uint64_t *positions, gb_error *err);
void gb_table_exchange_push(gb_table_part *table, const gb_exchange *exchange, uint64_t *positions);
/* Puts the `values` in the reply, and the `round` to which their changes will belong. */
void gb_table_exchange_pull(const gb_table_part *table, const gb_exchange *exchange, gb_node reply);
bool gb_table_part_has_open_rounds(const gb_table_part *table);
void gb_table_part_close_rounds(gb_table_part *table);

/* Puts its keys in `count` positions from `first` on into `map`, as the fields `keys` and `values`,
 * and `with_state` also `state` and, if the table evicts, `ages`. `set_keys` takes the same fields.
 */
void gb_table_part_put_rows(const gb_table_part *table, size_t first, size_t count, bool with_state,
                            gb_node map);

/* Answer the operations of these names. */
gb_status gb_table_part_scan(const gb_table_part *table, gb_node request, gb_node reply,
                             gb_error *err);
gb_status gb_table_part_nearest(const gb_table_part *table, gb_node request, gb_node reply,
                                gb_error *err);

gb_part_size gb_table_part_size(const gb_table_part *table);
/* Adds `bytes`, `entries`, `step` and `evicted`. */
void gb_table_part_report(const gb_table_part *table, gb_node map);

/* Everything, the description included. Saving changes no memory of the table. */
void gb_table_part_save(const gb_table_part *table, gb_sink *sink);
gb_status gb_table_part_load(gb_source *source, gb_table_part **table, gb_error *err);
