#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/job_command.h"
#include "trainers/registry.h"

#include <errno.h>
#include <signal.h>

/* Of a switch that is on. */
static gb_option_source source_if_on(const gb_command *command, const char *name, bool on)
{
    return on ? gb_option_source_of(command, name) : GB_FROM_DEFAULT;
}

/* --merger, --keep and --detach choose a cluster, and --shards or --workers this machine. A flag
 * beats a variable. */
static void choose_place(const gb_command *command, const char *endpoint, training_job *job)
{
    const gb_option_source merger = gb_option_source_of(command, "merger");
    const gb_option_source lasting = GB_MAX(source_if_on(command, "keep", job->run.keep),
                                            source_if_on(command, "detach", job->detach));
    const gb_option_source local =
        GB_MAX(gb_option_source_of(command, "shards"), gb_option_source_of(command, "workers"));
    if (merger == GB_FROM_FLAG && local == GB_FROM_FLAG)
        gb_usage_error(command, "--shards and --workers start a cluster, so leave out --merger; "
                                "--max-workers limits a job on one that is running");
    if (lasting == GB_FROM_FLAG && local == GB_FROM_FLAG)
        gb_usage_error(command, "--keep and --detach need a cluster that outlasts the command");
    const gb_option_source remote = GB_MAX(merger, lasting);
    if (remote != GB_FROM_DEFAULT && remote >= local)
        job->merger = endpoint;
    else
        job->run.keep = job->detach = false;
}

static void check_http(const gb_command *command, const training_job *job)
{
    if (!job->merger)
        cli_check_http(command, &job->plan, "--insecure");
    else if (gb_option_source_of(command, "http") == GB_FROM_FLAG)
        gb_usage_error(command, "--http is for a cluster that this command starts; give it to the "
                                "merger of one that is running");
}

static void choose_detach_or_output(const gb_command *command, training_job *job)
{
    const gb_option_source output = gb_option_source_of(command, "output");
    const gb_option_source detach = source_if_on(command, "detach", job->detach);
    if (output == detach)
        gb_usage_error(command, "%s",
                       job->detach   ? "with --detach, give -o to 'gradbus attach' instead"
                       : job->merger ? "-o MODEL is required, unless you give --detach"
                                     : "-o MODEL is required");
    job->detach = detach > output;
}

static void check_saving(const gb_command *command, const training_job *job)
{
    if (job->merger && gb_option_source_of(command, "save-every") == GB_FROM_FLAG)
        gb_usage_error(command, "--save-every is for a cluster that this command starts; one that "
                                "is running keeps a job's progress itself");
    if (job->detach && gb_option_source_of(command, "resume") == GB_FROM_FLAG)
        gb_usage_error(command, "--resume finds a job by its -o; 'gradbus attach' follows one "
                                "that was detached");
}

static void check_stream(const gb_command *command, const training_job *job)
{
    static const char *const of_streams[] = {"max-keys", "admit-after"};
    static const char *const of_jobs[] = {
        "epochs",   "valid",   "valid-patience", "mode",        "staleness",
        "patience", "detach",  "remember",       "merge-limit", "converge-window",
        "resume",   "workers", "threads",        "max-workers"};
    for (size_t i = 0; !job->streams && i < GB_COUNT(of_streams); i++)
        if (gb_option_source_of(command, of_streams[i]) == GB_FROM_FLAG)
            gb_usage_error(command, "--%s needs --stream", of_streams[i]);
    for (size_t i = 0; job->streams && i < GB_COUNT(of_jobs); i++)
        if (gb_option_source_of(command, of_jobs[i]) == GB_FROM_FLAG)
            gb_usage_error(command,
                           "--%s is not for --stream, which learns each row once, in this command, "
                           "and carries on by itself",
                           of_jobs[i]);
}

static training_job the_job; /* where the signal handler finds it */

/* The services are out of the terminal's reach, so that Ctrl-C leaves them to be saved. Ctrl-Z must
 * still stop them. */
static void suspend(int signal_number)
{
    (void)signal_number;
    const int saved_errno = errno;
    job_signal_services(&the_job, SIGSTOP);
    raise(SIGSTOP);
    job_signal_services(&the_job, SIGCONT);
    errno = saved_errno;
}

static int train_kind(const trainer *kind, int argc, char **argv)
{
    training_job *job = &the_job;
    job_init(job, kind);
    gb_option flags[] = {
        {"output", "MODEL", "the file to write", .text = &job->run.output_path, .letter = 'o'},
        {"resume", NULL, "go on from where the same command was cut off", .on = &job->resume},
        {"save-every", "SECONDS", "between save points (default: by their cost)",
         .real = &job->save_every, .least = 0.001},
        {"shards", "N", "shards to start on this machine", .integer = &job->plan.shards, .least = 1,
         .most = GB_MAX_SHARDS},
        {"workers", "N", "workers to start on this machine", .integer = &job->plan.workers,
         .least = 1, .most = LOCAL_MOST_WORKERS},
        {"threads", "N", "of each worker (default: all cores, but 1 with --workers 1)",
         .integer = &job->run.threads, .least = 1, .most = GB_MOST_THREADS, .no_default = true},
        {"max-workers", "N", "use at most this many of a cluster's workers (default: all)",
         .integer = &job->max_workers, .least = 1, .most = 1e6, .no_default = true},
        {"http", "HOST:PORT", "the local cluster's page and metrics; it takes the next ports too",
         .text = &job->plan.http},
        {"insecure", NULL, "let other users in, and --http listen beyond loopback",
         .on = &job->plan.insecure, .exported = true},
        {"work-dir", "DIR", "for prepared data and other temporary files on this machine",
         .text = &job->work_dir},
        {"detach", NULL, "print the job's number and return; see 'gradbus attach'",
         .on = &job->detach},
        {0},
    };
    gb_option stream_flags[] = {
        {"stream", NULL, "learn from a pipe, or from files as they arrive, until stopped",
         .on = &job->streams},
        {"max-keys", "N", "the most features that a stream keeps (default 4194304)",
         .integer = &job->stream.max_keys, .least = 1000, .most = 1e15},
        {"admit-after", "N", "uses before a stream keeps a feature (default 2, but 1 at first)",
         .integer = &job->stream.admit_after, .least = 1, .most = UINT8_MAX},
        {0},
    };
    cli_cluster cluster;
    GB_AUTO(gb_free) char *title = gb_format("gradbus train %s", kind->name);
    const gb_command command = {title,
                                "INPUT... -o MODEL [OPTION]...",
                                kind->summary,
                                .options = {job->run.flags,
                                            kind->stream ? stream_flags : &(gb_option){0}, flags,
                                            cli_cluster_flags(&cluster)},
                                .least_arguments = 1,
                                .most_arguments = SIZE_MAX};
    gb_option *merger = cli_cluster_flag(&cluster, "merger");
    merger->help = "train on this cluster, instead of starting one";
    merger->no_default = true;
    job->run.inputs = gb_options_parse(&command, argc, argv);
    job->timeout = cluster.timeout;
    check_stream(&command, job);
    job->has_chosen_shards = gb_option_source_of(&command, "shards") != GB_FROM_DEFAULT;
    choose_place(&command, cluster.merger, job);
    job->plan.threads = job->run.threads;
    job->one_worker_chosen =
        job->max_workers == 1 || (!job->merger && job->plan.workers == 1 &&
                                  gb_option_source_of(&command, "workers") != GB_FROM_DEFAULT);
    check_http(&command, job);
    if (job->streams) {
        job->detach = false;
    } else {
        choose_detach_or_output(&command, job);
        check_saving(&command, job);
    }
    gb_error err;
    if (job_check(job, &err) != GB_OK)
        gb_usage_error(&command, "%s", err.text);

    static progress display;
    job_command_begin(job, &display);
    if (!job->merger)
        sigaction(SIGTSTP, &(struct sigaction){.sa_handler = suspend, .sa_flags = SA_RESTART},
                  NULL);
    return job_command_end(job, cluster.json, job_run(job, &err), &err);
}

static void list_kinds(void)
{
    puts("\nKinds, each with its own --help:");
    for (const trainer *const *each = trainers; *each; each++)
        printf("  %-12s%.*s\n", (*each)->name, (int)strcspn((*each)->summary, "\n"),
               (*each)->summary);
}

int cli_train(int argc, char **argv)
{
    if (argc > 1 && trainer_named(argv[1]))
        return train_kind(trainer_named(argv[1]), argc - 1, argv + 1);
    const gb_command command = {
        "gradbus train",
        "KIND INPUT... -o MODEL [OPTION]...",
        "Trains a model, on a cluster of its own unless --merger names one.",
        list_kinds,
        .least_arguments = 1,
        .most_arguments = 1};
    const gb_strings words = gb_options_parse(&command, GB_MIN(argc, 2), argv);
    GB_AUTO(gb_free) char *kinds = gb_strdup(trainers[0]->name);
    for (const trainer *const *each = trainers + 1; *each; each++) {
        GB_AUTO(gb_free) char *start = kinds;
        kinds = gb_format("%s%s %s", start, each[1] ? "," : " and", (*each)->name);
    }
    gb_usage_error(&command, "unknown kind of model '%s'; the kinds are %s", words.items[0], kinds);
}
