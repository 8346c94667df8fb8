#include "common/checkpoint_format.h"

#include "protocol/reader.h"

#include <inttypes.h>

enum { FORMAT = 1 };

static const char staged_prefix[] = ".restore-";

gb_msg *gb_checkpoint_head(uint64_t id)
{
    gb_msg *head = gb_msg_new();
    gb_put_u64(gb_root(head), "format", FORMAT);
    gb_put_u64(gb_root(head), "checkpoint", id);
    return head;
}

gb_status gb_checkpoint_head_read(gb_node head, uint64_t *id, gb_error *err)
{
    *id = gb_u64(head, "checkpoint");
    if (!*id)
        return gb_fail(err, GB_MALFORMED, "it is not part of a checkpoint");
    if (gb_u64(head, "format") != FORMAT)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "it has checkpoint format %" PRIu64 ", and this version reads %d",
                       gb_u64(head, "format"), FORMAT);
    return GB_OK;
}

char *gb_staged_name(uint64_t restore, size_t index)
{
    return gb_format("%s%" PRIu64 "-%zu", staged_prefix, restore, index);
}

bool gb_name_is_staged(const char *name, uint64_t restore)
{
    GB_AUTO(gb_free)
    char *prefix =
        restore ? gb_format("%s%" PRIu64 "-", staged_prefix, restore) : gb_strdup(staged_prefix);
    return strncmp(name, prefix, strlen(prefix)) == 0;
}
