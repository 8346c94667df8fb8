#include "protocol/total.h"

#include "protocol/reader.h"

gb_total gb_total_times(gb_total term, gb_wide times)
{
    const gb_uwide low = term.low * (gb_uwide)times;
    return (gb_total){term.is_integer, term.real * (double)times, (uint64_t)low,
                      term.high * (gb_uwide)times + (low >> 64)};
}

static bool as_wide(gb_total total, gb_wide *value)
{
    *value = (gb_wide)(total.high << 64 | total.low);
    return (gb_wide)total.high == (int64_t)total.high;
}

double gb_total_real(gb_total total)
{
    gb_wide value;
    if (!total.is_integer)
        return total.real;
    return as_wide(total, &value) ? (double)value : (double)(gb_wide)total.high * 0x1p64;
}

gb_status gb_total_number(gb_total total, gb_number *number, gb_error *err)
{
    gb_wide value;
    if (!total.is_integer)
        *number = gb_real(total.real);
    else if (as_wide(total, &value) && value >= INT64_MIN && value <= UINT64_MAX)
        *number = gb_integer(value);
    else
        return gb_fail(err, GB_OVERFLOW, "the result, about %.6g, does not fit in 64 bits",
                       gb_total_real(total));
    return GB_OK;
}

void gb_total_put(gb_node parent, const char *key, gb_total total)
{
    const uint64_t words[] = {total.low, (uint64_t)total.high, (uint64_t)(total.high >> 64)};
    gb_number number;
    gb_error too_wide;
    if (gb_total_number(total, &number, &too_wide) == GB_OK)
        gb_put_number(parent, key, number);
    else
        gb_put_plain_array(parent, key, (gb_array){GB_UINT64, GB_COUNT(words), words});
}

gb_status gb_total_read(gb_node node, gb_total *total, gb_error *err)
{
    if (gb_is_list(node) && gb_length(node) == 3) {
        gb_array array;
        GB_TRY(gb_node_array(node, GB_UINT64, &array, err));
        const uint64_t *words = array.data;
        *total = (gb_total){true, 0, words[0], (gb_uwide)words[2] << 64 | words[1]};
        return GB_OK;
    }
    gb_number number;
    GB_TRY(gb_node_number(node, &number, err));
    *total =
        number.is_integer ? gb_total_of_integer(number.integer) : gb_total_of_real(number.real);
    return GB_OK;
}
