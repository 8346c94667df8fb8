/* The classes that a label column names. 1, 1.0 and +1 are one class; so are TRUE and true,
 * and Yes and yes. Other names count with their letter case. */
#pragma once

#include "formats/tabular/row_cells.h"
#include "protocol/message.h"

#define GB_NO_CLASS UINT32_MAX

typedef struct gb_classes gb_classes;

gb_classes *gb_classes_new(void);
void gb_classes_destroy(gb_classes **classesp);

uint32_t gb_classes_count(const gb_classes *classes);
const char *gb_classes_name(const gb_classes *classes, uint32_t id);

/* GB_NO_CLASS if there is no such class. */
uint32_t gb_classes_find(const gb_classes *classes, gb_view name);
/* Finds the class, or gives it the next id. */
uint32_t gb_classes_add(gb_classes *classes, gb_view name);

/* The class in `column` of the reader's last row, added if there are fewer than `most` (so 0 adds
 * none). One class too many, or a missing label, is an error with file, line and column. */
gb_status gb_classes_code(gb_classes *classes, gb_row_reader *csv, size_t column, uint32_t most,
                          uint32_t *id, gb_error *err);

/* Renumbers them: numbers by value, then texts by alphabet, so that the order of rows doesn't
 * matter, and the second of two is the positive one (1, yes, true). `new_ids` is indexed by the
 * old ids. */
void gb_classes_sort(gb_classes *classes, uint32_t *new_ids);

/* As the field "classes" of `map`: a list of names. */
void gb_classes_write(const gb_classes *classes, gb_node map);
gb_status gb_classes_read(gb_node map, gb_classes **classes, gb_error *err);
