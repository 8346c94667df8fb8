#include "services/worker/watched.h"

static gb_monitor *monitor;
static const heartbeat *latest; /* valid during watched_advance */

static gb_status check_ready(void *state, int64_t now_ms, gb_error *err)
{
    (void)state, (void)now_ms;
    if (latest->warned || !latest->joined)
        return gb_fail(err, GB_UNAVAILABLE, "waiting for the merger at %s",
                       gb_link_endpoint(latest->link));
    return GB_OK;
}

static void expose(void *state, gb_exposition *text, int64_t now_ms)
{
    (void)state, (void)now_ms;
    gb_expose(text, GB_GAUGE, "worker_job", "The job that the worker has a task of, or 0.",
              (double)latest->job);
}

gb_status watched_start(const gb_monitor_options *options, gb_error *err)
{
    return gb_monitor_start(options, "worker", (gb_subject){check_ready, expose}, NULL, &monitor,
                            err);
}

void watched_advance(const heartbeat *beat, int64_t now_ms)
{
    latest = beat;
    gb_monitor_advance(monitor, now_ms);
    latest = NULL;
}

void watched_stop(void)
{
    gb_monitor_destroy(&monitor);
}
