/* Runs each seed in a forked process, so that no run can affect another. */
#include "common/system/options.h"
#include "tests/simulation/bugs.h"
#include "tests/simulation/scenario.h"
#include "tests/simulation/system/fake.h"
#include "tests/simulation/system/kernel.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_JOBS = 256, LONGEST_RUN_SECONDS = 120 };

REAL(waitpid);

typedef struct {
    uint64_t first, seeds, jobs, most_failures;
    const char *plant;
    bool trace, messages, counts, fingerprints;
} settings;

typedef struct {
    pid_t pid;
    uint64_t seed;
} job;

/* Faulting the heap in page by page would take a tenth of a run. */
static void prepare_heap(void)
{
    enum { BYTES = 30 << 20, HUGE_PAGE = 2 << 20 };
    mallopt(M_MMAP_THRESHOLD, BYTES + HUGE_PAGE);
    mallopt(M_TRIM_THRESHOLD, 2 * BYTES);
    char *block = gb_resize(NULL, BYTES, 1);
    madvise(block + -(uintptr_t)block % HUGE_PAGE, BYTES - HUGE_PAGE, MADV_HUGEPAGE);
    free(block);
}

static void run_seed(const settings *wanted, uint64_t seed)
{
    prepare_heap();
    alarm(LONGEST_RUN_SECONDS);
    run_begin(seed);
    kernel_run(scenario_run, NULL);
    if (wanted->fingerprints)
        printf("seed %" PRIu64 ": %016" PRIx64 "\n", seed, fingerprint());
    fflush(stdout);
}

/* Waits for one of the jobs, and removes it. Returns whether it passed. */
static bool finish_job(job *jobs, size_t *job_count)
{
    int status;
    const pid_t pid = real_waitpid(-1, &status, 0);
    job *ended = jobs;
    while (ended->pid != pid)
        ended++;
    if (WIFSIGNALED(status))
        printf("seed %" PRIu64 ": crash: %s\n", ended->seed, strsignal(WTERMSIG(status)));
    *ended = jobs[--*job_count];
    return status == 0;
}

static int run_seeds(const settings *wanted)
{
    job jobs[MOST_JOBS] = {0};
    size_t job_count = 0;
    uint64_t started = 0, failures = 0;
    while (job_count || (started < wanted->seeds && failures < wanted->most_failures)) {
        if (job_count == wanted->jobs || started == wanted->seeds ||
            failures >= wanted->most_failures) {
            failures += !finish_job(jobs, &job_count);
            continue;
        }
        const job fresh = {fork(), wanted->first + started++};
        if (fresh.pid < 0) {
            perror("fork");
            return GB_EXIT_FAILED;
        }
        if (fresh.pid == 0) {
            run_seed(wanted, fresh.seed);
            _Exit(EXIT_SUCCESS);
        }
        jobs[job_count++] = fresh;
    }
    if (wanted->counts)
        print_counts();
    printf("%" PRIu64 " seeds, %" PRIu64 " failed\n", started, failures);
    return failures ? GB_EXIT_FAILED : GB_EXIT_DONE;
}

int main(int argc, char **argv)
{
    kernel_set_up();
    settings wanted = {.first = 1, .seeds = 1, .jobs = 1, .most_failures = 10};
    gb_option flags[] = {
        {"seed", "N", "the first seed", .integer = &wanted.first},
        {"seeds", "N", "how many to run", .integer = &wanted.seeds, .least = 1},
        {"jobs", "N", "how many at a time", .integer = &wanted.jobs, .least = 1, .most = MOST_JOBS},
        {"failures", "N", "stop after so many", .integer = &wanted.most_failures, .least = 1},
        {"trace", NULL, "print faults, calls and the services' logs", .on = &wanted.trace},
        {"messages", NULL, "print those, every message and changes of files' names",
         .on = &wanted.messages},
        {"counts", NULL, "at the end, print how often each thing happened", .on = &wanted.counts},
        {"fingerprints", NULL, "print a hash of each run", .on = &wanted.fingerprints},
        {"plant", "BUG", "turn on one of the bugs in bugs.toml", .text = &wanted.plant,
         .check = bug_plant},
        {0},
    };
    const gb_command command = {"simulate", "[OPTION]...",
                                "Runs whole clusters under faults, each from a seed.",
                                .options = {flags}};
    gb_options_parse(&command, argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    clearenv(); /* the services would take settings from it */

    run_set_up(wanted.messages ? TRACE_MESSAGES : wanted.trace ? TRACE_EVENTS : TRACE_NOTHING);
    if (wanted.seeds > 1 || wanted.counts)
        return run_seeds(&wanted);
    /* Not forked, for the sake of debuggers. Killed processes have left their memory behind. */
    run_seed(&wanted, wanted.first);
    _Exit(EXIT_SUCCESS);
}
