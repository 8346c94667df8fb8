/* Requests counted by operation and outcome, and how long they took. For one thread. */
#pragma once

#include "common/monitor/exposition.h"
#include "protocol/message.h"

typedef struct gb_tally gb_tally;

gb_tally *gb_tally_new(void);
void gb_tally_destroy(gb_tally **tallyp);

/* The row for an operation. The name becomes a label, so it must be ours and not a peer's. */
uint32_t gb_tally_row(gb_tally *tally, const char *op);

void gb_tally_count(gb_tally *tally, uint32_t row, gb_msg *reply, double seconds);
void gb_tally_count_code(gb_tally *tally, uint32_t row, gb_status status, double seconds);

/* Each adds its samples to the family that the caller has begun. */
void gb_tally_expose_counts(const gb_tally *tally, gb_exposition *text);
void gb_tally_expose_durations(const gb_tally *tally, gb_exposition *text);
