#include "supervisor/local.h"

#include "common/base/clock.h"
#include "common/monitor/address.h"
#include "common/net/endpoint.h"
#include "common/system/cpu.h"
#include "common/system/process.h"
#include "protocol/reader.h"
#include "supervisor/shards.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { POLL_MS = 5, MOST_ARGUMENTS = 12, STOP_PATIENCE_MS = 5000 };

/* Long enough for shards to load their snapshots. A service that fails ends the wait at once. */
static const double start_timeout = 600;
/* A copy may take long to catch up, or be unable to, and the cluster serves without it. */
static const double copies_timeout = 20;

typedef struct {
    char *words[MOST_ARGUMENTS];
    size_t count;
} command_line;

static void add_word(command_line *line, char *word)
{
    line->words[line->count++] = word;
}

static void free_command_line(command_line *line)
{
    while (line->count)
        free(line->words[--line->count]);
}

static gb_status find_program(const char *name, command_line *line, gb_error *err)
{
    /* Only the link is read, since an upgrade may have replaced this program's file. */
    char self[PATH_MAX] = "";
    const bool known = readlink("/proc/self/exe", self, sizeof self - 1) > 0;
    add_word(line, gb_format("%s/%s", known ? dirname(self) : ".", name));
    return access(line->words[0], X_OK) == 0 ? GB_OK
                                             : gb_fail_errno(err, "can't run %s", line->words[0]);
}

/* Services inherit the environment, but not what would give them all one address or directory. */
static void clear_inherited_flags(const local_plan *plan)
{
    unsetenv("GRADBUS_DATA_DIR");
    unsetenv("GRADBUS_HTTP");
    unsetenv("GRADBUS_ADVERTISE");
    unsetenv("GRADBUS_ADVERTISE_LOOPBACK");
    unsetenv("GRADBUS_ADVERTISE_PUBLISH");
    unsetenv("GRADBUS_ETCD");    /* its merger would become a copy of another cluster's */
    unsetenv("GRADBUS_TIMEOUT"); /* meant for commands; a worker would fail its job that soon */
    if (!plan->data_dir)
        unsetenv("GRADBUS_SYNC");
    if (plan->temporary)
        setenv("GRADBUS_SYNC", "never", false);
    if (!plan->detached)
        unsetenv("GRADBUS_PUBLISH");
}

_Noreturn static void become(const command_line *line, const local_plan *plan, pid_t parent)
{
    clear_inherited_flags(plan);
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    if (plan->detached)
        setsid();
    else if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    execv(line->words[0], line->words);
    _exit(EXIT_FAILURE);
}

/* Until it execs, a plain child would take a SIGTERM with this process's handler, and lose it. */
static pid_t fork_stoppable(void)
{
    sigset_t term, before;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &term, &before);
    const pid_t child = fork();
    if (child == 0)
        signal(SIGTERM, SIG_DFL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return child;
}

static gb_status spawn(pid_t *pid, const local_plan *plan, command_line *line, gb_error *err)
{
    if (!plan->detached)
        add_word(line, gb_strdup("--quiet"));
    const pid_t parent = getpid();
    const pid_t child = fork_stoppable();
    if (child < 0)
        return gb_fail_errno(err, "can't start %s", line->words[0]);
    if (plan->own_group)
        setpgid(child, child); /* in both, whichever runs first */
    if (child == 0)
        become(line, plan, parent);
    *pid = child;
    return GB_OK;
}

static void add_http(command_line *line, const local_plan *plan, size_t index)
{
    gb_address first;
    gb_error checked;
    if (plan->http && gb_address_parse(plan->http, &first, &checked) == GB_OK)
        add_word(line, gb_format("--http=%s:%zu", first.host, first.port + index));
}

static uint64_t replicas_of(const local_plan *plan)
{
    return GB_MAX(plan->replicas, 1);
}

size_t local_service_count(const local_plan *plan, uint64_t shards)
{
    return 1 + GB_MAX(shards, plan->shards) * replicas_of(plan) + plan->workers;
}

static int find_copy(const local_plan *plan, size_t index, uint64_t *copy)
{
    const size_t first_added = local_service_count(plan, 0);
    if (index >= first_added) {
        *copy = (index - first_added) % replicas_of(plan);
        return (int)(plan->shards + (index - first_added) / replicas_of(plan));
    }
    if (index == 0 || index >= first_added - plan->workers)
        return -1;
    *copy = (index - 1) / plan->shards;
    return (int)((index - 1) % plan->shards);
}

int local_shard_at(const local_plan *plan, size_t index)
{
    return find_copy(plan, index, &(uint64_t){0});
}

gb_status local_respawn(local_cluster *local, const local_plan *plan, size_t index, gb_error *err)
{
    GB_AUTO(free_command_line) command_line line = {0};
    uint64_t copy = 0;
    const int shard = find_copy(plan, index, &copy);
    if (index && shard < 0) {
        GB_TRY(find_program("gradbus-worker", &line, err));
        add_word(&line, gb_format("--merger=%s", plan->listen));
        const uint64_t share = (gb_cpu_count() + plan->workers - 1) / plan->workers;
        add_word(&line, gb_format("--threads=%" PRIu64, plan->threads ? plan->threads : share));
        if (plan->work_dir)
            add_word(&line, gb_format("--work-dir=%s", plan->work_dir));
        add_http(&line, plan, index);
        return spawn(&local->pids[index], plan, &line, err);
    }
    GB_AUTO(gb_free)
    char *name = !index ? gb_strdup("merger")
                 : copy ? gb_format("shard-%d-copy-%" PRIu64, shard, copy + 1)
                        : gb_format("shard-%d", shard);
    GB_TRY(find_program(index ? "gradbus-shard" : "gradbus-merger", &line, err));
    if (index) {
        add_word(&line, gb_format("--merger=%s", plan->listen));
        add_word(&line, gb_format("--id=%d", shard));
    } else {
        add_word(&line, gb_format("--shards=%" PRIu64, plan->shards));
        add_word(&line, gb_format("--replicas=%" PRIu64, replicas_of(plan)));
    }
    add_word(&line, gb_format("--listen=%s",
                              index ? gb_endpoint_beside(plan->listen, name).text : plan->listen));
    if (plan->max_memory)
        add_word(&line, gb_format("--max-memory=%" PRIu64, plan->max_memory));
    if (plan->data_dir)
        add_word(&line, gb_format("--data-dir=%s/%s", plan->data_dir, name));
    add_http(&line, plan, index);
    return spawn(&local->pids[index], plan, &line, err);
}

/* For the services and for this process, whose key may have been for some other cluster. */
static void hand_out_keys(const char *directory)
{
    GB_AUTO(gb_free)
    char *key = directory ? gb_key_path(directory, GB_CLUSTER_KEY_NAME, GB_KEY_SUFFIX) : NULL;
    setenv("GRADBUS_KEYS", directory ? directory : "", true);
    setenv(GB_KEY_VARIABLE, key ? key : "", true);
}

static char *name_of(const local_cluster *local, size_t index)
{
    const int shard = local_shard_at(&local->plan, index);
    return shard >= 0 ? gb_format("shard %d", shard) : gb_strdup(index ? "a worker" : "the merger");
}

bool local_reap(local_cluster *local, size_t index, gb_error *why)
{
    const pid_t pid = local->pids[index];
    int how;
    if (!pid || waitpid(pid, &how, WNOHANG) <= 0)
        return false;
    local->pids[index] = 0;
    local->last_end = how;
    GB_AUTO(gb_free) char *name = name_of(local, index);
    if (WIFSIGNALED(how))
        gb_error_set(why, GB_FAILED, "%s (process %d) was ended by signal %d", name, pid,
                     WTERMSIG(how));
    else
        gb_error_set(why, GB_FAILED, "%s (process %d) exited with code %d", name, pid,
                     WEXITSTATUS(how));
    return true;
}

/* An interruption comes first, since its signal may have ended the services too. */
static gb_status check_services(void *cluster, gb_error *err)
{
    local_cluster *local = cluster;
    bool ended = false;
    for (size_t i = 0; i < local->count && !ended; i++)
        ended = local_reap(local, i, err);
    GB_TRY(gb_check_interrupt(NULL, err));
    return ended ? err->code : GB_OK;
}

/* A shard that has lost data has started too, and `status` will say what is wrong with it. */
static size_t count_started(const shard_reports *shards, bool with_copies)
{
    size_t started = 0;
    for (size_t i = 0; i < shards->count; i++) {
        const shard_report *shard = &shards->items[i];
        started += (shard->up && (!with_copies || shard->in_sync >= shard->replicas)) ||
                   strcmp(shard->state, "lost") == 0;
    }
    return started;
}

gb_status local_await(local_cluster *local, const local_plan *plan, gb_error *err)
{
    GB_AUTO(gb_client_destroy) gb_client *client = NULL;
    GB_TRY(gb_client_new(plan->listen, start_timeout, &client, err));
    gb_client_on_wait(client, check_services, local);
    for (const double start = gb_now_seconds(); gb_now_seconds() - start < start_timeout;) {
        SHARD_REPORTS shards = {0};
        GB_TRY(shard_reports_ask(client, "status", &shards, err));
        if (shards.count > plan->shards)
            return gb_fail(err, GB_INVALID_ARGUMENT, "this cluster has %zu shards, not %" PRIu64,
                           shards.count, plan->shards);
        if (count_started(&shards, gb_now_seconds() - start < copies_timeout) == shards.count &&
            gb_length(gb_field(gb_root(shards.reply), "workers")) >= plan->workers)
            return check_services(local, err);
        GB_TRY(gb_pause(POLL_MS, err));
    }
    return gb_fail(err, GB_TIMEOUT, "the services did not start in %g s", start_timeout);
}

gb_status local_spawn(local_cluster *local, const local_plan *plan, gb_error *err)
{
    hand_out_keys(plan->keys);
    local->plan = *plan;
    local->first_worker = local_service_count(plan, 0) - plan->workers;
    for (; local->count < local_service_count(plan, 0); local->count++)
        GB_TRY(local_respawn(local, plan, local->count, err));
    return GB_OK;
}

static void stop_range(local_cluster *local, size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        if (local->pids[i])
            kill(local->pids[i], SIGTERM);
    const int64_t deadline_ms = gb_now_ms() + STOP_PATIENCE_MS;
    for (size_t i = first; i < end; i++) {
        while (local->pids[i] && waitpid(local->pids[i], NULL, WNOHANG) == 0) {
            if (gb_now_ms() > deadline_ms)
                kill(local->pids[i], SIGKILL);
            usleep(1000);
        }
    }
}

void local_stop(local_cluster *local)
{
    /* Workers go first, or they would wait for the others to hear their goodbyes. */
    stop_range(local, local->first_worker, local->count);
    stop_range(local, 1, GB_MIN(local->count, local->first_worker));
    stop_range(local, 0, GB_MIN(local->count, 1));
    local->count = 0;
}
