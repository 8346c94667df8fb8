/* The epochs of a replicated journal. One run of one primary wrote all the records of an epoch, so
 * two journals that have the same epoch agree as far as the shorter goes in it. */
#pragma once

#include "protocol/message.h"

/* The kind of journal record that begins an epoch. The service has the kinds below it. */
#define GB_RECORD_EPOCH 5

typedef struct {
    uint64_t group;  /* the same for all copies of a service, and in all their epochs */
    uint64_t number; /* from 1 */
    uint64_t token;  /* random, since an authority that lost its data may repeat a number */
    uint64_t after;  /* how many records came before it */
} gb_epoch;

/* A copy that has been away for more epochs than this takes a snapshot. */
enum { GB_MOST_EPOCHS = 64 };

/* All zeros for a journal that was never replicated. */
typedef struct {
    gb_epoch epochs[GB_MOST_EPOCHS]; /* oldest first */
    size_t count;
} gb_history;

/* All zeros if there is none. */
gb_epoch gb_history_last(const gb_history *history);

/* Whether this journal, of `end` records, begins with another that has `records` and ends in the
 * epoch `last`. */
bool gb_history_extends(const gb_history *history, uint64_t end, gb_epoch last, uint64_t records);

void gb_epoch_write(const gb_epoch *epoch, gb_node map);

/* Adds the epoch that gb_epoch_write has written. */
gb_status gb_history_add(gb_history *history, gb_node epoch, gb_error *err);

/* As the field `epochs`, if there are any. */
void gb_history_write(const gb_history *history, gb_node map);
gb_status gb_history_read(gb_node map, gb_history *history, gb_error *err);
