#include "common/server/standby.h"

#include "protocol/reader.h"

gb_msg *gb_standby_answer(gb_dispatcher *dispatcher, gb_node request)
{
    const gb_replica *replica = dispatcher->out->replica;
    const char *primary = gb_replica_primary(replica);
    gb_error why;
    if (gb_replica_check_standby(replica, &why) == GB_OK)
        gb_error_set(&why, GB_UNAVAILABLE, "it follows the one at %s", primary);
    gb_msg *reply;
    if (gb_is_probe(request)) {
        reply = gb_reply_to(request, gb_msg_new());
        gb_dispatch_hello(dispatcher, gb_root(reply));
    } else {
        why.code = GB_UNAVAILABLE;
        gb_explain(&why, "this %s is not the primary", dispatcher->service->role);
        reply = gb_reply_to(request, gb_refusal_new(&why));
    }
    gb_put_bool(gb_root(reply), "standby", true);
    gb_put_opt_str(gb_root(reply), "primary", primary);
    return reply;
}
