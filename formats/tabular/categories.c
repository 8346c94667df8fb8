#include "formats/tabular/categories.h"

#include "common/base/text.h"
#include "protocol/reader.h"

#include <stdlib.h>
#include <xxhash.h>

enum { LEAST_SLOTS = 16, MOST_NAME_BYTES = 500 };

uint64_t gb_category_key(gb_view name)
{
    return XXH3_64bits(name.data, name.size);
}

void gb_categories_clear(gb_categories *set)
{
    gb_list_clear(&set->in_order, free);
    free((void *)set->slots);
    *set = (gb_categories){0};
}

static gb_category **slot_of(const gb_categories *set, uint64_t key)
{
    size_t at = key & (set->capacity - 1);
    while (set->slots[at] && set->slots[at]->key != key)
        at = (at + 1) & (set->capacity - 1);
    return &set->slots[at];
}

static void index_again(gb_categories *set)
{
    free((void *)set->slots);
    set->slots = (gb_category **)gb_alloc(set->capacity, sizeof(gb_category *));
    for (size_t place = 0; place < set->in_order.count; place++) {
        gb_category *category = set->in_order.items[place];
        category->place = place;
        *slot_of(set, category->key) = category;
    }
}

gb_category *gb_categories_get(const gb_categories *set, uint64_t key)
{
    return set->in_order.count ? *slot_of(set, key) : NULL;
}

gb_category *gb_categories_put(gb_categories *set, uint64_t key, gb_view name)
{
    gb_category *category = gb_categories_get(set, key);
    if (category)
        return category;
    if (2 * set->in_order.count >= set->capacity) {
        set->capacity = GB_MAX(2 * set->capacity, LEAST_SLOTS);
        index_again(set);
    }
    category = gb_alloc(1, sizeof *category + name.size + GB_INPUT_PADDING);
    *category = (gb_category){key, 0, set->in_order.count, name.size};
    memcpy(category->name, name.data, name.size);
    gb_list_append(&set->in_order, category);
    return *slot_of(set, key) = category;
}

void gb_categories_add(gb_categories *set, const char *name)
{
    const gb_view view = {(char *)name, strlen(name)};
    gb_categories_put(set, gb_category_key(view), view);
}

size_t gb_categories_find(const gb_categories *set, uint64_t key)
{
    const gb_category *category = gb_categories_get(set, key);
    return category ? category->place : set->in_order.count;
}

static int commonest_first(const void *first, const void *second)
{
    const gb_category *a = *(gb_category *const *)first;
    const gb_category *b = *(gb_category *const *)second;
    return a->count != b->count ? (a->count < b->count ? 1 : -1) : strcmp(a->name, b->name);
}

void gb_categories_rank(gb_categories *set, size_t most)
{
    gb_list *list = &set->in_order;
    if (list->count == 0)
        return;
    qsort((void *)list->items, list->count, sizeof *list->items, commonest_first);
    while (list->count > most)
        free(list->items[--list->count]);
    index_again(set);
}

void gb_categories_count_new(gb_categories *set, uint64_t key, gb_view name, uint64_t count)
{
    if (name.size > MOST_NAME_BYTES || memchr(name.data, 0, name.size) ||
        !gb_text_is_utf8(name.data, name.size))
        return;
    if (set->in_order.count == GB_COUNTED_CATEGORIES)
        gb_categories_rank(set, GB_COUNTED_CATEGORIES / 2);
    gb_categories_put(set, key, name)->count += count;
}

void gb_categories_write_counts(const gb_categories *set, gb_node map)
{
    const gb_node names = gb_put_list(map, "names"), keys = gb_put_list(map, "keys");
    const gb_node counts = gb_put_list(map, "counts");
    for (size_t place = 0; place < set->in_order.count; place++) {
        const gb_category *category = gb_categories_at(set, place);
        gb_put_str(names, NULL, category->name);
        gb_put_u64(keys, NULL, category->key);
        gb_put_u64(counts, NULL, category->count);
    }
}

gb_status gb_categories_merge_counts(gb_categories *set, gb_node map, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_node names = gb_need_list(&in, "names");
    const gb_array keys = gb_need_array(&in, "keys", GB_UINT64);
    const gb_array counts = gb_need_array(&in, "counts", GB_UINT64);
    GB_TRY(in.status);
    if (keys.count != gb_length(names) || counts.count != keys.count)
        return gb_fail(err, GB_MALFORMED, "the counts of categories do not fit their names");
    for (size_t i = 0; i < keys.count; i++) {
        const uint64_t key = ((const uint64_t *)keys.data)[i];
        const uint64_t count = ((const uint64_t *)counts.data)[i];
        const char *name = NULL;
        GB_TRY(gb_node_str(gb_item(names, i), &name, err));
        gb_category *known = gb_categories_get(set, key);
        if (known)
            known->count += count;
        else
            gb_categories_count_new(set, key, (gb_view){(char *)name, strlen(name)}, count);
    }
    return GB_OK;
}
