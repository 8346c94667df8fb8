#include "trainers/stream/places.h"

#include "protocol/reader.h"

enum { PLACE_NUMBERS = sizeof(file_place) / sizeof(uint64_t) };
/* A folder may look empty for a while, as when it is not mounted. */
enum { MOST_UNLISTED = 10000 };

void places_clear(file_places *places)
{
    gb_key_set_clear(&places->keys);
    gb_free(&places->items);
    *places = (file_places){0};
}

const file_place *places_find(const file_places *places, uint64_t key)
{
    const uint32_t number = gb_key_set_find(&places->keys, key);
    return number == GB_NO_KEY ? NULL : &places->items[number];
}

const file_place *places_find_inode(const file_places *places, uint64_t inode)
{
    for (size_t i = places->keys.count; inode && i-- > 0;)
        if (places->items[i].inode == inode)
            return &places->items[i];
    return NULL;
}

gb_status places_set(file_places *places, file_place place, gb_error *err)
{
    const size_t capacity = places->keys.capacity;
    GB_TRY(gb_key_set_reserve(&places->keys, 1, err));
    if (places->keys.capacity != capacity)
        GB_TRY(
            gb_features_resize((void *)&places->items, places->keys.capacity, sizeof place, err));
    places->items[gb_key_set_add(&places->keys, place.key)] = place;
    places->is_stale |= places->has_latest && places->latest != place.key;
    places->latest = place.key;
    places->has_latest = true;
    return GB_OK;
}

gb_status places_prune(file_places *places, const gb_key_set *listed, gb_error *err)
{
    size_t unlisted = 0;
    for (size_t i = 0; i < places->keys.count; i++)
        unlisted += gb_key_set_find(listed, places->items[i].key) == GB_NO_KEY;
    if (unlisted <= MOST_UNLISTED)
        return GB_OK;
    GB_AUTO(places_clear) file_places old = *places;
    *places = (file_places){.is_stale = true};
    for (size_t i = 0; i < old.keys.count; i++) {
        if (unlisted > MOST_UNLISTED / 2 && gb_key_set_find(listed, old.items[i].key) == GB_NO_KEY)
            unlisted--;
        else
            GB_TRY(places_set(places, old.items[i], err));
    }
    return GB_OK;
}

void places_write(file_places *places, bool all, gb_node notes)
{
    if (all || places->is_stale)
        gb_put_array(notes, "files",
                     (gb_array){GB_UINT64, places->keys.count * PLACE_NUMBERS, places->items});
    if (places->has_latest)
        gb_put_array(notes, "file",
                     (gb_array){GB_UINT64, PLACE_NUMBERS, places_find(places, places->latest)});
    places->is_stale &= all;
}

gb_status places_read(gb_node notes, file_places *places, gb_error *err)
{
    static const char *const names[] = {"files", "file"};
    for (size_t i = 0; i < GB_COUNT(names); i++) {
        if (!gb_has(notes, names[i]))
            continue;
        gb_reader in = gb_read(notes, err);
        const gb_array numbers = gb_need_array(&in, names[i], GB_UINT64);
        GB_TRY(in.status);
        if (numbers.count % PLACE_NUMBERS != 0)
            return gb_fail(err, GB_MALFORMED, "its place in the files is damaged");
        for (size_t k = 0; k < numbers.count / PLACE_NUMBERS; k++)
            GB_TRY(places_set(places, ((const file_place *)numbers.data)[k], err));
    }
    return GB_OK;
}
