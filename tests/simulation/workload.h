/* Clients, each on a machine of its own, which make random calls and check every outcome. */
#pragma once

#include "tests/simulation/system/kernel.h"

/* The client with the index READER seldom changes anything. */
enum { MOST_CLIENTS = 4, READER = 1 };

typedef struct {
    bool patient;     /* no client gives up */
    bool direct_only; /* once the objects are open, nothing goes through the merger */
    bool may_waive;   /* some client may not wait for the disk */
} workload_options;

void workload_start(workload_options wanted);
/* Waits until every client has opened its objects. */
void workload_await_start(void);
/* NULL after the last. */
machine *workload_machine(int index);

/* For so long, calls come much more often. */
void workload_hurry(sim_time duration);
/* From now on no call may take longer. */
void workload_limit_calls(sim_time longest, const char *promise);
/* Changes that did not wait for the disk may be gone. */
void workload_excuse_waived(void);

/* Waits for the calls under way. */
void workload_stop(void);
/* Reads everything with a client of its own. A later audit must find exactly what the first did. */
void workload_audit(void);
