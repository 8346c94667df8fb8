#include "tests/simulation/system/kernel.h"

#include "tests/simulation/system/coroutine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_WAKE_UP = 60, /* microseconds */
    WAITS_IN_A_TURN = 16,
    /* So many waits in a row that end at once are a busy loop. */
    MOST_IDLE_WAITS = 20000,
};

struct thread {
    machine *host;
    coroutine *routine; /* NULL once it has ended */
    void (*run)(void *argument);
    void *argument;
    condition *awaited;
    void *context;
    uint64_t alarm; /* the number of the event that resumes it; others are out of date */
    bool due, ended;
    unsigned idle_waits;
};

typedef struct {
    sim_time when;
    uint64_t number;
    void (*happen)(void *context); /* NULL to resume a thread */
    void *context;
} event;

machine *here;

static machine machines[MOST_MACHINES];
static int machine_count;
static thread *current;
static sim_time timer_slack;

static event *events; /* a binary heap */
static size_t event_count, event_room;
static uint64_t last_event;

/* From globals.ld. */
extern uint64_t process_globals_begin[], process_globals_end[];
static uint64_t *initial_globals;
static machine *globals_owner;

static bool precedes(const event *a, const event *b)
{
    return a->when != b->when ? a->when < b->when : a->number < b->number;
}

void schedule(sim_time when, void (*happen)(void *context), void *context)
{
    if (event_count == event_room)
        events = gb_resize(events, event_room = 2 * event_room + 64, sizeof *events);
    const event fresh = {when, ++last_event, happen, context};
    size_t at = event_count++;
    for (; at > 0 && precedes(&fresh, &events[(at - 1) / 2]); at = (at - 1) / 2)
        events[at] = events[(at - 1) / 2];
    events[at] = fresh;
}

static event take_event(void)
{
    const event first = events[0], last = events[--event_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < event_count; at = child) {
        child += child + 1 < event_count && precedes(&events[child + 1], &events[child]);
        if (!precedes(&events[child], &last))
            break;
        events[at] = events[child];
    }
    events[at] = last;
    return first;
}

static size_t global_words(void)
{
    return ((uintptr_t)process_globals_end - (uintptr_t)process_globals_begin) / sizeof(uint64_t);
}

static void copy_globals(uint64_t *to, const uint64_t *from)
{
    memcpy(to, from, global_words() * sizeof *to);
}

static void switch_globals(machine *host)
{
    if (globals_owner == host)
        return;
    if (globals_owner)
        copy_globals(globals_owner->globals, process_globals_begin);
    copy_globals(process_globals_begin, host->globals);
    globals_owner = host;
}

machine *machine_new(const char *name)
{
    if (machine_count == MOST_MACHINES)
        violation("simulator", "there is no room for the machine %s", name);
    machine *host = &machines[machine_count];
    *host = (machine){.number = machine_count++,
                      .boot = random_bits() | 1,
                      .clock_offset = random_scale(SECONDS, 1000000 * SECONDS),
                      .globals = gb_alloc(global_words(), sizeof(uint64_t))};
    snprintf(host->name, sizeof host->name, "%s", name);
    return host;
}

machine *machine_numbered(int number)
{
    return number >= 0 && number < machine_count ? &machines[number] : NULL;
}

sim_time machine_clock(const machine *host)
{
    return host->clock_offset + sim_now + sim_now * host->clock_drift / 1000;
}

static void resume_at(thread *sleeper, sim_time when)
{
    schedule(when, NULL, sleeper);
    sleeper->alarm = last_event;
}

static void resume_soon(thread *sleeper)
{
    sleeper->awaited = NULL;
    resume_at(sleeper, sim_now + random_in(1, LONGEST_WAKE_UP));
}

static void run_thread(void)
{
    current->run(current->argument);
    current->ended = true;
    gb_list_remove(&here->threads, current);
    wake(here);
    coroutine_yield();
}

static thread *start_on(machine *host, void (*run)(void *argument), void *argument)
{
    thread *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (thread){host, coroutine_new(run_thread), run, argument};
    gb_list_append(&host->threads, fresh);
    resume_soon(fresh);
    return fresh;
}

thread *thread_start(void (*run)(void *argument), void *argument)
{
    return start_on(here, run, argument);
}

bool thread_has_ended(void *handle)
{
    return ((thread *)handle)->ended;
}

void process_start(machine *host, void (*run)(void *argument), void *argument)
{
    if (globals_owner == host)
        globals_owner = NULL;
    copy_globals(host->globals, initial_globals);
    host->running = true;
    host->stop_signal = 0;
    start_on(host, run, argument);
}

void process_end(machine *host)
{
    host->running = host->paused = false;
    host->effects_to_pause = 0;
    while (host->threads.count) {
        thread *each = gb_list_remove_at(&host->threads, host->threads.count - 1);
        each->ended = true;
        if (each != current)
            coroutine_destroy(GB_MOVE(each->routine));
    }
    if (host == here)
        coroutine_yield();
}

void process_resume(machine *host)
{
    host->paused = false;
    for (size_t i = 0; i < host->threads.count; i++) {
        thread *each = host->threads.items[i];
        if (each->due)
            resume_soon(each);
        each->due = false;
    }
}

static bool is_paused(void *host)
{
    return ((machine *)host)->paused;
}

void process_pause_after(machine *host, int effects, sim_time patience)
{
    host->effects_to_pause = effects;
    host->pauser = here;
    wait_until(is_paused, host, patience);
    host->effects_to_pause = 0;
    host->paused = host->running;
}

void process_note_effect(void)
{
    if (!here->effects_to_pause || here->in_child || --here->effects_to_pause)
        return;
    here->paused = true;
    wake(here->pauser);
    sleep_for(0);
}

static void block(condition *holds, void *context, sim_time until)
{
    if (here->in_child)
        violation("simulator", "a forked child of %s waits, which it can't here", here->name);
    current->awaited = holds;
    current->context = context;
    current->alarm = 0;
    if (until < FOREVER)
        resume_at(current, until);
    coroutine_yield();
}

void sleep_for(sim_time duration)
{
    block(NULL, NULL, sim_now + duration);
}

bool wait_until(condition *holds, void *context, sim_time timeout)
{
    if (++current->idle_waits % WAITS_IN_A_TURN == 0)
        sleep_for(random_in(1, LONGEST_WAKE_UP));
    if (current->idle_waits > MOST_IDLE_WAITS)
        violation("spin", "%s is in a busy loop", here->name);
    for (const sim_time until = sim_now + timeout; !holds(context);) {
        if (sim_now >= until)
            return false;
        current->idle_waits = 0;
        block(holds, context, until);
    }
    return true;
}

void set_timer_slack(sim_time most)
{
    timer_slack = most;
}

sim_time with_slack(sim_time timeout)
{
    return timeout ? timeout + random_in(0, timer_slack) : 0;
}

void wake(machine *host)
{
    for (size_t i = 0; i < host->threads.count; i++) {
        thread *each = host->threads.items[i];
        if (each->awaited && each->awaited(each->context))
            resume_soon(each);
    }
}

static void give_turn(thread *next)
{
    next->awaited = NULL;
    next->due = next->host->paused;
    if (next->due)
        return;
    current = next;
    here = next->host;
    switch_globals(here);
    coroutine_resume(next->routine);
    if (next->ended)
        coroutine_destroy(GB_MOVE(next->routine));
    current = NULL;
    here = NULL;
}

void kernel_set_up(void)
{
    initial_globals = gb_alloc(global_words(), sizeof(uint64_t));
    copy_globals(initial_globals, process_globals_begin);
}

void kernel_run(void (*run)(void *argument), void *argument)
{
    machine *host = machine_new("test");
    process_start(host, run, argument);
    for (const thread *first = host->threads.items[0]; !first->ended;) {
        if (!event_count)
            violation("stuck", "every thread waits for another");
        const event next = take_event();
        thread *sleeper = next.context;
        if (!next.happen && (sleeper->ended || sleeper->alarm != next.number))
            continue;
        sim_now = GB_MAX(sim_now, next.when);
        if (next.happen)
            next.happen(next.context);
        else
            give_turn(sleeper);
    }
}
