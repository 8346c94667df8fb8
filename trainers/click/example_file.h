/* Parsed examples, kept for the workers. They lie in small pieces, in the input's order. A chunk is
 * pieces from all over the file, so that even sorted input comes out shuffled. */
#pragma once

#include "common/base/random.h"
#include "formats/tabular/example.h"

typedef struct gb_example_writer gb_example_writer;

/* The caller frees it. */
char *gb_example_index_path(const char *path);

/* Writes `path` and an index beside it. */
gb_status gb_example_writer_open(const char *path, gb_example_writer **writer, gb_error *err);
void gb_example_writer_destroy(gb_example_writer **writerp);
gb_status gb_example_writer_add(gb_example_writer *writer, const gb_example *example,
                                gb_error *err);
/* `swap_labels` makes 0 read as 1, and 1 as 0. Weights read as multiples of `weight_unit`. */
gb_status gb_example_writer_finish(gb_example_writer *writer, bool swap_labels, double weight_unit,
                                   gb_error *err);

typedef struct gb_example_file gb_example_file;

gb_status gb_example_file_open(const char *path, gb_example_file **file, gb_error *err);
/* The same, for an index that is not where gb_example_index_path says. */
gb_status gb_example_file_open_with(const char *path, const char *index_path,
                                    gb_example_file **file, gb_error *err);
void gb_example_file_destroy(gb_example_file **filep);

uint64_t gb_example_file_rows(const gb_example_file *file);
/* Each takes about 2 MB. */
uint64_t gb_example_file_chunks(const gb_example_file *file);

/* Reads and shuffles a chunk, in place of the last one. */
gb_status gb_example_file_load(gb_example_file *file, uint64_t chunk, gb_random random,
                               size_t *rows, gb_error *err);
/* A row of that chunk. It lasts until the next call. */
gb_example gb_example_file_row(gb_example_file *file, size_t row);
