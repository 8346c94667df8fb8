#include "common/storage/history.h"

#include "protocol/schema.h"

static const gb_member epoch_schema[] = {GB_REQUIRED(gb_epoch, group),
                                         GB_REQUIRED(gb_epoch, number),
                                         GB_REQUIRED(gb_epoch, token),
                                         GB_REQUIRED(gb_epoch, after),
                                         {0}};

gb_epoch gb_history_last(const gb_history *history)
{
    return history->count ? history->epochs[history->count - 1] : (gb_epoch){0};
}

bool gb_history_extends(const gb_history *history, uint64_t end, gb_epoch last, uint64_t records)
{
    for (size_t i = history->count; i-- > 0; end = history->epochs[i].after) {
        const gb_epoch *epoch = &history->epochs[i];
        if (epoch->number == last.number && epoch->token == last.token)
            return records <= end;
    }
    return false;
}

void gb_epoch_write(const gb_epoch *epoch, gb_node map)
{
    gb_encode(map, epoch_schema, epoch);
}

static gb_status read_epoch(gb_node map, gb_epoch *epoch, gb_error *err)
{
    return gb_decode(map, epoch_schema, epoch, err);
}

gb_status gb_history_add(gb_history *history, gb_node epoch, gb_error *err)
{
    gb_epoch next;
    GB_TRY(read_epoch(epoch, &next, err));
    if (history->count == GB_MOST_EPOCHS)
        memmove(history->epochs, history->epochs + 1, --history->count * sizeof next);
    history->epochs[history->count++] = next;
    return GB_OK;
}

void gb_history_write(const gb_history *history, gb_node map)
{
    const gb_node list = history->count ? gb_put_list(map, "epochs") : (gb_node){0};
    for (size_t i = 0; i < history->count; i++)
        gb_epoch_write(&history->epochs[i], gb_put_map(list, NULL));
}

gb_status gb_history_read(gb_node map, gb_history *history, gb_error *err)
{
    const gb_node list = gb_field(map, "epochs");
    history->count = 0;
    for (size_t i = 0; i < gb_length(list); i++)
        GB_TRY(gb_history_add(history, gb_item(list, i), err));
    return GB_OK;
}
