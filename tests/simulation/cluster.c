#include "tests/simulation/cluster.h"

#include "tests/simulation/mains.h"
#include "tests/simulation/system/disk.h"
#include "tests/simulation/system/files.h"
#include "tests/simulation/system/network.h"

#include <signal.h>
#include <stdio.h>

#define LONGEST_STOP (60 * SECONDS)

enum { PORT = 7700, MOST_ARGUMENTS = 24 };

static cluster_options options;
static node nodes[MOST_COPIES * (1 + MOST_SHARDS)];
static int node_count;
static char *endpoints;
static bool flags_for_copies;
static machine *tester;

const cluster_options *cluster_settings(void)
{
    return &options;
}

const char *cluster_endpoints(void)
{
    return endpoints;
}

node *cluster_node(int index)
{
    return index < node_count ? &nodes[index] : NULL;
}

node *cluster_node_on(const machine *host)
{
    for (int i = 0; i < node_count; i++)
        if (nodes[i].host == host)
            return &nodes[i];
    return NULL;
}

static char *endpoint_of(const node *service)
{
    const bool fixed = service->shard == MERGER || options.fixed_ports;
    return gb_format("tcp://10.0.0.%d:%d", service->host->number, fixed ? PORT : 0);
}

static int list_arguments(const node *service, char **argv)
{
    int argc = 0;
    argv[argc++] = service->host->name;
    argv[argc++] = "--insecure";
    argv[argc++] = "--data-dir=" DISK_PATH "/data";
    argv[argc++] = gb_format("--listen=%s", endpoint_of(service));
    argv[argc++] = gb_format("--sync=%s", options.sync);
    if (options.journal_budget)
        argv[argc++] = gb_format("--journal-budget=%d", options.journal_budget);
    if (service->shard != MERGER) {
        argv[argc++] = gb_format("--id=%d", service->shard);
        argv[argc++] = gb_format("--merger=%s", endpoints);
        return argc;
    }
    argv[argc++] = gb_format("--shards=%d", options.shards);
    if (flags_for_copies && options.replicas > 1)
        argv[argc++] = gb_format("--replicas=%d", options.replicas);
    if (flags_for_copies && options.mergers > 1)
        argv[argc++] = "--etcd=http://127.0.0.1:2379";
    return argc;
}

static void end_process(machine *host)
{
    network_close_all(host);
    descriptors_close_all(host);
    host->running = false;
    wake(tester);
    process_end(host);
}

static void run_service(void *argument)
{
    const node *service = argument;
    char *argv[MOST_ARGUMENTS] = {0};
    const int argc = list_arguments(service, argv);
    const int code = service->shard == MERGER ? merger_main(argc, argv) : shard_main(argc, argv);
    if (code != 0 || !here->stop_signal)
        violation("exit", "%s ended with %d: %s", here->name, code, here->last_words);
    end_process(here);
}

void node_start(node *target)
{
    machine *host = target->host;
    if (host->running || !target->wanted)
        return;
    if (!host->boot)
        host->boot = random_bits() | 1;
    trace(host->name, "*** starts");
    network_retry(host);
    process_start(host, run_service, target);
}

void node_kill(node *target)
{
    end_process(target->host);
}

static bool has_ended(void *host)
{
    return !((machine *)host)->running;
}

void node_stop(node *target)
{
    target->host->stop_signal = SIGTERM;
    if (!wait_until(has_ended, target->host, LONGEST_STOP))
        violation("stuck", "%s doesn't stop", target->host->name);
}

void node_cut_power(node *target)
{
    target->host->boot = 0;
    end_process(target->host);
    disk_lose_power(target->host->disk);
}

void node_replace_disk(node *target)
{
    target->host->disk = inode_new(true);
}

static void add_node(int shard, int copy)
{
    GB_AUTO(gb_free)
    char *name = shard == MERGER ? gb_format("merger%c", 'a' + copy)
                                 : gb_format("shard%d%c", shard, 'a' + copy);
    node *fresh = &nodes[node_count++];
    *fresh = (node){machine_new(name), shard, copy};
    fresh->host->sync_time = random_scale(50, 8 * MS);
    fresh->host->clock_drift = (int)random_in(-20, 20);
    node_replace_disk(fresh);
}

static void start_soon(void *argument)
{
    node *target = argument;
    sleep_for(random_scale(100, 100 * MS));
    target->busy = false;
    node_start(target);
}

static void want(node *target)
{
    target->wanted = true;
    if (target->busy || target->host->running)
        return;
    target->busy = true;
    thread_start(start_soon, target);
}

void cluster_add_shards(int shards)
{
    for (int shard = nodes[node_count - 1].shard + 1; shard < shards; shard++)
        for (int copy = 0; copy < options.replicas; copy++)
            add_node(shard, copy);
    for (int i = 0; i < node_count; i++)
        if (nodes[i].shard < shards && !(options.single && nodes[i].copy > 0))
            want(&nodes[i]);
}

/* The disks go all together or not at all, as when a volume is deleted with its pod. */
void cluster_remove_shards(int shards)
{
    bool wipes = chance(60);
    for (node *each = nodes; each < nodes + node_count; each++)
        wipes &= each->shard < shards || !each->busy;
    for (node *each = nodes; each < nodes + node_count; each++) {
        if (each->shard < shards)
            continue;
        each->wanted = false;
        if (each->busy)
            continue;
        trace(each->host->name, "*** is no longer needed%s", wipes ? ", nor is its disk" : "");
        node_kill(each);
        if (wipes)
            node_replace_disk(each);
    }
}

void cluster_set_flags_for_copies(void)
{
    flags_for_copies = true;
}

void cluster_add_copies(void)
{
    options.single = false;
    for (int i = 0; i < node_count; i++)
        if (nodes[i].copy > 0 && nodes[i - 1].wanted)
            want(&nodes[i]);
}

void cluster_start(cluster_options wanted)
{
    options = wanted;
    tester = here;
    flags_for_copies = !options.single;
    trace(here->name, "%d shards, %d replicas, %d mergers, --sync %s, --journal-budget %d",
          options.shards, options.replicas, options.mergers, options.sync, options.journal_budget);
    for (int copy = 0; copy < options.mergers; copy++) {
        add_node(MERGER, copy);
        char *endpoint = endpoint_of(&nodes[copy]);
        endpoints = endpoints ? gb_format("%s,%s", endpoints, endpoint) : endpoint;
    }
    cluster_add_shards(options.shards);
}
