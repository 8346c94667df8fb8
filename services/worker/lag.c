#include "services/worker/lag.h"

/* Less than this may be chance. */
static const double least_slowness = 1.5;

void lag_note_lease(lag *self, uint64_t job, uint64_t task, uint64_t workers)
{
    if (job != self->job) {
        *self = (lag){job, task, 1};
    } else if (task > self->task) { /* or else another has handed it back */
        self->slowness = (self->slowness + (double)(task - self->task) / (double)workers) / 2;
        self->task = task;
    }
}

void lag_report(const lag *self, unsigned tasks, gb_node request)
{
    if (self->slowness < least_slowness)
        return;
    const gb_node map = gb_put_map(request, "lag");
    gb_put_u64(map, "job", self->job);
    gb_put_u64(map, "tasks", (uint64_t)(tasks * (self->slowness - 1) + 0.5));
}
