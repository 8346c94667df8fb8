/* The classes that a label column names. 1, 1.0 and +1 are one class; so are TRUE and true, and Yes
 * and yes. Whether other names count with their letter case is up to the column's spelling. */
#pragma once

#include "formats/tabular/spelling.h"

#define GB_NO_CLASS UINT32_MAX

typedef struct gb_classes gb_classes;

gb_classes *gb_classes_new(void);
void gb_classes_destroy(gb_classes **classesp);

uint32_t gb_classes_count(const gb_classes *classes);
const char *gb_classes_name(const gb_classes *classes, uint32_t id);

/* GB_NO_CLASS if there is no such class. With GB_MATCH_KNOWN, a word of two letters or more also
 * finds a class that differs only in case. */
uint32_t gb_classes_find(const gb_classes *classes, gb_view name, gb_match match);
/* Finds the class, or gives it the next id. */
uint32_t gb_classes_add(gb_classes *classes, gb_view name, gb_match match);

/* A hash that is the same for all of a class's spellings. */
uint64_t gb_classes_key(const gb_classes *classes, uint32_t id, gb_match match);

/* The first few, for a message. The caller frees it. */
char *gb_classes_list(const gb_classes *classes);
/* Two that differ only in case, or NULLs. */
gb_variants gb_classes_variants(const gb_classes *classes);

/* Renumbers them: numbers by value, then texts by alphabet, so that the order of rows doesn't
 * matter, and the second of two is the positive one (1, yes, true). `new_ids` is indexed by the
 * old ids. */
void gb_classes_sort(gb_classes *classes, uint32_t *new_ids);

/* The positive one of two sorted classes: the one `named`, if that is not NULL. Otherwise it is the
 * second, unless that negates the first, as no_click and unpaid do. */
gb_status gb_classes_positive(const gb_classes *classes, const char *named, gb_match match,
                              uint32_t *id, gb_error *err);
/* Exchanges the ids of two classes. */
void gb_classes_swap(gb_classes *classes);

/* As the field "classes" of `map`: a list of names. */
void gb_classes_write(const gb_classes *classes, gb_node map);
gb_status gb_classes_read(gb_node map, gb_classes **classes, gb_error *err);
