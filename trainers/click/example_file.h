/* Parsed examples, in the job's files. Each part of the input writes its own. They are read in
 * pieces, which are runs of rows that depend only on the rows, and not on where the parts end. */
#pragma once

#include "common/base/random.h"
#include "formats/tabular/example.h"
#include "trainers/job_files.h"

/* A row stores a key that is among these in 2 bytes instead of 8, which halves what workers fetch
 * from each other. Each key has one cell, which goes to the first that asks. Start with zeros. */
typedef struct {
    uint64_t cells[1 << 16];
} gb_common_keys;

void gb_common_keys_offer(gb_common_keys *common, const gb_example *example);
/* For the writers and the readers of these examples. */
gb_status gb_common_keys_put(job_files *files, const char *stem, const gb_common_keys *common,
                             gb_error *err);

typedef struct gb_example_writer gb_example_writer;

typedef struct {
    uint64_t rows, bytes;
    uint64_t swaps_labels; /* 0 reads as 1, and 1 as 0 */
} gb_example_part;

gb_status gb_example_writer_open(job_files *files, const char *stem, uint64_t part,
                                 bool has_common_keys, gb_example_writer **writer, gb_error *err);
void gb_example_writer_destroy(gb_example_writer **writerp);
gb_status gb_example_writer_add(gb_example_writer *writer, const gb_example *example,
                                gb_error *err);
gb_status gb_example_writer_finish(gb_example_writer *writer, gb_example_part *part, gb_error *err);

/* Makes one file of the parts, which must have a row. Weights read as multiples of `weight_unit`.
 */
gb_status gb_example_file_join(job_files *files, const char *stem, const gb_example_part *parts,
                               size_t count, double weight_unit, bool has_common_keys,
                               gb_error *err);

typedef struct gb_example_file gb_example_file;

typedef struct {
    uint64_t rows, bytes, pieces;
} gb_example_counts;

gb_status gb_example_file_open(job_files *files, const char *stem, gb_example_file **file,
                               gb_error *err);
void gb_example_file_destroy(gb_example_file **filep);
gb_example_counts gb_example_file_counts(const gb_example_file *file);

/* Reads and shuffles `count` pieces, in place of the last ones. They count on from one epoch into
 * the next. Any run of them is from all over the input, so a sorted one does no harm. */
gb_status gb_example_file_load(gb_example_file *file, uint64_t first, uint64_t count, uint64_t seed,
                               size_t *rows, gb_error *err);

/* Where a thread has rows unpacked. Start with zeros. */
typedef struct {
    uint64_t *keys;
    double *values;
    size_t capacity;
} gb_example_room;

void gb_example_room_clear(gb_example_room *room);

/* A loaded row, which lasts until the room's next. */
gb_example gb_example_file_row(const gb_example_file *file, size_t row, gb_example_room *room);
