/* What a worker shows over HTTP. A process has one worker, so this has no handle. */
#pragma once

#include "common/monitor/monitor.h"
#include "services/worker/heartbeat.h"

gb_status watched_start(const gb_monitor_options *options, gb_error *err);
void watched_advance(const heartbeat *beat, int64_t now_ms);
void watched_stop(void);
