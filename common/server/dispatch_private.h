/* What dispatch.c and dispatch_long.c share. */
#pragma once

#include "common/net/keys.h"
#include "common/server/long_calls.h"

/* One request on its way. */
typedef struct {
    struct gb_dispatcher *dispatcher;
    gb_msg *request, *reply;
    gb_sequencing sequencing;
    const gb_op *op;
    void *state; /* for the op's handlers */
    gb_call call;

    gb_long_call *long_call; /* NULL unless it runs, or waits, among those */
    bool journaled;          /* so a pause makes it accepted */
    bool only_queues;        /* it is to be accepted now, and applied later */
} gb_job;

static inline bool gb_job_is_accepted(const gb_job *work)
{
    return work->long_call && work->long_call->accepted;
}

bool gb_job_is_change(const gb_job *work);
void gb_job_end(gb_job *work);

/* All of a request's way up to its reply. */
gb_status gb_job_serve(gb_job *work, gb_access access, gb_error *err);
void gb_job_answer(gb_job *work, const gb_route *route, gb_status status, const gb_error *err);
/* A change's way from the journal on. */
gb_status gb_job_apply(gb_job *work, gb_error *err);
/* The same for a record. An error means that the replay can't go on. */
gb_status gb_job_replay(gb_job *work, gb_error *err);
/* Does all for a journaled change that would otherwise follow its success, but for its outcome. */
void gb_job_accept(gb_job *work);

/* dispatch_long.c. If the job is long, or others are under way, each takes it and returns true. */
bool gb_job_schedule(gb_job *work, const gb_route *route, gb_access access);
bool gb_job_schedule_replay(gb_job *work);
/* Whether a request of the service's own can run now. */
bool gb_job_has_way(gb_job *work);
/* Adds the ids of the connection's requests that are under way or waiting. */
void gb_dispatch_list_long_calls(const struct gb_dispatcher *dispatcher, const gb_route *route,
                                 gb_node list);
