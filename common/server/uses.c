#include "common/server/uses.h"

#include "common/base/memory.h"

void gb_uses_add(gb_uses *uses, gb_use use)
{
    uses->items = gb_resize(uses->items, uses->count + 1, sizeof *uses->items);
    uses->items[uses->count++] = use;
}

void gb_uses_release(gb_uses *uses)
{
    gb_free(&uses->items);
    *uses = (gb_uses){0};
}

bool gb_uses_all(const gb_uses *uses)
{
    for (size_t i = 0; i < uses->count; i++)
        if (uses->items[i].object == GB_ALL_OBJECTS)
            return true;
    return false;
}

static bool conflict(gb_use a, gb_use b)
{
    return (a.object == b.object || a.object == GB_ALL_OBJECTS || b.object == GB_ALL_OBJECTS) &&
           ((a.written & (b.read | b.written)) | (b.written & a.read));
}

bool gb_uses_conflict(const gb_uses *one, const gb_uses *other)
{
    for (size_t i = 0; i < one->count; i++)
        for (size_t k = 0; k < other->count; k++)
            if (conflict(one->items[i], other->items[k]))
                return true;
    return false;
}
