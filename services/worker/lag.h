/* How much slower than the others a worker is, judged by how many tasks they take while it does
 * one. The merger keeps a job's last tasks from a worker that would hold up the end. */
#pragma once

#include "protocol/message.h"

/* Start with zeros. */
typedef struct {
    uint64_t job, task; /* its latest */
    double slowness;    /* 1 for an average worker */
} lag;

void lag_note_lease(lag *self, uint64_t job, uint64_t task, uint64_t workers);

/* Adds to a `lease` request. `tasks` is how many it would have to finish, the new one included. */
void lag_report(const lag *self, unsigned tasks, gb_node request);
