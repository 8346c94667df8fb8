#include "supervisor/cleanup.h"

#include "client/client.h"
#include "common/system/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const double cluster_timeout = 5;

static gb_status drop_if_there(gb_client *client, gb_msg *request, gb_error *err)
{
    const gb_status status = gb_client_change(client, request, NULL, err);
    return status == GB_NOT_FOUND ? GB_OK : status;
}

gb_status cleanup_job_and_objects(gb_client *client, const cleanup_list *list, gb_error *err)
{
    if (list->job)
        GB_TRY(gb_client_change(client, gb_request_for_job("cancel_job", list->job), NULL, err));
    if (list->files) {
        gb_msg *request = gb_request_new("close_files");
        gb_put_u64(gb_root(request), "files", list->files);
        GB_TRY(gb_client_change(client, request, NULL, err));
    }
    for (size_t i = 0; i < CLEANUP_MOST_OBJECTS; i++)
        if (list->objects[i])
            GB_TRY(drop_if_there(client, gb_request_about("drop", list->objects[i]), err));
    return *list->draft ? drop_if_there(client, gb_request_named("drop", list->draft), err) : GB_OK;
}

static gb_status clean_cluster(const cleanup_list *list, const cleanup_options *options,
                               gb_error *err)
{
    GB_AUTO(gb_client_destroy) gb_client *client = NULL;
    GB_TRY(gb_connect(options->merger, cluster_timeout, &client, err));
    if (gb_client_cluster(client) != list->cluster)
        return GB_OK;
    return (options->clean_cluster ? options->clean_cluster : cleanup_job_and_objects)(client, list,
                                                                                       err);
}

_Noreturn static void wait_and_clean(int pipe, const cleanup_list *list,
                                     const cleanup_options *options)
{
    /* Out of the process group, to outlive a signal sent to all of it. */
    setsid();
    prctl(PR_SET_NAME, "gradbus-cleanup");
    const int ignored[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < GB_COUNT(ignored); i++)
        signal(ignored[i], SIG_IGN);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    char byte;
    while (read(pipe, &byte, 1) < 0 && errno == EINTR)
        continue;
    if (list->cancelled)
        _exit(0);
    gb_error err;
    if (options->merger && list->cluster && clean_cluster(list, options, &err) != GB_OK &&
        options->warn) {
        gb_explain(&err, "%s may be left in the cluster",
                   list->restore ? "objects named .restore-*"
                   : list->view  ? "for a minute, views"
                                 : "the job or its objects");
        options->warn(err.text);
    }
    if (options->remove)
        options->remove(options->path ? options->path : list->path);
    _exit(0);
}

gb_status cleanup_start(cleanup_process *self, const cleanup_options *options, gb_error *err)
{
    int ends[2];
    void *shared =
        mmap(NULL, sizeof(cleanup_list), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED || pipe2(ends, O_CLOEXEC) != 0)
        return gb_fail_errno(err, "can't set up the clean-up");
    const pid_t child = fork();
    if (child == 0) {
        close(ends[1]);
        wait_and_clean(ends[0], shared, options);
    }
    if (child < 0)
        return gb_fail_errno(err, "can't start a process");
    close(ends[0]);
    *self = (cleanup_process){shared, child, ends[1]};
    return GB_OK;
}

const char *cleanup_list_name_draft(cleanup_list *list)
{
    snprintf(list->draft, sizeof list->draft, "draft-%016" PRIx64, gb_entropy());
    return list->draft;
}

const char *cleanup_name_draft(cleanup_process *self, gb_client *client)
{
    self->list->cluster = gb_client_cluster(client);
    return cleanup_list_name_draft(self->list);
}

void cleanup_finish(cleanup_process *self)
{
    if (!self->list)
        return;
    close(self->pipe);
    while (waitpid(self->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    munmap(GB_MOVE(self->list), sizeof(cleanup_list));
}
