#include "engine/move/kind.h"

#include "protocol/reader.h"

gb_node gb_move_parcel(const gb_part_move *move, gb_shipment *shipment, uint32_t shard,
                       uint64_t memory)
{
    /* So that a message has few enough parcels for the limit on its frames. */
    enum { PARCEL_BYTES = 8 << 10 };
    gb_move_spend(&shipment->room, PARCEL_BYTES);
    if (!shipment->to[shard]) {
        shipment->to[shard] = gb_request_new("move_in");
        gb_put_list(gb_root(shipment->to[shard]), "parcels");
    }
    shipment->memory[shard] += memory;
    const gb_node parcel = gb_put_map(gb_field(gb_root(shipment->to[shard]), "parcels"), NULL);
    gb_put_u64(parcel, "object", move->from.object);
    return parcel;
}

void gb_move_count_slots(const gb_part_move *move, uint32_t slots[GB_MAX_SHARDS])
{
    memset(slots, 0, GB_MAX_SHARDS * sizeof *slots);
    for (size_t slot = 0; slot < GB_SLOTS; slot++)
        slots[move->to.slots[slot]] += move->from.slots[slot] == move->from_part;
}
