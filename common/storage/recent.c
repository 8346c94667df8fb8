#include "common/storage/recent.h"

#include "protocol/constants.h"

#include <stdlib.h>

/* Smaller ones are cheaper to copy than to send one at a time. */
enum { LEAST_BYTES = 128 << 10, MOST_BYTES = 64 << 20 };

static const gb_recent_record *record_at(const gb_recent *recent, size_t index)
{
    return recent->records.items[index];
}

static void forget(gb_recent *recent, size_t index)
{
    gb_recent_record *gone = gb_list_remove_at(&recent->records, index);
    recent->bytes -= gone->frame.size;
    gb_msg_destroy(&gone->shipped);
    free(gone);
}

void gb_recent_offer(gb_recent *recent, const gb_frame *frame, gb_msg *record)
{
    if (frame->size < LEAST_BYTES || frame->size > MOST_BYTES || frame->parts >= GB_MAX_FRAMES)
        return;
    while (recent->bytes + frame->size > MOST_BYTES)
        forget(recent, 0);
    gb_recent_record *kept = gb_alloc(1, sizeof *kept);
    *kept = (gb_recent_record){*frame, gb_msg_new()};
    gb_put_enclosed(gb_root(kept->shipped), "record", record);
    gb_put_u64(gb_root(kept->shipped), "kind", frame->kind);
    gb_put_u64(gb_root(kept->shipped), "check", frame->payload_check);
    gb_list_append(&recent->records, kept);
    recent->bytes += frame->size;
}

const gb_recent_record *gb_recent_next(const gb_recent *recent, uint64_t position)
{
    for (size_t i = 0; i < recent->records.count; i++)
        if (record_at(recent, i)->frame.position >= position)
            return record_at(recent, i);
    return NULL;
}

void gb_recent_keep(gb_recent *recent, uint64_t from, uint64_t until)
{
    while (recent->records.count && record_at(recent, 0)->frame.position < from)
        forget(recent, 0);
    while (recent->records.count &&
           record_at(recent, recent->records.count - 1)->frame.position >= until)
        forget(recent, recent->records.count - 1);
}

void gb_recent_release(gb_recent *recent)
{
    gb_recent_keep(recent, 0, 0);
    gb_list_clear(&recent->records, NULL);
}
