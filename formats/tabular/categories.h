/* Values of a categorical column: numbered, counted, and found by a key. */
#pragma once

#include "common/base/list.h"
#include "formats/text/input.h"
#include "protocol/message.h"

uint64_t gb_category_key(gb_view name);

typedef struct {
    uint64_t key, count;
    size_t place, size;
    char name[]; /* ends in NUL, and is padded like a view */
} gb_category;

/* All zeros is an empty set. */
typedef struct {
    gb_list in_order; /* of gb_category */
    gb_category **slots;
    size_t capacity;
} gb_categories;

void gb_categories_clear(gb_categories *set);

/* NULL if it is not there. */
gb_category *gb_categories_get(const gb_categories *set, uint64_t key);
/* Gets it, or else gives it the next place and a count of 0. */
gb_category *gb_categories_put(gb_categories *set, uint64_t key, gb_view name);

/* These two go by gb_category_key. The second gives the place, or the size of the set. */
void gb_categories_add(gb_categories *set, const char *name);
size_t gb_categories_find(const gb_categories *set, uint64_t key);

static inline const gb_category *gb_categories_at(const gb_categories *set, size_t place)
{
    return set->in_order.items[place];
}

static inline gb_view gb_category_name(const gb_category *category)
{
    return (gb_view){(char *)category->name, category->size};
}

/* Renumbers them, the commonest first and then by name, and keeps at most `most`. */
void gb_categories_rank(gb_categories *set, size_t most);

/* Counts are exact up to so many categories. Beyond, the set now and then forgets its rarer half.
 */
enum { GB_COUNTED_CATEGORIES = 1 << 14 };
/* Counts a category that gb_categories_get did not find. Very long ones are free text, and are left
 * out. */
void gb_categories_count_new(gb_categories *set, uint64_t key, gb_view name, uint64_t count);

/* With their keys and counts, as fields of `map`. Merging adds to the counts. */
void gb_categories_write_counts(const gb_categories *set, gb_node map);
gb_status gb_categories_merge_counts(gb_categories *set, gb_node map, gb_error *err);
