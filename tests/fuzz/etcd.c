/* The body of a reply from etcd's gateway. */
#include "common/etcd/messages.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GB_AUTO(gb_free) char *body = gb_allocated(strndup(size ? (const char *)data : "", size));
    GB_AUTO_MSG *reply = NULL;
    gb_error err;
    gb_etcd_parse_reply(400, body, &reply, &err);
    if (gb_etcd_parse_reply(200, body, &reply, &err) != GB_OK)
        return 0;
    GB_AUTO(gb_free) char *token = NULL;
    gb_etcd_token_of(gb_root(reply), &token, &err);
    GB_AUTO(gb_free) char *value = NULL;
    GB_AUTO_MSG *record = NULL;
    if (gb_etcd_value_of(gb_root(reply), &value, &err) == GB_OK && value)
        gb_etcd_parse_record(value, &record, &(uint64_t){0}, &err);
    return 0;
}
