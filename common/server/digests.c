#include "common/server/digests.h"

bool gb_digests_are_wanted(const gb_outbox *out)
{
    return gb_outbox_is_live(out) ? gb_outbox_is_replicated(out) : gb_outbox_is_following(out);
}

gb_msg *gb_digests_request(const char *op, uint64_t object)
{
    gb_msg *request = gb_request_new(op);
    gb_put_bool(gb_root(request), "sync", false);
    gb_put_u64(gb_root(request), "object", object);
    return request;
}

void gb_digests_note(gb_digests *digests, gb_outbox *out, uint64_t id, uint64_t object,
                     uint64_t digest, const char *what)
{
    if (!gb_outbox_is_live(out)) {
        const size_t place = digests->count++ % GB_KEPT_DIGESTS;
        digests->kept[place].id = id;
        digests->kept[place].digest = digest;
        return;
    }
    gb_msg *request = gb_digests_request("compare_digest", object);
    gb_put_u64(gb_root(request), "check", id);
    gb_put_u64(gb_root(request), "digest", digest);
    gb_put_str(gb_root(request), "what", what);
    gb_outbox_submit(out, request);
}

gb_status gb_digests_compare(const gb_digests *digests, gb_outbox *out, gb_node request,
                             gb_error *err)
{
    gb_reader in = gb_read(request, err);
    const uint64_t id = gb_need_u64(&in, "check", 1, UINT64_MAX);
    const uint64_t digest = gb_need_u64(&in, "digest", 0, UINT64_MAX);
    const char *what = gb_need_str(&in, "what");
    GB_TRY(in.status);
    for (size_t i = 0; i < GB_KEPT_DIGESTS; i++) {
        if (digests->kept[i].id != id || digests->kept[i].digest == digest)
            continue;
        gb_error why;
        gb_error_set(&why, GB_DATA_LOST, "it has another checksum of %s", what);
        gb_outbox_note_drift(out, &why);
    }
    return GB_OK;
}
