#include "services/worker/worker.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/net/endpoint_list.h"
#include "common/system/cpu.h"
#include "common/system/log.h"
#include "common/system/options.h"
#include "common/system/process.h"
#include "common/system/threads.h"
#include "protocol/constants.h"
#include "trainers/input_sources.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    worker_options options = {GB_DEFAULT_MERGER, .threads = gb_cpu_count()};
    bool quiet = false;
    bool insecure = false;
    const char *key = NULL;
    gb_option flags[] = {
        {"merger", "ENDPOINT", "the cluster's merger, or its copies with commas between",
         .text = &options.merger, .check = gb_endpoints_check},
        {"key", "FILE", "the key to connect with", .text = &key, .exported = true},
        {"work-dir", "DIR", "cache jobs' data here (default: $TMPDIR, or else /var/tmp)",
         .texts = &options.work_dirs},
        {"read-from", "DIR|URL", "let jobs have it read their input under here",
         .texts = &options.read_from, .check = input_place_check, .has_urls = true},
        {"timeout", "SECONDS", "fail a job once a shard has been away this long (default: wait)",
         .real = &options.timeout, .least = 0.001},
        {"threads", "N", "to work on (default: one for each core that it may use)",
         .integer = &options.threads, .least = 1, .most = GB_MOST_THREADS, .no_default = true},
        {"insecure", NULL, "without a key, work for other users and open --http to anyone",
         .on = &insecure, .exported = true},
        {"quiet", NULL, "log only warnings and errors", .on = &quiet},
        {0},
    };
    const gb_command command = {"gradbus-worker", "--merger ENDPOINT [OPTION]...",
                                "Trains on the tasks of a cluster's jobs.",
                                .options = {flags, gb_monitor_flags(&options.monitor)}};
    gb_options_parse(&command, argc, argv);
    gb_log_setup("worker", quiet);
    gb_monitor_apply_flags(&options.monitor, &command, key || insecure, "--key or --insecure");
    gb_catch_stop_signals();
    signal(SIGPIPE, SIG_IGN);
    gb_tune_allocator();

    /* Containers may share both host name and process id. */
    char host[65] = "";
    gethostname(host, sizeof host - 1);
    gb_text_make_printable(host);
    GB_AUTO(gb_free) char *name = gb_format("%s-%d-%04x", host, getpid(), (uint16_t)gb_entropy());
    options.name = name;
    gb_error err;
    if (worker_run(&options, &err) != GB_OK) {
        gb_log(GB_LOG_ERROR, "%s", err.text);
        return GB_EXIT_FAILED;
    }
    gb_log(GB_LOG_INFO, "stopped");
    return GB_EXIT_DONE;
}
