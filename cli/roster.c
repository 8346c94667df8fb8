#include "cli/roster.h"

#include "common/output.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char format_line[] = "gradbus roster 1\n";

gb_status roster_path(const char *endpoint, const char *extension, char **path, gb_error *err)
{
    /* Not under TMPDIR or XDG_RUNTIME_DIR, since `up` and `down` may run in different shells. */
    GB_AUTO(gb_free) char *directory = gb_format("/tmp/gradbus-up-%u", getuid());
    struct stat info;
    if ((mkdir(directory, 0700) != 0 && errno != EEXIST) || lstat(directory, &info) != 0)
        return gb_fail_errno(err, "can't make the directory %s", directory);
    if (!S_ISDIR(info.st_mode) || info.st_uid != getuid() || info.st_mode & 0022)
        return gb_fail(err, GB_IO_ERROR, "%s is not a directory of this user alone", directory);
    GB_AUTO(gb_free) char *name = gb_strdup(endpoint);
    for (char *letter = name; *letter; letter++)
        if (!isalnum((unsigned char)*letter) && *letter != '.')
            *letter = '_';
    *path = gb_format("%s/%.200s.%s", directory, name, extension);
    return GB_OK;
}

/* When the process started, which tells it from a later one with its id. 0 if it isn't running. */
static unsigned long long start_time(pid_t pid)
{
    enum { START_TIME_FIELD = 20 }; /* counted from the state, after the name */
    GB_AUTO(gb_free) char *path = gb_format("/proc/%d/stat", pid);
    char line[1024] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const char *field = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    if (!field || strncmp(field, ") Z", 3) == 0)
        return 0;
    for (int i = 0; field && i < START_TIME_FIELD; i++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) : 0;
}

bool roster_is_running(pid_t pid)
{
    return start_time(pid) != 0;
}

gb_status roster_write(const char *path, const local_cluster *local, gb_error *err)
{
    GB_AUTO(gb_output_destroy) gb_output *output = NULL;
    GB_TRY(gb_output_open(path, &output, err));
    gb_output_write(output, format_line, strlen(format_line));
    for (size_t i = 0; i < local->count; i++) {
        GB_AUTO(gb_free)
        char *line = gb_format("%d %llu\n", local->pids[i], start_time(local->pids[i]));
        gb_output_write(output, line, strlen(line));
    }
    return gb_output_commit(output, err);
}

void roster_read(const char *path, local_cluster *running)
{
    running->count = 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    char line[64];
    const bool ours = fgets(line, sizeof line, file) && strcmp(line, format_line) == 0;
    while (ours && running->count < GB_COUNT(running->pids) && fgets(line, sizeof line, file)) {
        char *rest;
        const pid_t pid = (pid_t)strtol(line, &rest, 10);
        if (pid > 0 && roster_is_running(pid) && start_time(pid) == strtoull(rest, NULL, 10))
            running->pids[running->count++] = pid;
    }
    fclose(file);
}

bool roster_show_errors(const char *log_path, off_t from)
{
    FILE *log = fopen(log_path, "re");
    if (!log)
        return false;
    bool any = false;
    fseeko(log, from, SEEK_SET);
    for (char line[2048]; fgets(line, sizeof line, log);) {
        const bool wrong_usage = strncmp(line, "gradbus-", strlen("gradbus-")) == 0;
        if (wrong_usage || strstr(line, ": error: ") || strstr(line, "\"level\": \"error\"")) {
            fputs(line, stderr);
            any = true;
        }
    }
    fclose(log);
    return any;
}
