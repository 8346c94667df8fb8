/* Turning the partial results of a matrix's parts into one. */
#include "protocol/reader.h"
#include "protocol/signature.h"

#include <math.h>

static gb_status merge_max(const gb_node *partials, uint32_t count, gb_node reply, gb_error *err)
{
    gb_number best = {0};
    for (uint32_t part = 0; part < count; part++) {
        gb_number number;
        GB_TRY(gb_node_number(gb_field(partials[part], "result"), &number, err));
        if (!part || isnan(number.real) ||
            (number.is_integer ? number.integer > best.integer : number.real > best.real))
            best = number;
    }
    gb_put_number(reply, "result", best);
    return GB_OK;
}

static gb_status merge_array_sum(const gb_node *partials, uint32_t count, gb_node reply,
                                 gb_error *err)
{
    gb_array first;
    GB_TRY(gb_node_array(gb_field(partials[0], "result"), GB_FLOAT32, &first, err));
    float *sums = gb_put_new_array(reply, "result", GB_FLOAT32, first.count);
    memcpy(sums, first.data, first.count * sizeof *sums);
    for (uint32_t part = 1; part < count; part++) {
        gb_array next;
        GB_TRY(gb_node_array(gb_field(partials[part], "result"), GB_FLOAT32, &next, err));
        if (next.count != first.count)
            return gb_fail(err, GB_MALFORMED, "the shards' results differ in length");
        for (size_t i = 0; i < next.count; i++)
            sums[i] += ((const float *)next.data)[i];
    }
    return GB_OK;
}

gb_status gb_psf_merge(gb_node signature, gb_node request, const gb_layout *layout,
                       const gb_node *partials, gb_node reply, gb_error *err)
{
    (void)request;
    gb_signature function;
    GB_TRY(gb_signature_read(signature, &function, err));
    if (function.merge == GB_MERGE_MAX)
        return merge_max(partials, layout->part_count, reply, err);
    if (function.merge == GB_MERGE_ARRAY_SUM)
        return merge_array_sum(partials, layout->part_count, reply, err);
    gb_put_nil(reply, "result");
    return GB_OK;
}
