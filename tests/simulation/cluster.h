/* The services of one run, each on a machine of its own, and what an operator does with them. */
#pragma once

#include "tests/simulation/system/kernel.h"

enum { MOST_COPIES = 3, MOST_SHARDS = 4, MERGER = -1 };

typedef struct {
    int shards, replicas, mergers;
    const char *sync;
    int journal_budget; /* 0 for the default */
    bool fixed_ports;
    bool single; /* so far it has one copy of everything */
} cluster_options;

typedef struct {
    machine *host;
    int shard; /* or MERGER */
    int copy;
    bool wanted; /* it is started again after a fault */
    bool busy;   /* a fault has hold of its process */
} node;

void cluster_start(cluster_options wanted);
const cluster_options *cluster_settings(void);
/* The mergers', as a list. */
const char *cluster_endpoints(void);

/* All that were ever started. NULL after the last. */
node *cluster_node(int index);
/* NULL unless a service runs on that machine. */
node *cluster_node_on(const machine *host);

/* Starts the copies of the shards below that number that are not running. */
void cluster_add_shards(int shards);
/* Stops those from that number on, and may throw their disks away. */
void cluster_remove_shards(int shards);

/* For a single cluster: mergers that start from now on get --replicas and --etcd. */
void cluster_set_flags_for_copies(void);
/* Starts the other copies, after which it is no longer single. */
void cluster_add_copies(void);

/* Also gives it power. Nothing if it runs or is not wanted. */
void node_start(node *target);
void node_kill(node *target);
/* With SIGTERM. It waits for the end. */
void node_stop(node *target);
void node_cut_power(node *target);
/* Not while it runs. */
void node_replace_disk(node *target);
