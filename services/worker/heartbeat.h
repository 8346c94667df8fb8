/* A worker's heartbeats. They have a link of their own, so they go on, and never block, whatever
 * the worker is waiting for. */
#pragma once

#include "common/monitor/load.h"
#include "common/monitor/monitor.h"
#include "common/net/link.h"

typedef struct {
    gb_link *link;
    gb_monitor *monitor; /* advanced with the beats */
    const char *worker;
    uint64_t job;      /* being worked on, or 0 */
    uint64_t open_job; /* that the worker is set up for, perhaps while idle, or 0 */
    uint64_t stage;    /* being worked on, or 0 */
    uint64_t files;    /* that it has a cache of from stages, or 0 */
    uint64_t threads;
    uint64_t sent, asked_about, asked_stage;
    bool waiting, warned;
    int64_t looked_ms, sent_ms;
    gb_load_meter meter;
    /* What the merger has said. */
    bool joined, watched;
    bool work_offered, had_work;
    gb_msg *stage_offered;
    uint64_t ended_job, ended_stage, closed_files;
} heartbeat;

void heartbeat_start(heartbeat *beat, const gb_dialer *dialer, const char *merger,
                     const char *worker, gb_monitor *monitor);
void heartbeat_stop(heartbeat *beat);

/* What a worker shows over HTTP. Its state is the heartbeat. */
extern const gb_subject heartbeat_subject;

/* Cheap enough to call between any two requests. */
void heartbeat_advance(heartbeat *beat);

/* Sleeps until the merger answers or the next beat is due. */
void heartbeat_idle(heartbeat *beat);
