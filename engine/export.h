/* A slice's cells or a table's keys in a form that does not depend on the layout, as a checkpoint
 * holds them. */
#pragma once

#include "engine/matrix/slice.h"
#include "engine/table/changes.h"

/* The most values in one rectangle of a dense slice. */
enum { GB_EXPORT_BYTES = 2 << 20 };

/* Dense: for each rectangle a message {object, row, rows, start, count} and a block of values.
 * Sparse: batches (row_batch.h) with the `object`, at least one. A forked child can do it. */
void gb_slice_export(const gb_slice *slice, gb_sink *sink);

/* Messages with the `object`, the `step` and some keys as `set_keys` takes them, at least one. */
void gb_table_part_export(const gb_table_part *table, gb_sink *sink);
/* The pages of the whole reading, at least one. */
void gb_table_part_export_changes(const gb_table_part *table, gb_changes_query *query,
                                  gb_sink *sink);

/* Sets the defaults and entries that a batch has, whose columns must be in this part. */
gb_status gb_slice_import_rows(gb_slice *slice, gb_node request, gb_error *err);

/* Answers `get_defaults` {cursor} with a batch of a sparse slice's rows without their entries, and
 * the next `cursor` unless it is the last. */
gb_status gb_slice_export_defaults(const gb_slice *slice, gb_node request, gb_node reply,
                                   gb_error *err);
