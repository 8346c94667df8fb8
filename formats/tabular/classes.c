#include "formats/tabular/classes.h"

#include "common/base/list.h"
#include "formats/tabular/cell.h"
#include "protocol/reader.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
    gb_view name;  /* as first seen */
    double number; /* NAN for a text */
    bool any_case;
    uint32_t id;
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

uint32_t gb_classes_find(const gb_classes *classes, gb_view name)
{
    const entry key = class_named(name);
    const entry *found = gb_list_find(&classes->in_order, &key, compare);
    return found ? found->id : GB_NO_CLASS;
}

uint32_t gb_classes_add(gb_classes *classes, gb_view name)
{
    const uint32_t id = gb_classes_find(classes, name);
    if (id != GB_NO_CLASS)
        return id;
    entry *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = class_named((gb_view){gb_format("%.*s", (int)name.size, name.data), name.size});
    fresh->id = gb_classes_count(classes);
    gb_list_append(&classes->by_id, fresh);
    gb_list_insert_sorted(&classes->in_order, fresh, compare, fresh);
    return fresh->id;
}

gb_status gb_classes_code(gb_classes *classes, gb_row_reader *csv, size_t column, uint32_t most,
                          uint32_t *id, gb_error *err)
{
    const gb_view name = gb_row_category(csv, column);
    if (name.size == 0)
        return gb_row_fail(csv, column, err, "the label is missing");
    const uint32_t count = gb_classes_count(classes);
    *id = count < most ? gb_classes_add(classes, name) : gb_classes_find(classes, name);
    if (*id != GB_NO_CLASS)
        return GB_OK;
    return gb_row_fail(csv, column, err,
                       "the label '%.*s' is not one of the %u %s ('%.40s'%s%.40s%s)%s",
                       (int)GB_MIN(name.size, 60), name.data, count,
                       most ? "classes so far" : "classes of the model",
                       count > 0 ? gb_classes_name(classes, 0) : "", count > 1 ? ", '" : "",
                       count > 1 ? gb_classes_name(classes, 1) : "",
                       count > 2   ? "', ..."
                       : count > 1 ? "'"
                                   : "",
                       most ? ", and there can be no more; is this the right --label?" : "");
}

void gb_classes_sort(gb_classes *classes, uint32_t *new_ids)
{
    for (uint32_t id = 0; id < gb_classes_count(classes); id++) {
        entry *item = classes->by_id.items[id] = classes->in_order.items[id];
        new_ids[item->id] = id;
        item->id = id;
    }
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
        if (gb_classes_add(read, (gb_view){(char *)name, strlen(name)}) != i)
            return gb_fail(err, GB_MALFORMED, "the class '%s' is listed twice", name);
    }
    *classes = GB_MOVE(read);
    return GB_OK;
}
