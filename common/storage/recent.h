/* Large records that followers have yet to be sent. They keep the frames that they came in, so
 * that neither end has to copy them. The journal has them too, so any may be forgotten. */
#pragma once

#include "common/base/list.h"
#include "common/storage/frame.h"

typedef struct {
    gb_frame frame;  /* in the journal */
    gb_msg *shipped; /* with the enclosed `record`, its `kind` and its `check` */
} gb_recent_record;

/* All zeros is none. */
typedef struct {
    gb_list records; /* in the journal's order */
    uint64_t bytes;
} gb_recent;

void gb_recent_offer(gb_recent *recent, const gb_frame *frame, gb_msg *record);

/* The first at or after a position in the journal, or NULL. */
const gb_recent_record *gb_recent_next(const gb_recent *recent, uint64_t position);

/* Keeps only those that begin from the one position on, and before the other. */
void gb_recent_keep(gb_recent *recent, uint64_t from, uint64_t until);
void gb_recent_release(gb_recent *recent);
