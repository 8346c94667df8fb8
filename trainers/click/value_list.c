#include "trainers/click/value_list.h"

#include "common/base/decimal.h"

#include <math.h>
#include <stdlib.h>

void gb_value_list_clear(gb_value_list *list)
{
    gb_key_set_clear(&list->keys);
    free(list->ends);
    free(list->text);
    *list = (gb_value_list){0};
}

/* Only if printing the number gives the text again, so that 007 stays a text. */
static bool read_integer(gb_view text, gb_wide *value)
{
    enum { MOST_DIGITS = 20 };
    const bool negative = text.size > 0 && text.data[0] == '-';
    const size_t digits = text.size - negative;
    if (digits == 0 || digits > MOST_DIGITS || (text.data[negative] == '0' && text.size > 1))
        return false;
    *value = 0;
    for (size_t i = negative; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return false;
        *value = 10 * *value + (negative ? '0' - text.data[i] : text.data[i] - '0');
    }
    return *value >= INT64_MIN && *value <= UINT64_MAX;
}

static gb_datum_type type_of(gb_click_cell cell)
{
    if (cell.type == GB_DATUM_MISSING)
        return read_integer(cell.text, &(gb_wide){0}) ? GB_DATUM_INTEGER : GB_DATUM_TEXT;
    return cell.type == GB_DATUM_UNSIGNED ? GB_DATUM_INTEGER : cell.type;
}

static gb_datum_type common_type(gb_datum_type one, gb_datum_type other)
{
    if (one == GB_DATUM_MISSING || one == other)
        return other;
    const bool are_numbers =
        GB_MIN(one, other) == GB_DATUM_INTEGER && GB_MAX(one, other) == GB_DATUM_REAL;
    return are_numbers ? GB_DATUM_REAL : GB_DATUM_TEXT;
}

gb_status gb_value_list_add(gb_value_list *list, gb_click_cell cell, gb_error *err)
{
    if (gb_key_set_find(&list->keys, cell.key) != GB_NO_KEY)
        return GB_OK;
    const size_t capacity = list->keys.capacity, end = list->bytes + cell.text.size;
    GB_TRY(gb_key_set_reserve(&list->keys, 1, err));
    if (list->keys.capacity != capacity)
        GB_TRY(gb_features_resize((void *)&list->ends, list->keys.capacity, sizeof(uint64_t), err));
    if (end >= list->capacity) {
        GB_TRY(gb_features_resize((void *)&list->text, 2 * end + 1, 1, err));
        list->capacity = 2 * end + 1;
    }
    memcpy(list->text + list->bytes, cell.text.data, cell.text.size);
    list->ends[gb_key_set_add(&list->keys, cell.key)] = list->bytes = end;
    list->type = common_type(list->type, type_of(cell));
    return GB_OK;
}

gb_status gb_value_list_add_stored(gb_value_list *list, gb_stored_values stored, gb_error *err)
{
    for (uint64_t i = 0, at = 0, end; i < stored.count; i++, at = end) {
        end = stored.ends[i] - stored.start;
        if (end <= at || end > stored.bytes)
            return gb_fail(err, GB_MALFORMED, "the ends of its values do not fit their text");
        const gb_view text = {(char *)stored.text + at, end - at};
        GB_TRY(gb_value_list_add(list, (gb_click_cell){stored.keys[i], text, stored.type}, err));
    }
    return GB_OK;
}

gb_view gb_value_list_text(const gb_value_list *list, size_t number)
{
    const size_t start = number ? list->ends[number - 1] : 0;
    return (gb_view){list->text + start, list->ends[number] - start};
}

static double read_real(gb_view text)
{
    GB_AUTO(gb_free) char *copy = gb_format("%.*s", (int)text.size, text.data);
    char *end = NULL;
    const double value = gb_decimal_parse(copy, &end);
    return end > copy && !*end ? value : NAN;
}

void gb_value_list_put(const gb_value_list *list, size_t number, gb_node items)
{
    const gb_view text = gb_value_list_text(list, number);
    const double real = list->type == GB_DATUM_REAL ? read_real(text) : NAN;
    gb_wide integer;
    if (list->type == GB_DATUM_INTEGER && read_integer(text, &integer))
        gb_put_number(items, NULL, (gb_number){true, integer, (double)integer});
    else if (isfinite(real))
        gb_put_f64(items, NULL, real);
    else if (list->type == GB_DATUM_BOOLEAN)
        gb_put_bool(items, NULL, text.data[0] == 'T');
    else
        gb_put_text(items, NULL, text.data, text.size);
}
