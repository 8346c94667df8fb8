#include "trainers/merges.h"

#include "protocol/reader.h"

#include <poll.h>

static gb_msg *own_request(const merges *rounds, const char *op)
{
    gb_msg *request = gb_request_about(op, rounds->model);
    gb_put_str(gb_root(request), "worker", rounds->worker);
    return request;
}

static gb_status call(merges *rounds, gb_msg *request, gb_msg **reply, gb_error *err)
{
    const gb_status status = gb_client_change(rounds->client, request, reply, err);
    if (status != GB_NOT_MEMBER)
        return status;
    merges_release(rounds);
    return err->code = GB_INTERRUPTED;
}

static gb_status exchange(merges *rounds, gb_msg *request, gb_error *err)
{
    merges_release(rounds); /* unless this succeeds, it must join again */
    GB_TRY(call(rounds, request, &rounds->latest, err));
    gb_reader in = gb_read(merges_latest(rounds), err);
    rounds->round = gb_opt_u64(&in, "round", 0, UINT64_MAX, 0);
    rounds->converged = gb_opt_bool(&in, "converged");
    GB_TRY(in.status);
    return merges_has_converged(rounds) ? gb_fail(err, GB_INTERRUPTED, "the task is over") : GB_OK;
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
    return rounds->latest && !merges_has_converged(rounds);
}

bool merges_keep_step(const merges *rounds)
{
    return gb_has(merges_latest(rounds), "round");
}

bool merges_has_converged(const merges *rounds)
{
    return rounds->latest && rounds->converged;
}

gb_node merges_latest(const merges *rounds)
{
    return gb_root(rounds->latest);
}

gb_msg *merges_request(const merges *rounds, double error)
{
    gb_msg *request = own_request(rounds, "merge");
    gb_put_u64(gb_root(request), "round", rounds->round);
    gb_put_f64(gb_root(request), "error", error);
    return request;
}

gb_status merges_advise(gb_status status, gb_error *err)
{
    if (status != GB_INVALID_ARGUMENT)
        return status;
    err->code = GB_FAILED;
    return gb_explain(err, "training diverged; lower --lr");
}

gb_status merges_send(merges *rounds, gb_msg *request, gb_error *err)
{
    return merges_advise(exchange(rounds, request, err), err);
}

gb_status merges_claim_copy(merges *rounds, uint64_t *copy, gb_error *err)
{
    enum { LONGEST_PAUSE_MS = 100 };
    for (int pause_ms = 1;; pause_ms = GB_MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(call(rounds, own_request(rounds, "claim_copy"), &reply, err));
        gb_reader in = gb_read(gb_root(reply), err);
        *copy = gb_opt_u64(&in, "copy", 0, UINT64_MAX, 0);
        rounds->claimed = *copy != 0;
        if (*copy || in.status != GB_OK)
            return in.status;
        poll(NULL, 0, pause_ms);
        GB_TRY(gb_client_check(rounds->client, err));
    }
}

gb_status merges_report_validation(merges *rounds, gb_node score, gb_error *err)
{
    const gb_node weights = gb_field(merges_latest(rounds), "weights");
    /* The merger would answer as if the task were lost, and hand it out again without end. */
    if (!rounds->claimed && gb_length(weights) == 0)
        return gb_fail(err, GB_FAILED,
                       "the trainer scored a model that can't be kept as the best; its `validate` "
                       "must call job_tables_snapshot");
    rounds->claimed = false;
    gb_msg *request = own_request(rounds, "report_validation");
    gb_put_fields(gb_root(request), score);
    gb_put_copy(gb_root(request), "weights", weights);
    gb_put_bool(gb_root(request), "last", merges_has_converged(rounds));
    return merges_advise(call(rounds, request, NULL, err), err);
}
