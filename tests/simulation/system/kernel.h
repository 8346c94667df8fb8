/* Simulated machines, each with one process, and the scheduler that runs their threads in turn.
 * Time passes only in waits, and a little at each look at a clock. */
#pragma once

#include "common/base/list.h"
#include "tests/simulation/run.h"

enum { MOST_MACHINES = 32 };

typedef struct thread thread;
typedef struct machine machine;

struct machine {
    char name[16];
    int number;      /* its address is 10.0.0.NUMBER */
    int clock_drift; /* in thousandths */
    uint64_t boot;   /* 0 while it has no power */
    sim_time clock_offset, calendar_offset;
    sim_time sync_time; /* about how long its disk takes to sync */
    struct inode *disk;

    bool running, paused, in_child;
    int stop_signal;
    void (*exited)(machine *self, int code); /* by itself */
    gb_list threads, descriptors;
    sim_time child_ends; /* of a fork */
    bool child_killed;
    int effects_to_pause;
    machine *pauser;
    uint64_t *globals;
    char last_words[512]; /* from its log */
};

/* The machine whose thread is running. */
extern machine *here;

machine *machine_new(const char *name);
/* NULL if there is none. */
machine *machine_numbered(int number);
/* Its monotonic clock. */
sim_time machine_clock(const machine *host);

/* Starts a process whose variables are as a program finds them. */
void process_start(machine *host, void (*run)(void *argument), void *argument);
/* Drops its threads wherever they are. It may be the caller's own, and then doesn't return. */
void process_end(machine *host);
void process_resume(machine *host);
/* Pauses it after so many more effects, or else when the time is up. Waits for that. */
void process_pause_after(machine *host, int effects, sim_time patience);
/* Fakes call it after a change to a disk and before a message leaves. It may pause the process. */
void process_note_effect(void);

/* In the caller's process. The handle is valid for as long as that. */
thread *thread_start(void (*run)(void *argument), void *argument);
bool thread_has_ended(void *handle);

/* Waits until the condition holds, which is looked at again after each `wake` of this machine. */
typedef bool condition(void *context);
bool wait_until(condition *holds, void *context, sim_time timeout);
void wake(machine *host);
void sleep_for(sim_time duration);

/* Waits for sockets run over by up to this much, as on a busy machine. That also saves work. */
void set_timer_slack(sim_time most);
sim_time with_slack(sim_time timeout);

/* Calls the function at that time, on no machine. */
void schedule(sim_time when, void (*happen)(void *context), void *context);

/* Before any of the code under test has run. */
void kernel_set_up(void);
/* Runs everything until `run` returns, in a process of its own. */
void kernel_run(void (*run)(void *argument), void *argument);
