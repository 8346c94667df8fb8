/* Appending to the journal, which is a chain of segment files. */
#pragma once

#include "common/base/list.h"
#include "common/storage/frame.h"
#include "common/storage/syncer.h"

#define GB_JOURNAL_MAGIC "GBJOURNL"

/* The size of a segment that holds no record. */
#define GB_EMPTY_SEGMENT_BYTES (sizeof(gb_preamble) + sizeof(gb_frame))

/* A sync of all that had been written when it began. The syncer's thread has it meanwhile. */
typedef struct {
    uint64_t end; /* 0 if none is under way */
    gb_list full_segments;
    int fd;
    const char *path;
    uint64_t records;
    gb_error outcome;
} gb_journal_sync;

typedef struct {
    const char *directory;
    uint64_t salt; /* the directory's own, so that no other's frames pass for ours */
    uint32_t boot;
    bool syncs;
    int fd;
    char *path;
    uint64_t base, end; /* the positions at which the open segment begins and ends */
    uint64_t synced;
    uint64_t records, base_records, synced_records; /* before `end`, `base` and `synced` */
    gb_list full_segments; /* kept open until a sync or a snapshot covers them */
    gb_syncer *syncer;
    gb_journal_sync sync;
    gb_error failure; /* once set, nothing more is written or called durable */
} gb_journal;

/* A journal with no open segment. */
gb_journal gb_journal_make(const char *directory, bool syncs);
void gb_journal_close(gb_journal *journal);

/* Goes on writing to the segment at `base`, less whatever lies past the position `end`. */
gb_status gb_journal_resume(gb_journal *journal, uint64_t base, uint64_t end, gb_error *err);

/* Goes on in a new segment. After an error the old one is still open. */
gb_status gb_journal_begin_segment(gb_journal *journal, uint64_t base, gb_error *err);

/* Fills `written` with the record's header. After an error the journal is as it was. */
gb_status gb_journal_append(gb_journal *journal, gb_framed record, gb_frame *written,
                            gb_error *err);

/* Takes back the last record, which begins at `position` of the open segment. */
void gb_journal_retract(gb_journal *journal, uint64_t position);

/* Waits until all is synced, if the journal `syncs`. Reports any lasting failure. */
gb_status gb_journal_commit(gb_journal *journal, gb_error *err);

/* Begins a sync in the background, unless one is under way or that many records are synced. */
void gb_journal_start_sync(gb_journal *journal, uint64_t records);

/* Moves `synced` on if that sync is done. Reports any lasting failure. */
gb_status gb_journal_collect_sync(gb_journal *journal, gb_error *err);

/* A snapshot of all before the open segment is on the disk, and so is that segment's name. */
void gb_journal_note_snapshot(gb_journal *journal);
