/* What the subcommands share to reach a cluster. */
#pragma once

#include "backup/cleanup.h"
#include "cli/report.h"
#include "client/client.h"
#include "common/system/options.h"
#include "common/system/process.h"
#include "protocol/reader.h"
#include "supervisor/local.h"

typedef struct {
    const char *merger;
    const char *key;
    double timeout; /* 0 for the defaults */
    bool json;
    gb_option table[5];
    gb_client *client;
    cleanup_process cleanup;
} cli_cluster;

#define CLI_CLUSTER GB_AUTO(cli_disconnect) cli_cluster

/* Sets the defaults, and returns the flags --merger, --key, --timeout and --json. */
gb_option *cli_cluster_flags(cli_cluster *cluster);
/* One of those four, for a command that means something else by it. */
gb_option *cli_cluster_flag(cli_cluster *cluster, const char *name);

/* From here on, a signal interrupts whatever the client waits for. */
gb_status cli_connect(cli_cluster *cluster, gb_error *err);
/* The same, with a cleanup process, which also removes the directory `draft` unless that is NULL.
 */
gb_status cli_connect_for_backup(cli_cluster *cluster, const char *draft, backup_hooks *hooks,
                                 gb_error *err);
void cli_disconnect(cli_cluster *cluster);

/* Connects, and asks the merger. It takes the request. */
gb_status cli_read(cli_cluster *cluster, gb_msg *request, gb_msg **reply, gb_error *err);

/* Whether MODEL names something in the cluster, and not a file. */
bool cli_model_is_in_cluster(const gb_command *command, const char *model);

/* Describes an object, with its row names or weights. */
gb_status cli_lookup_contents(cli_cluster *cluster, const char *name, gb_msg **reply,
                              gb_error *err);

/* For commands with nothing to say: cli_exit_code, and with --json it prints the reply. */
int cli_conclude(const cli_cluster *cluster, gb_status status, gb_msg *reply, const gb_error *err);

/* Exits unless the argument is a whole number from 0. */
uint64_t cli_whole_number(const gb_command *command, const char *what, const char *text);

/* Exits unless the plan's `http` is allowed, and leaves a port for each service. `remedy` names the
 * command's flags that allow an address beyond loopback. */
void cli_check_http(const gb_command *command, const local_plan *plan, const char *remedy);

/* All of a command whose work is one change at the merger. Takes the request. */
int cli_run_change(cli_cluster *cluster, gb_msg *request);
