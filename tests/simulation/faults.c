#include "tests/simulation/faults.h"

#include "tests/simulation/groups.h"
#include "tests/simulation/system/network.h"
#include "tests/simulation/workload.h"

#include <string.h>

enum { MOST_AT_ONCE = 4 };

typedef struct {
    node *target;
    sim_time duration;
} mishap;

static int under_way;
static bool storming;

static void announce(const machine *host, const char *what)
{
    count("faults", what);
    trace(host->name, "*** %s", what);
}

static machine *any_machine(void)
{
    machine *host;
    while (!(host = machine_numbered((int)random_in(1, MOST_MACHINES - 1))))
        continue;
    return host;
}

/* Half the time, it stops the process in the midst of its writes and messages. */
static void catch_at_work(machine *host)
{
    if (chance(50))
        process_pause_after(host, (int)random_scale(1, 24), 500 * MS);
}

static void let_go(machine *host)
{
    process_resume(host);
    network_retry(host);
}

static bool never_syncs(void)
{
    return strcmp(cluster_settings()->sync, "never") == 0;
}

static void kill_process(mishap it)
{
    catch_at_work(it.target->host);
    announce(it.target->host, "killed");
    node_kill(it.target);
    sleep_for(it.duration);
}

static void stop_process(mishap it)
{
    announce(it.target->host, "asked to stop");
    node_stop(it.target);
    sleep_for(it.duration);
}

static void pause_process(mishap it)
{
    catch_at_work(it.target->host);
    announce(it.target->host, "paused");
    it.target->host->paused = true;
    sleep_for(it.duration);
    trace(it.target->host->name, "*** wakes");
}

/* False if that would lose what was promised. */
static bool try_to_cut_power(node *target)
{
    if (never_syncs() && !groups_can_spare(target, true))
        return false;
    /* This copy may take over with what it has synced, if further faults keep the others away. */
    if (storming && strcmp(cluster_settings()->sync, "auto") == 0)
        workload_excuse_waived();
    node_cut_power(target);
    return true;
}

static void lose_power(mishap it)
{
    catch_at_work(it.target->host);
    if (!try_to_cut_power(it.target))
        return;
    announce(it.target->host, "lost power");
    sleep_for(it.duration);
}

static void lose_all_power(mishap it)
{
    if (never_syncs())
        return;
    catch_at_work(it.target->host);
    announce(here, "all machines lost power");
    uint32_t taken = 0;
    node *each;
    for (int i = 0; (each = cluster_node(i)); i++) {
        taken |= (uint32_t)!each->busy << i;
        each->busy = true;
        try_to_cut_power(each);
    }
    sleep_for(it.duration / 2);
    for (int i = 0; (each = cluster_node(i)); i++) {
        if (taken >> i & 1) {
            sleep_for(random_in(0, 100 * MS));
            each->busy = false;
            node_start(each);
        }
    }
}

static void lose_disk(mishap it)
{
    catch_at_work(it.target->host);
    if (!groups_can_spare(it.target, never_syncs()))
        return;
    announce(it.target->host, "lost its disk");
    (chance(50) ? node_kill : node_cut_power)(it.target);
    node_replace_disk(it.target);
    sleep_for(it.duration);
}

static void for_each_way(uint32_t from, uint32_t to, void (*act)(const machine *, const machine *))
{
    for (int a = 0; machine_numbered(a); a++)
        for (int b = 0; from >> a & 1 && machine_numbered(b); b++)
            if (to >> b & 1)
                act(machine_numbered(a), machine_numbered(b));
}

static void trace_cut(const char *what, uint32_t machines)
{
    char names[MOST_MACHINES * sizeof here->name] = "", *end = names;
    for (int i = 0; machine_numbered(i); i++)
        if (machines >> i & 1)
            end = stpcpy(stpcpy(end, " "), machine_numbered(i)->name);
    trace(here->name, "*** %s%s", what, names);
}

static void cut(uint32_t from, uint32_t to, bool both_ways, sim_time duration)
{
    uint32_t existing = 0;
    for (int i = 0; machine_numbered(i); i++)
        existing |= 1U << i;
    from &= existing;
    to &= existing;
    trace_cut("cuts", from);
    trace_cut(both_ways ? "  off from" : "  only on the way to", to);
    for_each_way(from, to, network_cut);
    for_each_way(both_ways ? to : 0, from, network_cut);
    sleep_for(duration);
    trace_cut("mends the cut of", from);
    for_each_way(from, to, network_mend);
    for_each_way(both_ways ? to : 0, from, network_mend);
}

void faults_isolate(uint32_t machines, sim_time duration)
{
    cut(machines, ~machines, true, duration);
}

static uint32_t bit_of(const machine *host)
{
    return 1U << host->number;
}

static void isolate(mishap it)
{
    announce(it.target->host, "cut off");
    faults_isolate(bit_of(it.target->host), it.duration);
}

/* A monotonic clock only jumps ahead. Sessions expire after 15 minutes. */
static void jump(machine *host)
{
    announce(host, "a clock jumped");
    host->clock_offset += random_scale(500 * MS, 60 * SECONDS);
    host->calendar_offset += random_in(-86400 * SECONDS, 86400 * SECONDS);
}

static node *primary_beside(node *copy)
{
    node *primary = groups_primary(copy->shard);
    return primary ? primary : copy;
}

/* The clients that are left with a primary go on asking it after it has been replaced. It can only
 * answer while none of them has sent it a change. */
static void isolate_with_clients(mishap it)
{
    const machine *host = primary_beside(it.target)->host;
    uint32_t clients = bit_of(workload_machine(READER));
    for (int i = 0; workload_machine(i); i++)
        clients |= chance(15) ? bit_of(workload_machine(i)) : 0;
    announce(host, "cut off from all but some clients");
    cut(bit_of(host), ~(clients | bit_of(host)), true, it.duration + 800 * MS);
}

static void split(mishap it)
{
    announce(here, "the network split in two");
    faults_isolate((uint32_t)random_bits(), it.duration);
}

static void cut_copies_apart(mishap it)
{
    uint32_t others = 0;
    node *each;
    for (int i = 0; (each = cluster_node(i)); i++)
        if (each != it.target && each->shard == it.target->shard && (!others || chance(50)))
            others |= bit_of(each->host);
    announce(it.target->host, "cut off from other copies");
    cut(bit_of(it.target->host), others, chance(70), it.duration);
}

static void cut_one_way(mishap it)
{
    const uint32_t own = bit_of(it.target->host), others = (uint32_t)random_bits() & ~own;
    const bool inwards = chance(50);
    announce(it.target->host, "cut off in one direction");
    cut(inwards ? others : own, inwards ? own : others, false, it.duration);
}

static void reset_connections(mishap it)
{
    machine *host = chance(50) ? it.target->host : any_machine();
    for (int64_t times = random_in(1, 6); times > 0; times--) {
        announce(host, "connections reset");
        network_reset(host);
        sleep_for(random_in(0, it.duration / 4));
    }
}

static void slow_disk(mishap it)
{
    machine *host = it.target->host;
    const sim_time added = random_scale(10 * MS, SECONDS);
    announce(host, "a slow disk");
    host->sync_time += added;
    sleep_for(it.duration);
    host->sync_time -= added;
}

static void jump_clock(mishap it)
{
    jump(chance(70) ? it.target->host : any_machine());
}

/* If the jump counted as silence, another copy would take over while the lease still holds. */
static void isolate_and_jump_clocks(mishap it)
{
    node *each;
    for (int i = 0; (each = cluster_node(i)); i++)
        if (each != primary_beside(each) && each->shard == it.target->shard)
            jump(each->host);
    isolate_with_clients(it);
}

static void pause_client(mishap it)
{
    machine *host = workload_machine((int)random_in(0, 1));
    if (host->paused || host->effects_to_pause)
        return;
    catch_at_work(host);
    announce(host, "a client paused");
    host->paused = true;
    sleep_for(it.duration);
    let_go(host);
}

typedef struct {
    void (*inflict)(mishap it);
    int weight;
    bool takes_process; /* which no other fault may have meanwhile */
} fault;

static void strike_every_copy(mishap it);

/* The first few each take one service out. */
enum { LOSSES = 6 };

static const fault faults[] = {
    {kill_process, 10, true},
    {stop_process, 4, true},
    {pause_process, 8, true},
    {lose_power, 10, true},
    {lose_disk, 10, true},
    {isolate, 4},
    {lose_all_power, 3, true},
    {strike_every_copy, 10},
    {isolate_with_clients, 8},
    {isolate_and_jump_clocks, 6},
    {split, 4},
    {cut_copies_apart, 6},
    {cut_one_way, 3},
    {reset_connections, 4},
    {slow_disk, 3},
    {jump_clock, 3},
    {pause_client, 2},
};

static void inflict(const fault *kind, mishap it)
{
    if (!kind->takes_process) {
        kind->inflict(it);
        return;
    }
    if (it.target->busy || !it.target->host->running)
        return;
    it.target->busy = true;
    kind->inflict(it);
    it.target->busy = false;
    let_go(it.target->host);
    node_start(it.target);
}

/* Leases and takeovers take about two seconds. */
static sim_time choose_duration(void)
{
    return chance(55) ? random_in(1400 * MS, 3500 * MS) : random_scale(2 * MS, 1500 * MS);
}

typedef struct {
    const fault *kind;
    node *target;
} order;

static void carry_out(void *argument)
{
    GB_AUTO(gb_free) order *given = argument;
    inflict(given->kind, (mishap){given->target, choose_duration()});
    under_way--;
}

static void begin(const fault *kind, node *target)
{
    order *given = gb_alloc(1, sizeof *given);
    *given = (order){kind, target};
    under_way++;
    thread_start(carry_out, given);
}

static void strike_every_copy(mishap it)
{
    node *each;
    static const fault power_loss = {lose_power, .takes_process = true};
    for (int i = 0; (each = cluster_node(i)); i++)
        if (each->shard == it.target->shard)
            begin(chance(30) ? &power_loss : &faults[random_in(0, LOSSES - 1)], each);
}

static node *any_node(void)
{
    node *any;
    while (!(any = cluster_node((int)random_in(0, MOST_MACHINES))))
        continue;
    return any;
}

/* Faults find more when they strike the same service again, and when they strike its primary. */
static node *choose_target(const node *last)
{
    node *any = any_node();
    for (const bool again = last && chance(65); again && any->shard != last->shard;)
        any = any_node();
    node *primary = groups_primary(any->shard);
    return primary && chance(50) ? primary : any;
}

static const fault *choose_fault(const int *weights)
{
    int total = 0;
    for (size_t i = 0; i < GB_COUNT(faults); i++)
        total += weights[i];
    size_t index = 0;
    for (int64_t drawn = random_in(0, total - 1); drawn >= weights[index]; index++)
        drawn -= weights[index];
    return &faults[index];
}

static bool all_are_mended(void *unused)
{
    (void)unused;
    return under_way == 0;
}

/* Each storm has only some kinds of fault, so that those meet each other often. */
void faults_storm(sim_time duration)
{
    int weights[GB_COUNT(faults)];
    for (size_t i = 0; i < GB_COUNT(faults); i++)
        weights[i] = chance(55) ? faults[i].weight : 0;
    weights[random_in(0, LOSSES - 1)] += 1;
    storming = true;
    const sim_time gap = random_in(200 * MS, 1200 * MS);
    const node *last = NULL;
    for (const sim_time until = sim_now + duration; sim_now < until;) {
        node *target = choose_target(last);
        if (under_way < MOST_AT_ONCE)
            begin(choose_fault(weights), target);
        const sim_time pause = chance(25) ? random_scale(100, 100 * MS) : random_in(0, 2 * gap);
        /* Roles are at their most fragile just when they change. */
        node *changed = groups_await_change(pause);
        if (changed && chance(40))
            begin(&faults[random_in(0, LOSSES - 1)], changed);
        last = changed ? changed : target;
    }
}

static void strike_in_a_moment(void *unused)
{
    (void)unused;
    sleep_for(random_in(0, 400 * MS));
    begin(&faults[chance(50) ? 0 : random_in(0, LOSSES - 1)], choose_target(NULL));
    under_way--;
}

void faults_strike_soon(void)
{
    for (int64_t times = random_in(0, 2); times > 0; times--, under_way++)
        thread_start(strike_in_a_moment, NULL);
}

void faults_await_mending(void)
{
    wait_until(all_are_mended, NULL, FOREVER);
}

void faults_lose(node *target, sim_time duration)
{
    const mishap it = {target, duration};
    if (chance(40))
        (chance(50) ? isolate_with_clients : isolate_and_jump_clocks)(it);
    else
        inflict(&faults[random_in(0, LOSSES - 1)], it);
}
