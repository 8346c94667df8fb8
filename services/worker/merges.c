#include "services/worker/merges.h"

#include "protocol/reader.h"

static gb_msg *own_request(const merges *rounds, const char *op)
{
    gb_msg *request = gb_request_about(op, rounds->model);
    gb_put_str(gb_root(request), "worker", rounds->worker);
    return request;
}

static gb_status exchange(merges *rounds, gb_msg *request, gb_error *err)
{
    merges_release(rounds); /* unless this succeeds, it must join again */
    GB_AUTO_MSG *reply = NULL;
    const gb_status status = gb_client_change(rounds->client, request, &reply, err);
    if (status != GB_OK)
        return err->code = status == GB_NOT_MEMBER ? GB_INTERRUPTED : status;
    if (gb_bool(gb_root(reply), "converged"))
        return gb_fail(err, GB_INTERRUPTED, "the task is over");
    rounds->latest = GB_MOVE(reply);
    return GB_OK;
}

gb_status merges_join(merges *rounds, gb_error *err)
{
    return exchange(rounds, own_request(rounds, "join_model"), err);
}

void merges_release(merges *rounds)
{
    gb_msg_destroy(&rounds->latest);
}

bool merges_is_member(const merges *rounds)
{
    return rounds->latest != NULL;
}

gb_node merges_latest(const merges *rounds)
{
    return gb_root(rounds->latest);
}

gb_msg *merges_request(const merges *rounds, double error)
{
    gb_msg *request = own_request(rounds, "merge");
    gb_put_u64(gb_root(request), "round", gb_u64(merges_latest(rounds), "round"));
    gb_put_f64(gb_root(request), "error", error);
    return request;
}

/* Of our own well-formed requests, the merger finds fault only with values that are not finite. */
static gb_status advise(gb_status status, gb_error *err)
{
    if (status != GB_INVALID_ARGUMENT)
        return status;
    err->code = GB_FAILED;
    return gb_explain(err, "training diverged; lower --lr");
}

gb_status merges_send(merges *rounds, gb_msg *request, gb_error *err)
{
    return advise(exchange(rounds, request, err), err);
}

gb_status merges_report_validation(merges *rounds, double error, gb_node metrics, gb_error *err)
{
    gb_msg *request = gb_request_about("report_validation", rounds->model);
    gb_put_f64(gb_root(request), "error", error);
    gb_put_copy(gb_root(request), "metrics", metrics);
    return advise(gb_client_change(rounds->client, request, NULL, err), err);
}
