/* One run of one seed: its random numbers, its time, and what it reports. */
#pragma once

#include "common/base/memory.h"

#include <stdint.h>

/* Microseconds since the run began. No machine's clock shows this time. */
typedef int64_t sim_time;

#define MS INT64_C(1000)
#define SECONDS INT64_C(1000000)
#define FOREVER (INT64_MAX / 2)

extern sim_time sim_now;

typedef enum { TRACE_NOTHING, TRACE_EVENTS, TRACE_MESSAGES } trace_level;

/* Once, before any run is forked. */
void run_set_up(trace_level level);
void run_begin(uint64_t seed);

uint64_t random_bits(void);
/* Both bounds are included. */
int64_t random_in(int64_t least, int64_t most);
/* Each order of magnitude between the bounds is as likely as any other. */
int64_t random_scale(int64_t least, int64_t most);
bool chance(int percent);

bool is_tracing(trace_level level);
void trace(const char *who, const char *format, ...) GB_PRINTF(2);

/* Counts how often something happened, over all runs. Both strings must be constants. */
void count(const char *heading, const char *what);
void print_counts(void);

/* A hash of all that was sent or written and when, which a replay must repeat. */
void fingerprint_add(const void *data, size_t size);
uint64_t fingerprint(void);

/* Ends the run. `promise` is a word for what was broken, such as "stale". */
_Noreturn void violation(const char *promise, const char *format, ...) GB_PRINTF(2);
