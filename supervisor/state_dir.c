#include "supervisor/state_dir.h"

#include "common/base/memory.h"
#include "common/system/file.h"
#include "common/system/output.h"
#include "protocol/layout.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* HOST:PORT if that makes a plain file name, and otherwise a hash of the endpoint. */
static char *name_for(const char *endpoint)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789.-:";
    const char *address = endpoint + strlen("tcp://");
    if (strncmp(endpoint, "tcp://", strlen("tcp://")) == 0 && strlen(address) < 100 &&
        !address[strspn(address, plain)])
        return gb_strdup(address);
    /* A relative path names another socket in each directory. */
    const bool relative = strncmp(endpoint, "ipc://", strlen("ipc://")) == 0 &&
                          !strchr("/@", endpoint[strlen("ipc://")]);
    GB_AUTO(gb_free) char *here = relative ? getcwd(NULL, 0) : NULL;
    GB_AUTO(gb_free) char *whole = gb_format("%s%s", here ? here : "", endpoint);
    uint64_t hash = 0;
    for (const char *letter = whole; *letter; letter++)
        hash = gb_mix(hash + (unsigned char)*letter);
    return gb_format("%.3s-%016" PRIx64, endpoint, hash);
}

static const char *absolute_path_in(const char *variable)
{
    const char *path = getenv(variable);
    return path && *path == '/' ? path : NULL;
}

gb_status state_dir_default(const char *endpoint, char **path, gb_error *err)
{
    const char *state = absolute_path_in("XDG_STATE_HOME"), *home = absolute_path_in("HOME");
    if (!state && !home) {
        const struct passwd *user = getpwuid(getuid());
        if (!user || *user->pw_dir != '/')
            return gb_fail(err, GB_NOT_FOUND, "this user has no home directory");
        home = user->pw_dir;
    }
    GB_AUTO(gb_free) char *name = name_for(endpoint);
    *path = gb_format("%s%s/gradbus/%s", state ? state : home, state ? "" : "/.local/state", name);
    return GB_OK;
}

gb_status state_dir_make(const char *path, gb_error *err)
{
    const mode_t mask = umask(0077);
    const gb_status status = gb_make_directories(path, err);
    umask(mask);
    return status;
}

uint64_t state_dir_read_note(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char line[32];
    const uint64_t number = fgets(line, sizeof line, file) ? strtoull(line, NULL, 10) : 0;
    fclose(file);
    return number <= GB_MAX_SHARDS ? number : 0;
}

gb_status state_dir_write_note(const char *path, uint64_t number, gb_error *err)
{
    if (state_dir_read_note(path) == number)
        return GB_OK;
    GB_AUTO(gb_free) char *line = gb_format("%" PRIu64 "\n", number);
    GB_AUTO(gb_output_destroy) gb_output *output = NULL;
    GB_TRY(gb_output_open_private(path, &output, err));
    gb_output_write(output, line, strlen(line));
    return gb_output_commit(output, err);
}

gb_status state_dir_adopt(local_plan *plan, bool shards_given, bool replicas_given, gb_error *err)
{
    GB_AUTO(gb_free) char *of_shards = gb_format("%s/shards", plan->data_dir);
    GB_AUTO(gb_free) char *of_replicas = gb_format("%s/replicas", plan->data_dir);
    const uint64_t shards = state_dir_read_note(of_shards);
    const uint64_t replicas = GB_MIN(state_dir_read_note(of_replicas), LOCAL_MOST_REPLICAS);
    if (shards && shards_given && shards != plan->shards)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "the cluster in %s has %" PRIu64 " shard%s, not %" PRIu64
                       "; leave out --shards, and then run 'gradbus reshard %" PRIu64 "'",
                       plan->data_dir, shards, shards == 1 ? "" : "s", plan->shards, plan->shards);
    if (replicas_given && plan->replicas < replicas)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "the cluster in %s has %" PRIu64 " copies of each shard, any of which may "
                       "have the newest data; leave out --replicas",
                       plan->data_dir, replicas);
    plan->shards = shards ? shards : plan->shards;
    plan->replicas = GB_MAX(plan->replicas, replicas);
    return GB_OK;
}

gb_status state_dir_note(const local_plan *plan, uint64_t shards, gb_error *err)
{
    GB_AUTO(gb_free) char *of_shards = gb_format("%s/shards", plan->data_dir);
    GB_AUTO(gb_free) char *of_replicas = gb_format("%s/replicas", plan->data_dir);
    if (plan->replicas > 1)
        GB_TRY(state_dir_write_note(of_replicas, plan->replicas, err));
    return state_dir_write_note(of_shards, shards, err);
}
