/* Appending to the journal, which is a chain of segment files. */
#pragma once

#include "common/storage/frame.h"

#define GB_JOURNAL_MAGIC "GBJOURNL"

/* The size of a segment that holds no record. */
#define GB_EMPTY_SEGMENT_BYTES (sizeof(gb_preamble) + sizeof(gb_frame))

typedef struct {
    const char *directory;
    uint64_t salt; /* the directory's own, so that no other's frames pass for ours */
    uint32_t boot;
    bool sync_always;
    int fd;
    char *path;
    uint64_t base, end; /* the positions at which the open segment begins and ends */
    uint64_t synced;
    gb_error failure; /* once set, nothing more is written or called durable */
} gb_journal;

/* A journal with no open segment. */
gb_journal gb_journal_make(const char *directory, bool sync_always);
void gb_journal_close(gb_journal *journal);

/* Goes on writing to the segment at `base`, less whatever lies past the position `end`. */
gb_status gb_journal_resume(gb_journal *journal, uint64_t base, uint64_t end, gb_error *err);

/* Goes on in a new segment. After an error the old one is still open. */
gb_status gb_journal_begin_segment(gb_journal *journal, uint64_t base, gb_error *err);

/* Fills `written` with the record's header. After an error the journal is as it was. */
gb_status gb_journal_append(gb_journal *journal, uint8_t kind, gb_msg *record, gb_frame *written,
                            gb_error *err);

/* Takes back all from `position` on, which must lie in the open segment. */
void gb_journal_rewind(gb_journal *journal, uint64_t position);

/* Syncs if `sync_always` asks for it, and reports any lasting failure. */
gb_status gb_journal_commit(gb_journal *journal, gb_error *err);
