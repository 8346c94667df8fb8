#include "formats/tabular/classes.h"

#include "common/base/list.h"
#include "formats/tabular/cell.h"
#include "protocol/reader.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
    gb_view name;  /* as first seen */
    double number; /* NAN for a text */
    bool any_case;
    uint32_t id;
    bool is_word;
    uint64_t key, folded_key;
} entry;

struct gb_classes {
    gb_list by_id, in_order;
};

static entry class_named(gb_view name)
{
    static const char *const truths[] = {"yes", "no", "true", "false"};
    entry key = {name};
    const gb_view digits =
        name.size > 1 && name.data[0] == '+' ? (gb_view){name.data + 1, name.size - 1} : name;
    /* Longer ones are ids that a double can't tell apart. */
    if (name.size == 0 || name.size > 15 || !gb_cell_read_plain(digits, true, &key.number))
        key.number = NAN;
    for (size_t i = 0; isnan(key.number) && i < GB_COUNT(truths); i++)
        key.any_case |=
            name.size == strlen(truths[i]) && !strncasecmp(name.data, truths[i], name.size);
    return key;
}

static int compare(const void *key, const void *item)
{
    const entry *a = key, *b = item;
    if (!isnan(a->number) && !isnan(b->number))
        return (a->number > b->number) - (a->number < b->number);
    if (!isnan(a->number) || !isnan(b->number))
        return isnan(a->number) ? 1 : -1;
    const size_t common = GB_MIN(a->name.size, b->name.size);
    int order = strncasecmp(a->name.data, b->name.data, common);
    if (order == 0)
        order = (a->name.size > b->name.size) - (a->name.size < b->name.size);
    return order != 0 || a->any_case ? order : memcmp(a->name.data, b->name.data, common);
}

gb_classes *gb_classes_new(void)
{
    return gb_alloc(1, sizeof(gb_classes));
}

static void destroy_class(void *item)
{
    free(((entry *)item)->name.data);
    free(item);
}

void gb_classes_destroy(gb_classes **classesp)
{
    if (!*classesp)
        return;
    gb_list_clear(&(*classesp)->in_order, NULL);
    gb_list_clear(&(*classesp)->by_id, destroy_class);
    gb_free(classesp);
}

uint32_t gb_classes_count(const gb_classes *classes)
{
    return (uint32_t)classes->by_id.count;
}

const char *gb_classes_name(const gb_classes *classes, uint32_t id)
{
    return ((const entry *)classes->by_id.items[id])->name.data;
}

static const entry *entry_at(const gb_classes *classes, size_t id)
{
    return classes->by_id.items[id];
}

static uint64_t folded_key(gb_view name)
{
    GB_AUTO(gb_speller_clear) gb_speller speller = {0};
    return gb_category_key(gb_unicode_fold(name, &speller.folded));
}

/* Single letters, and short codes such as aB, often differ by case alone. */
static bool is_word(gb_view name)
{
    return name.size > 1 && gb_is_word(name) && (name.size > 3 || !gb_has_inner_capital(name));
}

static bool goes_without_case(bool word, gb_match match)
{
    return match == GB_MATCH_ANY_CASE || (match == GB_MATCH_KNOWN && word);
}

uint32_t gb_classes_find(const gb_classes *classes, gb_view name, gb_match match)
{
    const entry key = class_named(name);
    const entry *found = gb_list_find(&classes->in_order, &key, compare);
    if (found)
        return found->id;
    if (!goes_without_case(is_word(name), match))
        return GB_NO_CLASS;
    const uint64_t folded = folded_key(name);
    for (uint32_t id = 0; id < gb_classes_count(classes); id++) {
        const entry *own = entry_at(classes, id);
        if (own->folded_key == folded && goes_without_case(own->is_word, match))
            return id;
    }
    return GB_NO_CLASS;
}

uint64_t gb_classes_key(const gb_classes *classes, uint32_t id, gb_match match)
{
    const entry *own = entry_at(classes, id);
    const bool folds =
        isnan(own->number) && (own->any_case || goes_without_case(own->is_word, match));
    return folds ? ~own->folded_key : own->key;
}

uint32_t gb_classes_add(gb_classes *classes, gb_view name, gb_match match)
{
    const uint32_t id = gb_classes_find(classes, name, match);
    if (id != GB_NO_CLASS)
        return id;
    entry *fresh = gb_alloc(1, sizeof *fresh);
    char *copy = memcpy(gb_alloc(name.size + GB_INPUT_PADDING, 1), name.data, name.size);
    *fresh = class_named((gb_view){copy, name.size});
    fresh->id = gb_classes_count(classes);
    fresh->is_word = is_word(name);
    fresh->folded_key = folded_key(name);
    double number = fresh->number + 0.0; /* -0 becomes 0 */
    fresh->key = isnan(number) ? gb_category_key(name)
                               : gb_category_key((gb_view){(char *)&number, sizeof number}) + 1;
    gb_list_append(&classes->by_id, fresh);
    gb_list_insert_sorted(&classes->in_order, fresh, compare, fresh);
    return fresh->id;
}

char *gb_classes_list(const gb_classes *classes)
{
    enum { SHOWN = 3 };
    const uint32_t count = gb_classes_count(classes);
    char *list = gb_strdup("");
    for (uint32_t id = 0; id < GB_MIN(count, SHOWN); id++) {
        GB_AUTO(gb_free) char *before = list;
        list = gb_format("%s%s'%.40s'%s", before, id ? ", " : "", gb_classes_name(classes, id),
                         id + 1 == SHOWN && count > SHOWN ? ", ..." : "");
    }
    return list;
}

gb_variants gb_classes_variants(const gb_classes *classes)
{
    GB_AUTO(gb_categories_clear) gb_categories seen = {0};
    for (uint32_t id = 0; id < gb_classes_count(classes); id++) {
        const entry *own = entry_at(classes, id);
        gb_category *first = gb_categories_put(&seen, own->folded_key, own->name);
        if (first->count)
            return (gb_variants){gb_classes_name(classes, (uint32_t)first->count - 1),
                                 own->name.data};
        first->count = id + 1;
    }
    return (gb_variants){0};
}

void gb_classes_sort(gb_classes *classes, uint32_t *new_ids)
{
    for (uint32_t id = 0; id < gb_classes_count(classes); id++) {
        entry *item = classes->by_id.items[id] = classes->in_order.items[id];
        new_ids[item->id] = id;
        item->id = id;
    }
}

/* Where a word of a name ends, as in no_click, "not spam", non-fraud or NoShow. */
static bool ends_word(const char *at)
{
    const unsigned char next = (unsigned char)*at;
    return !isalpha(next) ? next < 0x80 : isupper(next) && islower((unsigned char)at[-1]);
}

static bool has_negation(const char *name)
{
    static const char *const words[] = {"no",      "not",    "non",   "none",   "never",
                                        "without", "didn't", "didnt", "doesn't"};
    for (const char *at = name; *at; at++) {
        for (size_t i = 0; i < GB_COUNT(words) &&
                           (at == name || !isalpha((unsigned char)at[-1]) || ends_word(at));
             i++)
            if (strncasecmp(at, words[i], strlen(words[i])) == 0 &&
                ends_word(at + strlen(words[i])))
                return true;
    }
    return false;
}

static bool negates(const char *name, const char *other)
{
    static const char *const prefixes[] = {"no", "not", "non", "un",  "in",
                                           "im", "ir",  "dis", "anti"};
    for (size_t i = 0; i < GB_COUNT(prefixes); i++) {
        const size_t size = strlen(prefixes[i]);
        if (strncasecmp(name, prefixes[i], size) == 0 &&
            gb_names_alike((gb_view){(char *)name + size, strlen(name) - size}, other))
            return true;
    }
    return has_negation(name) && !has_negation(other);
}

gb_status gb_classes_positive(const gb_classes *classes, const char *named, gb_match match,
                              uint32_t *id, gb_error *err)
{
    GB_AUTO(gb_free) char *list = gb_classes_list(classes);
    if (gb_classes_count(classes) != 2)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--positive needs two classes, and not %s", list);
    if (!named) {
        *id = !negates(gb_classes_name(classes, 1), gb_classes_name(classes, 0));
        return GB_OK;
    }
    GB_AUTO(gb_speller_clear) gb_speller speller = {0};
    const gb_view name = {(char *)named, strlen(named)};
    *id = gb_classes_find(classes, name, match);
    if (*id == GB_NO_CLASS)
        *id = gb_classes_find(classes, gb_unicode_normalize(name, &speller.normal), match);
    return *id != GB_NO_CLASS
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT,
                         "--positive: '%.60s' is neither of the classes, %s", named, list);
}

void gb_classes_swap(gb_classes *classes)
{
    gb_list_append(&classes->by_id, gb_list_remove_at(&classes->by_id, 0));
    for (uint32_t id = 0; id < gb_classes_count(classes); id++)
        ((entry *)classes->by_id.items[id])->id = id;
}

void gb_classes_write(const gb_classes *classes, gb_node map)
{
    const gb_node list = gb_put_list(map, "classes");
    for (uint32_t id = 0; id < gb_classes_count(classes); id++)
        gb_put_str(list, NULL, gb_classes_name(classes, id));
}

gb_status gb_classes_read(gb_node map, gb_classes **classes, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const gb_node list = gb_need_list(&in, "classes");
    GB_TRY(in.status);
    GB_AUTO(gb_classes_destroy) gb_classes *read = gb_classes_new();
    for (size_t i = 0; i < gb_length(list); i++) {
        const char *name = NULL;
        GB_TRY(gb_node_str(gb_item(list, i), &name, err));
        if (gb_classes_add(read, (gb_view){(char *)name, strlen(name)}, GB_MATCH_BYTES) != i)
            return gb_fail(err, GB_MALFORMED, "the class '%s' is listed twice", name);
    }
    *classes = GB_MOVE(read);
    return GB_OK;
}
