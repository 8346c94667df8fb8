/* One shard's part of a matrix, dense or sparse. A call that fails changes nothing. */
#pragma once

#include "common/storage/stream.h"
#include "engine/memory/pages.h"
#include "protocol/cells.h"

typedef struct gb_slice gb_slice;

/* All zeros. It copies the layout. GB_OUT_OF_MEMORY if the machine has no room for it. */
gb_status gb_slice_new(const gb_layout *layout, uint32_t part, gb_slice **slice, gb_error *err);
void gb_slice_destroy(gb_slice **slicep);
/* Gives back some memory of a slice that will only be destroyed, since all at once can take long.
 * `*done` starts at 0. Returns whether little is left. */
bool gb_slice_discard_some(gb_slice *slice, size_t *done);

/* The memory (pages.h) that a new slice takes. */
size_t gb_slice_footprint(const gb_layout *layout, uint32_t part);
/* Until it is called again with NULL, writes and functions leave a sparse slice as it is, and add
 * the memory that they would take to `*needed`. */
void gb_slice_dry_run(gb_slice *slice, size_t *needed);

/* The least memory that storing these cells of a sparse slice would take, and how many it lacks. */
size_t gb_slice_growth(const gb_slice *slice, const gb_cells *cells, size_t *missing);

const gb_layout *gb_slice_layout(const gb_slice *slice);
uint32_t gb_slice_part(const gb_slice *slice);

/* The cells are checked and in this part. Values have the matrix's dtype. */
void gb_slice_get(const gb_slice *slice, const gb_cells *cells, void *values);
gb_status gb_slice_write(gb_slice *slice, gb_write how, const gb_cells *cells, const void *values,
                         gb_error *err);

/* Answers `entries` {row, cursor, limit} with {cols, values, default, cursor}: a page of a sparse
 * row's entries. The first cursor is 0, and the last page has none. A key that is there throughout
 * comes exactly once; a cursor is refused if entries before it were dropped. */
gb_status gb_slice_entries(const gb_slice *slice, gb_node request, gb_node reply, gb_error *err);

gb_part_size gb_slice_size(const gb_slice *slice);
/* Adds what `status` shows: bytes, cols or entries, and the rows that embed_adjust has touched. */
void gb_slice_report(const gb_slice *slice, gb_node map);

/* Everything, layout included. Saving changes no memory of the slice, so a forked child can do it.
 */
void gb_slice_save(const gb_slice *slice, gb_sink *sink);
gb_status gb_slice_load(gb_source *source, gb_slice **slice, gb_error *err);
