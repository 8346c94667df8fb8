#include "trainers/stage.h"

#include "protocol/reader.h"

#include <inttypes.h>
#include <string.h>

const stage_kind *stage_named(const stage_kind *kinds, const char *name)
{
    while (kinds && kinds->name && strcmp(kinds->name, name) != 0)
        kinds++;
    return kinds && kinds->name ? kinds : NULL;
}

uint64_t stage_total(gb_node results, const char *field)
{
    uint64_t total = 0;
    for (size_t i = 0; i < gb_length(results); i++)
        total += gb_field_u64(gb_item(results, i), field);
    return total;
}

gb_array stage_pass_on(gb_node results, const char *field, gb_node settings)
{
    const size_t count = gb_length(results);
    uint64_t *numbers = gb_put_new_array(settings, field, GB_UINT64, count);
    for (size_t i = 0; i < count; i++)
        numbers[i] = gb_field_u64(gb_item(results, i), field);
    return (gb_array){GB_UINT64, count, numbers};
}

gb_status stage_number_of_task(const stage_task *given, const char *field, uint64_t *number,
                               gb_error *err)
{
    gb_reader in = gb_read(given->settings, err);
    const gb_array all = gb_need_array(&in, field, GB_UINT64);
    GB_TRY(in.status);
    if (given->number >= all.count)
        return gb_fail(err, GB_OUT_OF_RANGE, "the stage has no task %" PRIu64, given->number);
    *number = ((const uint64_t *)all.data)[given->number];
    return GB_OK;
}
