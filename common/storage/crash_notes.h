/* Remembers which records were being applied when the process crashed. Only a fault of the applying
 * thread counts: a kill, or a signal from another process, says nothing about the record. */
#pragma once

#include "common/storage/frame.h"

typedef struct gb_crash_notes gb_crash_notes;

typedef struct {
    unsigned all;
    unsigned as_last; /* those at which no record followed it yet */
} gb_crash_count;

/* Forgets the notes if all are about records before the position `oldest`. */
gb_status gb_crash_notes_open(const char *directory, uint64_t oldest, gb_crash_notes **notes,
                              gb_error *err);
void gb_crash_notes_destroy(gb_crash_notes **notesp);

gb_crash_count gb_crash_notes_count(const gb_crash_notes *notes, const gb_frame *record);

/* Until gb_crash_notes_disarm, a crash of this thread is noted against `record`. */
void gb_crash_notes_arm(const gb_crash_notes *notes, const gb_frame *record, bool last);
void gb_crash_notes_disarm(void);
