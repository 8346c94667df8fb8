#include "supervisor/supervisor.h"

#include "common/base/clock.h"
#include "common/net/endpoint.h"
#include "common/system/file.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "supervisor/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zmq.h>

enum {
    POLL_MS = 5,
    WATCH_MS = 50,
    /* The wait before a restart doubles each time, until the service has once run steadily. */
    FIRST_DELAY_MS = 100,
    MOST_DELAY_MS = 5000,
    STEADY_MS = 10000,
};

typedef struct {
    int64_t started_ms, delay_ms, due_ms;
} back_off;

typedef struct {
    local_plan plan;
    supervised *cluster;
    local_cluster local;
    uint64_t shards; /* that are to run */
    back_off back_offs[LOCAL_MOST_SERVICES];
} supervisor;

/* `check` may be NULL. */
static gb_status stop_processes(const known_process *processes, size_t count, double deadline,
                                gb_wait_check *check, gb_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (!process_is_running(processes[i]))
            continue;
        /* In this order: SIGCONT can hang a leak checker, which stops a process as it exits. */
        kill(processes[i].pid, SIGCONT);
        kill(processes[i].pid, SIGTERM);
    }
    for (size_t i = 0; i < count; i++) {
        while (process_is_running(processes[i])) {
            if (gb_now_seconds() > deadline)
                return gb_fail(err, GB_TIMEOUT, "process %d has not stopped yet", processes[i].pid);
            if (check)
                GB_TRY(check(NULL, err));
            poll(NULL, 0, POLL_MS);
        }
    }
    return GB_OK;
}

static void remove_files(const run_paths *paths, const pid_file *file)
{
    if (*file->temporary)
        gb_remove_tree(file->temporary);
    unlink(paths->wish);
    unlink(paths->pids);
}

/* The merger goes last, or the others would wait for it to hear their goodbyes. */
static gb_status stop_services(const pid_file *file, double deadline, gb_wait_check *check,
                               gb_error *err)
{
    if (file->count == 0)
        return GB_OK;
    GB_TRY(stop_processes(file->services + 1, file->count - 1, deadline, check, err));
    return stop_processes(file->services, 1, deadline, check, err);
}

/* Those after the byte `from`. False if there are none. */
static bool report_logged_errors(const char *path, off_t from, supervisor_log_line *on_error)
{
    FILE *log = fopen(path, "re");
    if (!log)
        return false;
    bool any = false;
    fseeko(log, from, SEEK_SET);
    for (char line[2048]; fgets(line, sizeof line, log);) {
        const bool wrong_usage = strncmp(line, "gradbus-", strlen("gradbus-")) == 0;
        if (wrong_usage || strstr(line, ": error: ") || strstr(line, "\"level\": \"error\"")) {
            on_error(line);
            any = true;
        }
    }
    fclose(log);
    return any;
}

gb_status supervisor_stop(const char *endpoint, double timeout, supervisor_log_line *on_error,
                          size_t *stopped, gb_error *err)
{
    run_paths paths;
    GB_TRY(run_paths_of(endpoint, &paths, err));
    struct stat log;
    const off_t logged = stat(paths.log, &log) == 0 ? log.st_size : 0;
    pid_file file;
    if (!pid_file_read(paths.pids, &file))
        return gb_fail(err, GB_NOT_FOUND, "'gradbus up' has started no cluster at %s", endpoint);
    *stopped = pid_file_running_services(&file);
    const double deadline = gb_now_seconds() + timeout;
    const known_process ended = file.supervisor;
    GB_TRY(stop_processes(&ended, 1, deadline, gb_check_interrupt, err));
    /* The file is still there if the supervisor was killed before it could do the rest. */
    if (pid_file_read(paths.pids, &file) && file.supervisor.pid == ended.pid) {
        GB_TRY(stop_services(&file, deadline, gb_check_interrupt, err));
        remove_files(&paths, &file);
    }
    if (report_logged_errors(paths.log, logged, on_error))
        return gb_fail(err, GB_FAILED, "the cluster has stopped, but with errors; its log is %s",
                       paths.log);
    unlink(paths.log);
    return GB_OK;
}

static gb_status write_pids(supervisor *self, gb_error *err)
{
    pid_file *file = &self->cluster->processes;
    file->supervisor = process_of(getpid());
    file->count = self->local.count;
    for (size_t i = 0; i < file->count; i++)
        file->services[i] = process_of(self->local.pids[i]);
    return pid_file_write(self->cluster->paths.pids, file, err);
}

static void restart_later(back_off *service, const gb_error *why)
{
    const int64_t now_ms = gb_now_ms();
    service->delay_ms = service->delay_ms && now_ms - service->started_ms < STEADY_MS
                            ? GB_MIN(2 * service->delay_ms, MOST_DELAY_MS)
                            : FIRST_DELAY_MS;
    service->due_ms = now_ms + service->delay_ms;
    gb_log(GB_LOG_WARNING, "%s; it starts again in %g s", why->text,
           (double)service->delay_ms / 1000);
}

static void watch_service(supervisor *self, size_t index)
{
    back_off *service = &self->back_offs[index];
    gb_error err;
    const bool wanted = local_shard_at(&self->plan, index) < (int)self->shards;
    if (local_reap(&self->local, index, &err) && wanted)
        restart_later(service, &err);
    if (!wanted || self->local.pids[index] || gb_now_ms() < service->due_ms)
        return;
    service->started_ms = gb_now_ms();
    if (local_respawn(&self->local, &self->plan, index, &err) != GB_OK)
        restart_later(service, &err);
    else if (write_pids(self, &err) != GB_OK)
        gb_log(GB_LOG_ERROR, "%s", err.text);
}

/* The note comes first, since the next start must have every shard that may hold data. */
static void follow_wish(supervisor *self)
{
    const uint64_t shards = state_dir_read_note(self->cluster->paths.wish);
    gb_error err;
    if (!shards || shards == self->shards)
        return;
    if (state_dir_note(&self->plan, shards, &err) != GB_OK) {
        gb_log(GB_LOG_ERROR, "%s", err.text);
        unlink(self->cluster->paths.wish);
        return;
    }
    gb_log(GB_LOG_INFO, "the number of shards to run is now %" PRIu64, shards);
    self->shards = shards;
    self->local.count = GB_MAX(self->local.count, local_service_count(&self->plan, shards));
    for (size_t i = 0; i < self->local.count; i++)
        if (self->local.pids[i] && local_shard_at(&self->plan, i) >= (int)shards)
            kill(self->local.pids[i], SIGTERM);
}

bool supervisor_run_shards(const char *endpoint, uint64_t shards, bool at_least)
{
    run_paths paths;
    pid_file file;
    gb_error ignored; /* the shards are then for the user to start and stop */
    if (run_paths_of(endpoint, &paths, &ignored) != GB_OK || !pid_file_read(paths.pids, &file) ||
        !process_is_running(file.supervisor))
        return false;
    const uint64_t running = at_least ? state_dir_read_note(paths.wish) : 0;
    return state_dir_write_note(paths.wish, GB_MAX(shards, running), &ignored) == GB_OK;
}

static gb_status start_services(supervisor *self, gb_error *err)
{
    const gb_status spawned = local_spawn(&self->local, &self->plan, err);
    /* Before the wait, which may be long, so that they can be found and stopped meanwhile. */
    gb_error unreported;
    GB_TRY(write_pids(self, spawned == GB_OK ? err : &unreported));
    GB_TRY(spawned);
    GB_TRY(local_await(&self->local, &self->plan, err));
    GB_TRY(state_dir_note(&self->plan, self->shards, err));
    return state_dir_write_note(self->cluster->paths.wish, self->shards, err);
}

/* systemd's cleaning of /tmp spares a directory that is locked. The lock ends with the process. */
static void keep_from_cleaners(const char *directory)
{
    flock(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), LOCK_SH | LOCK_NB);
}

static void detach(int log)
{
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    setsid();
    prctl(PR_SET_NAME, "supervisor");
    gb_catch_stop_signals();
    signal(SIGCHLD, SIG_DFL); /* if it were ignored, waitpid would tell of no death */
    gb_log_setup("supervisor", false);
    const char *format = getenv("GRADBUS_LOG_FORMAT");
    if (format && strcmp(format, "json") == 0)
        gb_log_as_json();
}

/* The life of the forked process. It sends how the start went to `report`, as a gb_error. */
_Noreturn static void supervise(supervisor *self, int log, int report)
{
    const pid_file *file = &self->cluster->processes;
    detach(log);
    keep_from_cleaners(self->cluster->paths.directory);
    if (*file->temporary)
        keep_from_cleaners(file->temporary);
    gb_error start = {0}, unused;
    start.code = start_services(self, &start);
    send(report, &start, sizeof start, MSG_NOSIGNAL);
    close(report);
    while (start.code == GB_OK && poll(NULL, 0, WATCH_MS) <= 0 && !gb_stop_signal()) {
        follow_wish(self);
        for (size_t i = 0; i < self->local.count; i++)
            watch_service(self, i);
    }
    if (start.code == GB_OK)
        stop_services(file, INFINITY, NULL, &unused);
    local_stop(&self->local);
    remove_files(&self->cluster->paths, file);
    _exit(start.code == GB_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

static gb_status await_report(int report, gb_error *err)
{
    do
        GB_TRY(gb_check_interrupt(NULL, err));
    while (poll(&(struct pollfd){report, POLLIN}, 1, WATCH_MS) <= 0);
    if (recv(report, err, sizeof *err, 0) != sizeof *err)
        return gb_fail(err, GB_FAILED, "the supervisor ended while the services were starting");
    return err->code;
}

static gb_status fork_supervisor(supervisor *self, int log, gb_error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return gb_fail_errno(err, "can't start the supervisor");
    const pid_t child = fork();
    if (child == 0) {
        close(ends[0]);
        supervise(self, log, ends[1]);
    }
    gb_status status = child < 0 ? gb_fail_errno(err, "can't start the supervisor") : GB_OK;
    close(ends[1]);
    if (status == GB_OK)
        status = await_report(ends[0], err);
    close(ends[0]);
    pid_file *file = &self->cluster->processes;
    if (status != GB_OK && child > 0) {
        kill(child, SIGTERM);
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    pid_file written;
    if (pid_file_read(self->cluster->paths.pids, &written))
        *file = written;
    if (status != GB_OK) { /* in case the supervisor was killed */
        gb_error unused;
        stop_services(file, INFINITY, NULL, &unused);
        remove_files(&self->cluster->paths, file);
    }
    return status;
}

/* Otherwise the new shards would go and register with whichever merger has the address. */
static gb_status check_address_is_free(const char *endpoint, gb_error *err)
{
    void *context = gb_allocated(zmq_ctx_new());
    void *socket = gb_allocated(gb_socket_new(context, ZMQ_ROUTER, endpoint));
    gb_endpoint reachable;
    const gb_status status = gb_socket_listen(socket, endpoint, &reachable, err);
    zmq_close(socket);
    zmq_ctx_term(context);
    return status;
}

static gb_status make_data_dir(const char *wanted, supervised *cluster, gb_error *err)
{
    const char *parent = gb_temporary_directory();
    GB_AUTO(gb_free) char *fresh = gb_format("%s/gradbus-data-XXXXXX", parent);
    if (wanted)
        GB_TRY(state_dir_make(wanted, err));
    else if (!mkdtemp(fresh))
        return gb_fail_errno(err, "can't make a directory in %s", parent);
    if (!realpath(wanted ? wanted : fresh, cluster->data_dir))
        return gb_fail_errno(err, "can't find %s", wanted ? wanted : fresh);
    if (!wanted)
        memcpy(cluster->processes.temporary, cluster->data_dir, sizeof cluster->data_dir);
    return GB_OK;
}

static gb_status refuse_second(const local_plan *plan, gb_error *err)
{
    return gb_fail(err, GB_ALREADY_EXISTS,
                   "a cluster at %s is running already; 'gradbus down' stops it", plan->listen);
}

static gb_status start_with_log(const local_plan *plan, supervised *cluster, int log,
                                supervisor_log_line *on_error, gb_error *err)
{
    /* Of two starts at once, one gets the lock. Its processes hold it for as long as they log. */
    if (flock(log, LOCK_EX | LOCK_NB) != 0)
        return refuse_second(plan, err);
    pid_file crashed;
    if (pid_file_read(cluster->paths.pids, &crashed))
        remove_files(&cluster->paths, &crashed);
    if (ftruncate(log, 0) != 0 || fchmod(log, 0600) != 0)
        return gb_fail_errno(err, "can't write %s", cluster->paths.log);
    GB_TRY(make_data_dir(plan->data_dir, cluster, err));
    supervisor self = {*plan, cluster, .shards = plan->shards};
    self.plan.data_dir = cluster->data_dir;
    self.plan.detached = true;
    self.plan.temporary = !plan->data_dir;
    const gb_status status = fork_supervisor(&self, log, err);
    report_logged_errors(cluster->paths.log, 0, on_error);
    return status;
}

gb_status supervisor_start(const local_plan *plan, supervisor_log_line *on_error,
                           supervised *cluster, gb_error *err)
{
    *cluster = (supervised){0};
    if (plan->keys)
        GB_TRY(gb_cluster_identity_read(plan->keys, &(gb_identity){0}, err));
    GB_TRY(run_paths_of(plan->listen, &cluster->paths, err));
    pid_file earlier;
    pid_file_read(cluster->paths.pids, &earlier);
    if (process_is_running(earlier.supervisor) || pid_file_running_services(&earlier))
        return refuse_second(plan, err);
    GB_TRY(check_address_is_free(plan->listen, err));
    const int log = open(cluster->paths.log, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log < 0)
        return gb_fail_errno(err, "can't write %s", cluster->paths.log);
    const gb_status status = start_with_log(plan, cluster, log, on_error, err);
    close(log);
    return status;
}
