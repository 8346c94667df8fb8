#include "cli/commands.h"
#include "cli/roster.h"
#include "common/clock.h"

#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

enum { POLL_MS = 5 };

/* A service saves its state as it stops, which takes a while if there is much. */
static const double default_timeout = 600;

static gb_status stop(const pid_t *pids, size_t count, double deadline, gb_error *err)
{
    for (size_t i = 0; i < count; i++) {
        /* In this order: SIGCONT can hang a leak checker, which stops a process as it exits. */
        kill(pids[i], SIGCONT);
        kill(pids[i], SIGTERM);
    }
    for (size_t i = 0; i < count; i++) {
        while (roster_is_running(pids[i])) {
            if (gb_now_seconds() > deadline)
                return gb_fail(err, GB_TIMEOUT, "process %d has not stopped yet", pids[i]);
            GB_TRY(cli_pause(POLL_MS, err));
        }
    }
    return GB_OK;
}

static gb_status bring_down(const cli_cluster *cluster, gb_node result, gb_error *err)
{
    GB_AUTO(gb_free) char *roster = NULL;
    GB_AUTO(gb_free) char *log_path = NULL;
    GB_TRY(roster_path(cluster->merger, "pids", &roster, err));
    GB_TRY(roster_path(cluster->merger, "log", &log_path, err));
    if (access(roster, F_OK) != 0)
        return gb_fail(err, GB_NOT_FOUND, "'gradbus up' has started no cluster at %s",
                       cluster->merger);
    local_cluster running;
    roster_read(roster, &running);
    struct stat log;
    const off_t logged = stat(log_path, &log) == 0 ? log.st_size : 0;
    const double deadline = gb_now_seconds() + cluster->timeout;
    if (running.count) {
        GB_TRY(stop(running.pids + 1, running.count - 1, deadline, err));
        GB_TRY(stop(running.pids, 1, deadline, err));
    }
    gb_put_u64(result, "stopped", running.count);
    unlink(roster);
    if (roster_show_errors(log_path, logged))
        return gb_fail(err, GB_FAILED, "the cluster has stopped, but with errors; its log is %s",
                       log_path);
    unlink(log_path);
    return GB_OK;
}

int cli_down(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const gb_command command = {
        "gradbus down", "[OPTION]...",
        "Stops the cluster that 'gradbus up' started, once its services have saved their state.",
        .options = {cli_cluster_flags(&cluster)}};
    cli_cluster_flag(&cluster, "merger")->help = "what 'gradbus up' was given as --listen";
    cli_cluster_flag(&cluster, "timeout")->help = "how long to wait for them";
    cli_cluster_flag(&cluster, "key")->help = "changes nothing: it stops them with a signal";
    cluster.timeout = default_timeout;
    gb_options_parse(&command, argc, argv);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_error err;
    return cli_conclude(&cluster, bring_down(&cluster, gb_root(result), &err), result, &err);
}
