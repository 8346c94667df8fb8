/* Clocks, entropy, threads, forks, signals and the log, as the code under test sees them. */
#include "common/system/child.h"
#include "common/system/cpu.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "tests/simulation/system/coroutine.h"
#include "tests/simulation/system/fake.h"
#include "tests/simulation/system/kernel.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { CHILD = 2 }; /* a process has one at a time */

#define CALENDAR_START (1800000000 * SECONDS)

FAKE(int, clock_gettime, clockid_t clock, struct timespec *now)
{
    sim_now++;
    const sim_time shown = clock == CLOCK_REALTIME
                               ? CALENDAR_START + here->calendar_offset + sim_now
                               : machine_clock(here);
    *now = (struct timespec){shown / SECONDS, shown % SECONDS * 1000};
    return 0;
}

FAKE(time_t, time, time_t *now)
{
    const time_t shown = (CALENDAR_START + here->calendar_offset + sim_now) / SECONDS;
    return now ? *now = shown : shown;
}

FAKE(int, usleep, useconds_t duration)
{
    sleep_for(duration);
    return 0;
}

FAKE(ssize_t, getrandom, void *buffer, size_t size, unsigned flags)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)buffer)[i] = (uint8_t)random_bits();
    return (ssize_t)size;
}

FAKE(int, getentropy, void *buffer, size_t size)
{
    fake_getrandom(buffer, size, 0);
    return 0;
}

FAKE(uint64_t, gb_machine_id, void)
{
    return here->boot;
}

typedef struct {
    void *(*run)(void *argument);
    void *argument;
} thread_call;

static void call_in_thread(void *argument)
{
    GB_AUTO(gb_free) thread_call *call = argument;
    call->run(call->argument);
}

FAKE(int, pthread_create, pthread_t *handle, const pthread_attr_t *attributes, void *(*run)(void *),
     void *argument)
{
    thread_call *call = gb_alloc(1, sizeof *call);
    *call = (thread_call){run, argument};
    *handle = (pthread_t)thread_start(call_in_thread, call);
    return 0;
}

FAKE(int, pthread_join, pthread_t handle, void **result)
{
    wait_until(thread_has_ended, (void *)handle, FOREVER); /* NOLINT(performance-no-int-to-ptr) */
    return 0;
}

FAKE(int, pthread_tryjoin_np, pthread_t handle, void **result)
{
    return thread_has_ended((void *)handle) ? 0 : EBUSY; /* NOLINT(performance-no-int-to-ptr) */
}

FAKE(int, pthread_detach, pthread_t handle)
{
    return 0;
}

static bool is_posted(void *semaphore)
{
    int value;
    return sem_getvalue(semaphore, &value) == 0 && value > 0;
}

FAKE(int, sem_wait, sem_t *semaphore)
{
    wait_until(is_posted, semaphore, FOREVER);
    return sem_trywait(semaphore);
}

REAL(sem_post);

FAKE(int, sem_post, sem_t *semaphore)
{
    const int result = real_sem_post(semaphore);
    wake(here);
    return result;
}

/* The child runs to its end at once, before the parent can change anything. The parent is then
 * told that it is still at work. */
FAKE(pid_t, gb_fork_writer, int fd)
{
    here->in_child = coroutine_mark();
    here->child_ends = sim_now + random_scale(here->sync_time, 20 * here->sync_time);
    here->child_killed = false;
    return here->in_child ? 0 : CHILD;
}

FAKE(void, _exit, int code)
{
    if (!here->in_child)
        violation("exit", "%s called _exit(%d)", here->name, code);
    coroutine_rewind();
}

FAKE(int, kill, pid_t child, int signal_number)
{
    here->child_killed |= sim_now < here->child_ends;
    here->child_ends = GB_MIN(here->child_ends, sim_now);
    return 0;
}

FAKE(pid_t, waitpid, pid_t child, int *status, int flags)
{
    if (sim_now < here->child_ends && flags & WNOHANG)
        return 0;
    if (sim_now < here->child_ends)
        sleep_for(here->child_ends - sim_now);
    if (status)
        *status = here->child_killed ? SIGKILL : 0;
    return child;
}

/* A real crash ends the run, and is not for the service to note. */
FAKE(int, sigaction, int number, const struct sigaction *action, struct sigaction *earlier)
{
    if (earlier)
        *earlier = (struct sigaction){0};
    return 0;
}

FAKE(void, gb_tune_allocator, void)
{
}

FAKE(int, gb_stop_signal, void)
{
    return here->stop_signal;
}

/* Counting each kind of line shows which rare paths the runs have reached. */
__attribute__((format(printf, 2, 3)))
FAKE(void, gb_log, gb_log_level level, const char *format, ...)
{
    count("logged", format);
    if (!is_tracing(TRACE_EVENTS) && level != GB_LOG_ERROR)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(here->last_words, sizeof here->last_words, format, args);
    va_end(args);
    trace(here->name, "%s", here->last_words);
}
