/* How hard this process works. Shards and workers tell the merger with their heartbeats. */
#pragma once

#include "protocol/wire.h"

typedef struct {
    double cpu_seconds; /* of all threads */
    uint64_t resident_bytes;
} gb_usage;

gb_usage gb_usage_now(void);

/* All zeros is a meter that has not been read. */
typedef struct {
    int64_t read_ms;
    double cpu_seconds;
    gb_wire_totals wire;
} gb_load_meter;

/* About once a second, adds the map `load` to `parent`, and returns it; otherwise it is absent. It
 * has resident_bytes and, for the time since the last reading, cores, messages_per_second and
 * bytes_per_second. The messages are those of the calling thread. */
gb_node gb_load_read(gb_load_meter *meter, gb_node parent, int64_t now_ms);
