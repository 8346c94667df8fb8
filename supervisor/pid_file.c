#include "supervisor/pid_file.h"

#include "common/system/cpu.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

known_process process_of(pid_t pid)
{
    enum { START_TIME_FIELD = 20 }; /* counted from the state, after the name */
    GB_AUTO(gb_free) char *path = gb_format("/proc/%d/stat", pid);
    char line[1024] = "";
    FILE *file = fopen(path, "re");
    if (!file)
        return (known_process){0};
    const char *field = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    if (field && strncmp(field, ") Z", 3) == 0)
        field = NULL;
    for (int i = 0; field && i < START_TIME_FIELD; i++)
        field = strchr(field + 1, ' ');
    return field ? (known_process){pid, strtoull(field, NULL, 10)} : (known_process){0};
}

bool process_is_running(known_process process)
{
    const known_process now = process_of(process.pid);
    return now.pid > 0 && now.start_time == process.start_time;
}

gb_status run_paths_of(const char *endpoint, run_paths *paths, gb_error *err)
{
    /* Not under TMPDIR or XDG_RUNTIME_DIR, since `up` and `down` may run in different shells. */
    const char *directory = paths->directory;
    snprintf(paths->directory, sizeof paths->directory, "/tmp/gradbus-up-%u", getuid());
    struct stat info;
    if ((mkdir(directory, 0700) != 0 && errno != EEXIST) || lstat(directory, &info) != 0)
        return gb_fail_errno(err, "can't make the directory %s", directory);
    if (!S_ISDIR(info.st_mode) || info.st_uid != getuid() || info.st_mode & 0022)
        return gb_fail(err, GB_IO_ERROR, "%s is not a directory of this user alone", directory);
    GB_AUTO(gb_free) char *stem = gb_format("%s/%.200s", directory, endpoint);
    for (char *letter = stem + strlen(directory) + 1; *letter; letter++)
        if (!isalnum((unsigned char)*letter) && *letter != '.')
            *letter = '_';
    snprintf(paths->pids, sizeof paths->pids, "%s.pids", stem);
    snprintf(paths->wish, sizeof paths->wish, "%s.shards", stem);
    snprintf(paths->log, sizeof paths->log, "%s.log", stem);
    return GB_OK;
}

gb_status pid_file_write(const char *path, const pid_file *file, gb_error *err)
{
    GB_AUTO(gb_free) char *draft = gb_format("%s.new", path);
    const int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return gb_fail_errno(err, "can't write %s", draft);
    FILE *out = gb_allocated(fdopen(fd, "w"));
    fprintf(out, "boot %" PRIu64 "\n", gb_machine_id());
    fprintf(out, "supervisor %d %llu\n", file->supervisor.pid, file->supervisor.start_time);
    for (size_t i = 0; i < file->count; i++)
        fprintf(out, "%d %llu\n", file->services[i].pid, file->services[i].start_time);
    if (*file->temporary) /* last and unended, since a path may hold any character */
        fprintf(out, "temporary\n%s", file->temporary);
    const bool written = !ferror(out);
    if (fclose(out) == 0 && written && rename(draft, path) == 0)
        return GB_OK;
    const gb_status status = gb_fail_errno(err, "can't write %s", path);
    unlink(draft);
    return status;
}

static known_process parse_process(const char *text)
{
    char *rest;
    const pid_t pid = (pid_t)strtol(text, &rest, 10);
    return (known_process){pid, strtoull(rest, NULL, 10)};
}

/* NULL unless the line starts with the label. */
static const char *after(const char *line, const char *label)
{
    return strncmp(line, label, strlen(label)) == 0 ? line + strlen(label) : NULL;
}

bool pid_file_read(const char *path, pid_file *file)
{
    *file = (pid_file){0};
    FILE *in = fopen(path, "re");
    if (!in)
        return false;
    bool this_boot = true;
    for (char line[64]; fgets(line, sizeof line, in);) {
        const char *rest;
        if (after(line, "temporary\n")) {
            file->temporary[fread(file->temporary, 1, sizeof file->temporary - 1, in)] = '\0';
            break;
        }
        if ((rest = after(line, "boot ")))
            this_boot = strtoull(rest, NULL, 10) == gb_machine_id();
        else if (this_boot && (rest = after(line, "supervisor ")))
            file->supervisor = parse_process(rest);
        else if (this_boot && isdigit((unsigned char)*line) && file->count < LOCAL_MOST_SERVICES)
            file->services[file->count++] = parse_process(line);
    }
    fclose(in);
    return true;
}

size_t pid_file_running_services(const pid_file *file)
{
    size_t running = 0;
    for (size_t i = 0; i < file->count; i++)
        running += process_is_running(file->services[i]);
    return running;
}
