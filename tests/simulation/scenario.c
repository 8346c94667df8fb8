#include "tests/simulation/scenario.h"

#include "tests/simulation/etcd.h"
#include "tests/simulation/faults.h"
#include "tests/simulation/groups.h"
#include "tests/simulation/operator.h"
#include "tests/simulation/system/network.h"
#include "tests/simulation/workload.h"

#include <string.h>

/* What the manual promises. */
#define LONGEST_FAILOVER (5 * SECONDS)
#define LONGEST_PAUSE SECONDS

#define PICK(...) pick((const int[]){__VA_ARGS__}, GB_COUNT(((const int[]){__VA_ARGS__})))

static int pick(const int *choices, size_t choice_count)
{
    return choices[random_in(0, (int64_t)choice_count - 1)];
}

/* Small clusters find as much, and cost less. */
static cluster_options choose_cluster(void)
{
    static const char *const syncs[] = {"auto", "always", "never"};
    cluster_options options = {.shards = PICK(1, 1, 1, 1, 1, 2, 2, 2, 3)};
    options.replicas = PICK(1, 2, 2, 2, 2, 3);
    options.mergers = PICK(1, 1, 1, 1, 1, 1, 2, 2, 3);
    options.sync = syncs[PICK(0, 0, 0, 1, 2)];
    options.journal_budget = chance(50) ? (int)random_scale(4096, 40000) : 0;
    if (options.mergers > 1 && chance(40))
        options.replicas = 1;
    options.fixed_ports = chance(50);
    return options;
}

static void start(cluster_options options)
{
    network_set_delays(random_scale(20, 2 * MS), 0);
    set_timer_slack(chance(20) ? 0 : 40 * MS);
    if (options.mergers > 1)
        etcd_start();
    cluster_start(options);
}

static void start_calmly(cluster_options options, workload_options load)
{
    start(options);
    operator_await_health();
    workload_start(load);
    workload_await_start();
    sleep_for(random_in(0, 500 * MS));
}

static void reshard_at_random(void (*meanwhile)(void))
{
    for (int times = PICK(1, 1, 2); times > 0; times--) {
        sleep_for(random_in(0, 2 * SECONDS));
        int shards;
        while ((shards = PICK(1, 1, 1, 2, 2, 2, 3, 3, MOST_SHARDS)) == operator_shards())
            continue;
        operator_reshard(shards, meanwhile);
    }
}

static void reshard_in_storm(void *unused)
{
    (void)unused;
    reshard_at_random(faults_strike_soon);
}

static void add_copies_in_storm(void *unused)
{
    (void)unused;
    sleep_for(random_in(0, 2 * SECONDS));
    operator_add_copies();
}

static void storm(cluster_options options)
{
    options.single = options.replicas + options.mergers > 2 && chance(15);
    count("scenarios", "many faults at once");
    start(options);
    if (chance(85))
        operator_await_health();
    workload_start((workload_options){.may_waive = true});
    if (chance(80))
        sleep_for(random_in(100 * MS, 700 * MS));
    if (chance(30))
        network_set_delays(random_scale(20, 20 * MS), (int)random_in(0, 8));
    thread *mover = chance(30) ? thread_start(reshard_in_storm, NULL) : NULL;
    thread *upgrader = options.single ? thread_start(add_copies_in_storm, NULL) : NULL;
    faults_storm(random_in(SECONDS, 6 * SECONDS));
    network_set_delays(100, 0);
    if (mover)
        wait_until(thread_has_ended, mover, FOREVER);
    if (upgrader)
        wait_until(thread_has_ended, upgrader, FOREVER);
    faults_await_mending();
}

static void failover(cluster_options options)
{
    count("scenarios", "one copy lost");
    options.replicas = GB_MAX(options.replicas, 2);
    start_calmly(options, (workload_options){.patient = true, .may_waive = true});
    const int shard = (int)random_in(options.mergers > 1 ? MERGER : 0, options.shards - 1);
    node *target = groups_primary(shard);
    if (chance(25))
        target = cluster_node(options.mergers + GB_MAX(shard, 0) * options.replicas);
    workload_limit_calls(LONGEST_FAILOVER, "slow failover");
    faults_lose(target, LONGEST_FAILOVER + 500 * MS);
}

static void authority_away(cluster_options options)
{
    count("scenarios", "the authority away");
    options.replicas = GB_MAX(options.replicas, 2);
    start_calmly(options, (workload_options){.patient = true, .direct_only = options.mergers == 1});
    const machine *authority = options.mergers > 1 ? etcd_machine() : cluster_node(0)->host;
    workload_limit_calls(LONGEST_PAUSE, "needs its authority");
    faults_isolate(1U << authority->number, random_in(3 * SECONDS, 5 * SECONDS));
}

static void calm_reshard(cluster_options options)
{
    count("scenarios", "resharding without faults");
    start_calmly(options, (workload_options){.patient = true, .may_waive = true});
    workload_limit_calls(LONGEST_PAUSE, "slow move");
    reshard_at_random(NULL);
    sleep_for(500 * MS);
}

static void replace_primary(int shard)
{
    node *old = groups_primary(shard);
    /* A removal that was proposed during the faults may have been recorded only now. With --sync
     * never, a copy whose machine was restarted must not lead until that has been recorded. */
    const bool unsynced = strcmp(cluster_settings()->sync, "never") == 0;
    for (const sim_time until = sim_now + 2 * LONGEST_FAILOVER; !groups_can_spare(old, unsynced);) {
        if (sim_now > until)
            violation("stuck", "%s is left without a copy in sync", old->host->name);
        sleep_for(20 * MS);
    }
    trace(old->host->name, "*** hands over for good");
    old->wanted = false;
    node_stop(old);
    for (const sim_time until = sim_now + LONGEST_FAILOVER; groups_primary(shard) == old;) {
        if (sim_now > until)
            violation("slow failover", "no copy takes over from %s", old->host->name);
        sleep_for(20 * MS);
    }
}

/* Makes each copy the primary in turn, and reads everything from it. */
static void audit_every_copy(const cluster_options *options)
{
    workload_audit();
    for (int left = options->replicas; left > 1; left--) {
        for (int shard = 0; shard < operator_shards(); shard++)
            replace_primary(shard);
        workload_audit();
    }
    for (int left = options->mergers; left > 1; left--) {
        replace_primary(MERGER);
        workload_audit();
    }
}

void scenario_run(void *unused)
{
    (void)unused;
    const cluster_options options = choose_cluster();
    const int64_t drawn = random_in(0, 99);
    ;
    (drawn < 72   ? storm
     : drawn < 87 ? failover
     : drawn < 91 ? authority_away
                  : calm_reshard)(options);
    operator_await_health();
    workload_stop();
    operator_await_health();
    audit_every_copy(cluster_settings());
}
