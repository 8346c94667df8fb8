/* The cells that a read or write names, some rows by some columns, and their split over parts.
 * The values of the cells are always in row-major order. */
#pragma once

#include "protocol/layout.h"

/* The operation that carries out a write, and back. */
const char *gb_write_name(gb_write how);
gb_write gb_write_from_name(const char *op);

/* Checks every index against the shape. */
gb_status gb_cells_check(const gb_cells *cells, const gb_shape *shape, gb_error *err);

/* Reads and checks the fields rows, and cols or start and count, and `values` unless it is NULL. */
gb_status gb_cells_read(gb_node request, const gb_shape *shape, gb_cells *cells, gb_array *values,
                        gb_error *err);

/* Refuses cells that are not all in `part`. */
gb_status gb_cells_check_part(const gb_cells *cells, const gb_layout *layout, uint32_t part,
                              gb_error *err);

/* Which columns of some checked cells each part holds. It borrows the cells' arrays and layout. */
typedef struct gb_split gb_split;

gb_split *gb_split_new(const gb_cells *cells, const gb_layout *layout);
void gb_split_destroy(gb_split **splitp);

bool gb_split_touches(const gb_split *split, uint32_t part);

/* Names a part's cells in a request to its shard, with its share of `values` unless that is NULL.
 */
void gb_split_scatter(const gb_split *split, uint32_t part, const void *values, gb_node request);

/* A part's share where it lies among `values`. It is empty unless it is all in one run there. */
gb_array gb_split_run(const gb_split *split, uint32_t part, const void *values);

/* Puts the values in a part's reply in their places among the `values` of all the cells. */
gb_status gb_split_gather(const gb_split *split, uint32_t part, gb_node reply, void *values,
                          gb_error *err);
