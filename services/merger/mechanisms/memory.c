#include "services/merger/mechanisms/memory.h"

#include "common/system/capacity.h"
#include "common/system/log.h"

#include <inttypes.h>

uint64_t memory_used(const merger_state *merger)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < merger->catalog.count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        bytes +=
            gb_msg_payload_bytes(entry->metadata) + (entry->model ? model_bytes(entry->model) : 0);
    }
    return bytes;
}

/* The other half is for requests and replies. */
uint64_t memory_limit(const merger_state *merger)
{
    return merger->max_memory ? merger->max_memory : gb_service_capacity()->memory / 2;
}

gb_status memory_check(const merger_state *merger, size_t bytes, gb_error *err)
{
    const uint64_t limit = memory_limit(merger);
    const uint64_t room = bytes ? limit - GB_MIN(limit, memory_used(merger)) : 0;
    if (bytes <= room)
        return GB_OK;
    return gb_fail(err, GB_OUT_OF_MEMORY,
                   "the merger: %zu more bytes are needed, and --max-memory of %" PRIu64
                   " bytes%s has room for %" PRIu64,
                   bytes, limit, merger->max_memory ? "" : ", by default half its memory,", room);
}

size_t memory_of_row_names(gb_node request)
{
    gb_array names;
    gb_error ignored;
    if (!gb_has(request, "row_names") ||
        gb_node_raw_array(gb_field(request, "row_names"), &names, &ignored) != GB_OK)
        return 0;
    return names.count * gb_dtype_size(names.dtype);
}

size_t memory_of_notes(gb_node notes)
{
    size_t bytes = 0;
    for (size_t i = 0; i < gb_length(notes); i++) {
        gb_array note;
        if (gb_node_raw_array(gb_item(notes, i), &note, &(gb_error){0}) == GB_OK)
            bytes += note.count * gb_dtype_size(note.dtype);
    }
    return bytes;
}

void memory_warn_if_exceeded(const merger_state *merger)
{
    if (memory_used(merger) > memory_limit(merger))
        gb_log(GB_LOG_WARNING,
               "models and row names take %" PRIu64 " bytes, over --max-memory; none can be added",
               memory_used(merger));
}

static void add_dense_bytes(const gb_layout *layout, double *by_shard)
{
    for (uint32_t part = 0; layout && !layout->shape.sparse && part < layout->part_count; part++)
        by_shard[layout->shards[part]] +=
            (double)(layout->bounds[part + 1] - layout->bounds[part]) * (double)layout->shape.rows *
            (double)gb_dtype_size(layout->shape.dtype);
}

gb_status memory_check_machines(const merger_state *merger, const gb_layout *layout, gb_error *err)
{
    double by_shard[GB_MAX_SHARDS] = {0};
    add_dense_bytes(layout, by_shard);
    for (size_t i = 0; i < merger->catalog.count; i++)
        add_dense_bytes(((catalog_entry *)merger->catalog.items[i])->layout, by_shard);
    for (uint32_t part = 0; !layout->shape.sparse && part < layout->part_count; part++) {
        const uint32_t shard = layout->shards[part];
        const uint64_t machine = merger->shards[shard].registration.machine;
        const double total = (double)merger->shards[shard].registration.machine_bytes;
        double needed = 0;
        for (uint32_t other = 0; other < merger->shard_count; other++)
            if (merger->shards[other].registration.machine == machine)
                needed += by_shard[other];
        if (machine && total && needed > total)
            return gb_fail(err, GB_OUT_OF_MEMORY,
                           "the matrices on the machine of shard %u would take %.0f bytes, and it "
                           "has %.0f",
                           shard, needed, total);
    }
    return GB_OK;
}
