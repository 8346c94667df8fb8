#include "formats/tabular/profile.h"

#include "common/base/random.h"
#include "formats/tabular/spelling.h"

#include <math.h>
#include <stdio.h>

enum { SHAPED_CELLS = 100 };

static bool is_sampled(const gb_profile *column, uint32_t hash)
{
    return column->value_count < GB_PROFILE_VALUES || hash <= column->highest;
}

static gb_profiled_value profile_text(const gb_profile *column, gb_view text)
{
    GB_AUTO(gb_speller_clear) gb_speller speller = {0};
    text = gb_unicode_normalize(text, &speller.normal);
    const gb_view folded = gb_unicode_fold(text, &speller.folded);
    const uint32_t hash = (uint32_t)gb_category_key(folded);
    if (!is_sampled(column, hash))
        return (gb_profiled_value){hash};
    const bool has_capitals = folded.data != text.data;
    return (gb_profiled_value){hash, has_capitals ? (uint32_t)gb_category_key(text) : hash,
                               .is_text = true, .is_code = text.size < 2 || !gb_is_word(text),
                               .is_camel = has_capitals && gb_has_inner_capital(text)};
}

static gb_profiled_value profile_number(gb_datum cell, double value)
{
    /* Long ids differ beyond the digits of a double. */
    const bool is_long = fabs(value) >= 0x1p53 && cell.type != GB_DATUM_REAL;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (is_long)
        bits = cell.type == GB_DATUM_TEXT ? gb_category_key(cell.text) : cell.natural;
    const uint64_t hash = gb_mix(bits + GB_RANDOM_STEP);
    return (gb_profiled_value){(uint32_t)hash, (uint32_t)hash};
}

/* Returns whether it is a new spelling of a sampled value. */
static bool sample(gb_profile *column, gb_profiled_value fresh)
{
    if (!is_sampled(column, fresh.folded))
        return false;
    const bool is_full = column->value_count == GB_PROFILE_VALUES;
    size_t place = column->value_count;
    for (size_t i = 0; i < column->value_count; i++) {
        gb_profiled_value *own = &column->values[i];
        if (own->folded == fresh.folded) {
            own->recurs = true;
            own->is_camel |= fresh.is_camel;
            own->has_variants |= own->exact != fresh.exact;
            return own->exact != fresh.exact;
        }
        place = is_full && own->folded == column->highest ? i : place;
    }
    column->values[place] = fresh;
    column->value_count += !is_full;
    column->highest = 0;
    for (size_t i = 0; i < column->value_count; i++)
        column->highest = GB_MAX(column->highest, column->values[i].folded);
    return false;
}

static void count_text(gb_profile *column, uint32_t hash)
{
    const size_t room = GB_COUNT(column->first_texts);
    for (size_t i = 0; i < GB_MIN(column->texts, room); i++) {
        if (column->first_texts[i] == hash) {
            column->text_recurs = true;
            return;
        }
    }
    if (column->texts < room)
        column->first_texts[column->texts] = hash;
    column->texts++;
}

static void add_value(gb_profile *column, gb_datum cell, bool is_text, double value)
{
    const gb_profiled_value own =
        is_text ? profile_text(column, cell.text) : profile_number(cell, value);
    if (sample(column, own) && is_text && !*column->variant)
        snprintf(column->variant, sizeof column->variant, "%.*s",
                 (int)GB_MIN(cell.text.size, sizeof column->variant), cell.text.data);
    if (is_text && column->texts <= GB_COUNT(column->first_texts))
        count_text(column, own.folded);
    if (column->distinct <= 2 && own.folded != column->seen[0] && own.folded != column->seen[1] &&
        column->distinct++ < 2)
        column->seen[column->distinct - 1] = own.folded;
}

void gb_profile_add(gb_profile *column, gb_datum cell, gb_notation notation)
{
    double value = 0;
    const gb_cell_kind kind = gb_datum_read(cell, notation, &value);
    if (kind == GB_CELL_MISSING)
        return;
    const bool number = kind != GB_CELL_TEXT && column->type != GB_DATUM_TEXT;
    column->skips |= kind == GB_CELL_TEXT || (column->filled > 0 && value != column->last + 1);
    column->falls |= kind == GB_CELL_TEXT || (column->filled > 0 && value <= column->last);
    column->last = value;
    if (kind == GB_CELL_TEXT && cell.type == GB_DATUM_TEXT && column->filled < SHAPED_CELLS)
        column->shapes[gb_text_shape_of(cell.text)]++;
    column->filled++;
    column->numbers += number;
    column->fractions += number && value != floor(value);
    if (cell.type != GB_DATUM_LIST) {
        add_value(column, cell, kind == GB_CELL_TEXT && cell.type == GB_DATUM_TEXT, value);
        return;
    }
    column->distinct = GB_COUNT(column->seen) + 1; /* it can't be the label */
    column->longest = GB_MAX(column->longest, GB_MAX(cell.list.count, 1));
    for (size_t i = 0; i < cell.list.count; i++)
        if (cell.list.items[i].type == GB_DATUM_TEXT)
            add_value(column, cell.list.items[i], true, 0);
}
