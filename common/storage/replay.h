/* Reading the journal back at start-up. */
#pragma once

#include "common/storage/frame_reader.h"
#include "common/storage/journal.h"

typedef struct {
    void *context;
    /* `reader` has just read the record. Only the last one can have gone unapplied before. */
    gb_status (*apply)(void *context, const gb_frame_reader *reader, gb_msg *record, bool last,
                       gb_error *err);
    /* Before the records of each segment. */
    void (*enter)(void *context, uint64_t base);
    gb_error damage; /* set, and no error returned, if the journal is damaged or incomplete */
} gb_replay;

/* Applies the records from the segment at `from` on, cuts off a torn tail, and opens `journal` for
 * appending. It stops at damage, changes no file, and leaves the journal closed. */
gb_status gb_replay_journal(gb_journal *journal, uint64_t from, gb_replay *replay, gb_error *err);
