/* Cuts a text that may never end into chunks of whole lines, each of which is read as a part
 * (gb_row_part). So a reader never waits for the text, a fault in one line can't spoil the rest,
 * and the place between two chunks can be stored and found again.
 *
 * The layout of the rows is told from the text's head, and told again as long as that grows. */
#pragma once

#include "formats/tabular/row_reader.h"

typedef struct {
    uint64_t bytes, lines; /* that are behind it, in the text as it is unpacked */
    uint64_t top_bytes;    /* the same before the last header that changed the columns */
    uint64_t check;        /* a hash by which to know the text again */
} gb_chunk_place;

/* What to open an input for chunks with. A pipe then gives its first line without waiting for more.
 * The watcher must not move. */
typedef struct {
    gb_input_watcher outer;
    int64_t deadline_ms;
} gb_chunk_watcher;

gb_input_watcher gb_chunk_watcher_of(gb_chunk_watcher *watcher);

typedef struct gb_chunks gb_chunks;

/* Takes the input. If it `may_grow`, a last line without its end is left alone. */
gb_chunks *gb_chunks_new(gb_input *input, gb_chunk_watcher *watcher, bool may_grow);
void gb_chunks_destroy(gb_chunks **chunksp);

/* Before the first chunk. If the text is not the one that had this place, `found` is false and the
 * chunks are of no more use. */
gb_status gb_chunks_seek(gb_chunks *chunks, gb_chunk_place place, bool *found, gb_error *err);
gb_chunk_place gb_chunks_place(const gb_chunks *chunks);

/* Waits for the next lines. If the last chunk has not been passed, it gets longer instead. */
gb_status gb_chunks_next(gb_chunks *chunks, bool *found, gb_error *err);
/* Whether the chunk can get no longer. */
bool gb_chunks_are_ending(const gb_chunks *chunks);
/* After the last chunk: whether a line without its end has been left. */
bool gb_chunks_have_rest(const gb_chunks *chunks);

/* The head is the text from its top to the chunk's end, or about the first megabyte of that. */
typedef struct {
    size_t bytes, lines;
    bool is_all; /* it is the whole text so far, and gb_chunks_rewind can go back to its start */
    bool is_complete; /* the text has ended for good */
} gb_chunk_head;

gb_chunk_head gb_chunks_head(const gb_chunks *chunks);
/* Sets the `opened` of a source to a copy of it. */
gb_status gb_chunks_open_head(const gb_chunks *chunks, gb_row_source *source, gb_error *err);
void gb_chunks_rewind(gb_chunks *chunks);
/* Whether it has yet to get back to where it was rewound from. */
bool gb_chunks_are_behind(const gb_chunks *chunks);
/* Whether a reader like this one finds no row in it. */
bool gb_chunks_head_is_empty(const gb_chunks *chunks, gb_row_source like);

/* Sets the `opened` and the `part` of a source, which has all else, to the chunk. It leaves the
 * first NULL while the head has no row, and if it has dropped a line. */
gb_status gb_chunks_open(gb_chunks *chunks, gb_row_source *source, gb_error *err);
/* Once the chunk's rows have been read. */
void gb_chunks_pass(gb_chunks *chunks);

/* After a bad row: whether it is really a header with other columns. If so, the rows above it are
 * passed, and the next chunk starts with it. */
bool gb_chunks_take_header(gb_chunks *chunks, const gb_row_reader *reader,
                           const gb_columns *columns);
/* Instead, after the chunk's reader has failed for more than a bad row. It passes the rows that
 * were read, and fails unless the next chunk can go on from there. */
gb_status gb_chunks_recover(gb_chunks *chunks, const gb_row_reader *reader, gb_error *err);
/* Whether one of the calls above has dropped a line that no reader could take. The
 * chunk is then empty. Taking the fault clears it. */
bool gb_chunks_have_fault(const gb_chunks *chunks);
bool gb_chunks_take_fault(gb_chunks *chunks, gb_error *fault);
