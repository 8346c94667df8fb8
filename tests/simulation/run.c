#include "tests/simulation/run.h"

#include "common/base/random.h"
#include "common/storage/frame.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { COUNTERS = 512 };

typedef struct {
    const char *_Atomic what; /* a constant has the same address in every forked run */
    const char *heading;
    _Atomic uint64_t times, runs;
} counter;

sim_time sim_now;

static trace_level tracing;
static counter *counters; /* shared by all runs */
static bool counted[COUNTERS];
static uint64_t run_seed, hash;
static gb_random generator;

void run_set_up(trace_level level)
{
    tracing = level;
    counters = mmap(NULL, COUNTERS * sizeof *counters, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    gb_allocated(counters == MAP_FAILED ? NULL : counters);
}

void run_begin(uint64_t seed)
{
    run_seed = seed;
    generator = gb_random_stream(seed, 0);
}

uint64_t random_bits(void)
{
    return gb_random_next(&generator);
}

int64_t random_in(int64_t least, int64_t most)
{
    return least + (int64_t)((gb_wide)(random_bits() >> 1) * (most - least + 1) >> 63);
}

int64_t random_scale(int64_t least, int64_t most)
{
    const int doublings = ilogb((double)most / (double)least);
    const int64_t from = least << random_in(0, doublings);
    return random_in(GB_MIN(from, most), GB_MIN(2 * from, most));
}

bool chance(int percent)
{
    return random_in(0, 99) < percent;
}

bool is_tracing(trace_level level)
{
    return tracing >= level;
}

void trace(const char *who, const char *format, ...)
{
    if (!is_tracing(TRACE_EVENTS))
        return;
    va_list args;
    va_start(args, format);
    printf("%10.6f %-9s ", (double)sim_now / SECONDS, who);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
}

void count(const char *heading, const char *what)
{
    for (uint64_t tries = 0, at = gb_mix((uintptr_t)what); tries < COUNTERS; tries++, at++) {
        counter *each = &counters[at % COUNTERS];
        const char *found = NULL;
        if (!atomic_compare_exchange_strong(&each->what, &found, what) && found != what)
            continue;
        each->heading = heading;
        each->times++;
        each->runs += !counted[at % COUNTERS];
        counted[at % COUNTERS] = true;
        return;
    }
    violation("simulator", "more than %d things are counted", COUNTERS);
}

static int compare_counters(const void *a, const void *b)
{
    const counter *left = a, *right = b;
    if (!left->what || !right->what)
        return !left->what - !right->what;
    const int order = strcmp(left->heading, right->heading);
    return order ? order : (left->times < right->times) - (left->times > right->times);
}

void print_counts(void)
{
    qsort(counters, COUNTERS, sizeof *counters, compare_counters);
    printf("%10s %7s\n", "times", "seeds");
    for (const counter *each = counters; each < counters + COUNTERS && each->what; each++)
        printf("%10" PRIu64 " %7" PRIu64 "  %s: %s\n", (uint64_t)each->times, (uint64_t)each->runs,
               each->heading, (const char *)each->what);
}

void fingerprint_add(const void *data, size_t size)
{
    hash = gb_checksum(data, size, hash + (uint64_t)sim_now);
}

uint64_t fingerprint(void)
{
    return hash;
}

void violation(const char *promise, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    printf("seed %" PRIu64 " at %.6f s: %s: ", run_seed, (double)sim_now / SECONDS, promise);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}
