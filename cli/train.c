#include "cli/commands.h"
#include "cli/placement.h"
#include "cli/scratch.h"
#include "cli/training.h"
#include "common/cpu.h"
#include "common/process.h"
#include "protocol/text.h"

#include <inttypes.h>
#include <sys/stat.h>

/* It starts up while the input is read. */
static gb_status spawn_local_cluster(training *run, placement *place, gb_error *err)
{
    /* Sockets in the abstract namespace are no files, so they vanish with their processes. */
    static char endpoint[64];
    snprintf(endpoint, sizeof endpoint, "ipc://@gradbus-%016" PRIx64, gb_entropy());
    run->cluster.merger = place->plan.listen = endpoint;
    place->plan.work_dir = run->scratch;
    return local_spawn(&run->local, &place->plan, err);
}

static gb_status join_local_cluster(training *run, const placement *place, gb_error *err)
{
    GB_TRY(local_await(&run->local, &place->plan, err));
    GB_TRY(cli_connect(&run->cluster, err));
    gb_client_on_wait(run->cluster.client, local_check, &run->local);
    if (place->plan.http)
        progress_note(&run->display, "The page is at http://%s/", place->plan.http);
    return GB_OK;
}

static gb_status submit(training *run, gb_node settings, uint64_t tasks, gb_error *err)
{
    uint64_t model;
    janitor_orders *orders = run->keeper.orders;
    GB_TRY(run->kind->create(run, settings, &model, err));
    gb_msg *request = gb_request_new("submit_job");
    gb_put_str(gb_root(request), "kind", run->kind->name);
    gb_put_u64(gb_root(request), "tasks", tasks);
    gb_put_u64(gb_root(request), "model", model);
    if (run->max_workers)
        gb_put_u64(gb_root(request), "max_workers", run->max_workers);
    gb_put_copy(gb_root(request), "settings", settings);
    const gb_node owns = gb_put_list(gb_root(request), "owns");
    for (size_t i = 0; i < JANITOR_MOST_OBJECTS && orders->objects[i]; i++)
        gb_put_u64(owns, NULL, orders->objects[i]);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(run->cluster.client, request, &reply, err));
    orders->job = gb_u64(gb_root(reply), "job");
    scratch_mark(run->scratch, gb_client_cluster(run->cluster.client), orders->job);
    gb_put_u64(gb_root(run->result), "job", orders->job);
    return GB_OK;
}

/* The local cluster is about to go, so the model is written beside the scratch directory. */
static void rescue_model(training *run, uint64_t id)
{
    const char *wanted = run->output_path;
    const char *slash = strrchr(wanted, '/');
    GB_AUTO(gb_free) char *path = gb_format("%s-%s", run->scratch, slash ? slash + 1 : wanted);
    gb_error err;
    run->kind->close_output(run);
    run->output_path = path;
    if (run->kind->open_output(run, &err) == GB_OK && training_follow(run, id, &err) == GB_OK)
        progress_note(&run->display, "The output can't be written, so the model is in %s", path);
    run->output_path = wanted;
}

/* Hours of training should outlast a full disk, or a merger that stays away for a while. */
static gb_status follow(training *run, bool remote, uint64_t id, gb_error *err)
{
    const gb_status status = training_follow(run, id, err);
    const bool unwritten = status == GB_IO_ERROR || status == GB_DISK_FULL;
    if (remote && (unwritten || status == GB_TIMEOUT)) {
        run->keeper.orders->dismissed = true;
        progress_note(&run->display,
                      "The job stays in the cluster. Fetch its model with: gradbus attach %" PRIu64
                      " --merger %s -o MODEL",
                      id, run->cluster.merger);
    } else if (unwritten) {
        rescue_model(run, id);
    }
    return status;
}

static gb_status survey_cluster(training *run, gb_error *err)
{
    GB_AUTO_MSG *status = NULL;
    GB_TRY(cli_check_name_is_free(&run->cluster, run->name, err));
    GB_TRY(cli_read(&run->cluster, gb_request_new("status"), &status, err));
    run->workers = GB_MAX(gb_length(gb_field(gb_root(status), "workers")), 1);
    return GB_OK;
}

/* Once an epoch, within reason. */
static uint64_t tasks_between_validations(uint64_t tasks, uint64_t epochs)
{
    enum { LEAST_VALIDATIONS = 10, MOST_VALIDATIONS = 100 };
    return GB_MAX(tasks / GB_MIN(GB_MAX(epochs, LEAST_VALIDATIONS), MOST_VALIDATIONS), 1);
}

static gb_status train(training *run, placement *place, gb_error *err)
{
    GB_TRY(scratch_choose(place->work_dir, &run->scratch, err));
    GB_TRY(
        janitor_start(&run->keeper, run->scratch, place->remote ? run->cluster.merger : NULL, err));
    GB_TRY(scratch_make(run->scratch, place->work_dir != NULL, err));
    run->workers = place->plan.workers;
    GB_TRY(place->remote ? survey_cluster(run, err) : spawn_local_cluster(run, place, err));
    if (run->max_workers)
        run->workers = GB_MIN(run->workers, run->max_workers);

    GB_AUTO_MSG *job = gb_msg_new();
    const gb_node settings = gb_root(job);
    uint64_t tasks;
    gb_put_str(settings, "name", run->name);
    gb_put_bool(settings, "keep", place->keep);
    gb_put_str(settings, "scratch", run->scratch);
    GB_TRY(run->kind->prepare(run, settings, &tasks, err));
    if (run->valid && !gb_has(settings, "valid_every"))
        gb_put_u64(settings, "valid_every", tasks_between_validations(tasks, run->epochs));
    if (!place->remote)
        GB_TRY(join_local_cluster(run, place, err));
    GB_TRY(submit(run, settings, tasks, err));
    const uint64_t id = run->keeper.orders->job;
    if (place->remote)
        progress_note(&run->display, "Job %" PRIu64 " is training '%s'", id, run->name);
    run->keeper.orders->dismissed = place->detach;
    return place->detach ? GB_OK : follow(run, place->remote, id, err);
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat first;
    struct stat second;
    return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static void check_output(const gb_command *command, const training *run)
{
    for (size_t i = 0; i < run->inputs.count; i++) {
        const char *input = run->inputs.items[i];
        if (is_same_file(strcmp(input, "-") == 0 ? "/dev/stdin" : input, run->output_path))
            gb_usage_error(command, "-o %s would overwrite an input", run->output_path);
    }
    if (run->valid && is_same_file(run->valid, run->output_path))
        gb_usage_error(command, "-o %s would overwrite the file of --valid", run->output_path);
}

/* Thinner slices than this cost more in messages than they gain in cores. */
enum { MOST_DEFAULT_SHARDS = 4 };

static int train_kind(const trainer *kind, int argc, char **argv)
{
    const unsigned cores = GB_MIN(gb_cpu_count(), MOST_DEFAULT_SHARDS);
    training run = {kind, .epochs = kind->epochs, .lr = kind->lr, .seed = 1};
    placement place = {.plan = {.shards = kind->merger_only ? 1 : cores,
                                .workers = kind->light_workers ? (cores + 1) / 2 : cores}};
    gb_option flags[] = {
        {"output", "MODEL", "the file to write", .text = &run.output_path, .letter = 'o'},
        {"epochs", "N", "passes over the input", .integer = &run.epochs, .least = 1, .most = 1e6},
        {"lr", "X", "the learning rate at the start", .real = &run.lr, .least = 1e-12, .most = 1e6},
        {"seed", "N", "for all that is random", .integer = &run.seed},
        {"init-from", "MODEL", "start from this model, and add what is new",
         .text = &run.init_from},
        {"shards", "N", "shards to start on this machine", .integer = &place.plan.shards,
         .least = 1, .most = GB_MAX_SHARDS},
        {"workers", "N", "workers to start on this machine", .integer = &place.plan.workers,
         .least = 1, .most = LOCAL_MOST_WORKERS},
        {"max-workers", "N", "use at most this many of a cluster's workers (default: all)",
         .integer = &run.max_workers, .least = 1, .most = 1e6, .no_default = true},
        {"http", "HOST:PORT", "the local cluster's page and metrics; it takes the next ports too",
         .text = &place.plan.http},
        {"insecure", NULL, "let --http listen beyond loopback", .on = &place.plan.insecure,
         .exported = true},
        {"work-dir", "DIR", "for prepared data, which every worker must be able to read",
         .text = &place.work_dir},
        {"name", "NAME", "the model's name in the cluster", .text = &run.name},
        {"keep", NULL, "leave the model in the cluster", .on = &place.keep},
        {"detach", NULL, "print the job's number and return; see 'gradbus attach'",
         .on = &place.detach},
        {0},
    };
    gb_option valid_flags[] = {
        {"valid", "FILE", "held-out rows to score as training goes", .text = &run.valid},
        {"valid-patience", "N", "stop once this many scores in a row are worse than the best",
         .integer = &run.rules.valid_patience, .least = 1, .most = 1e9},
        {0},
    };
    GB_AUTO(gb_free) char *title = gb_format("gradbus train %s", kind->name);
    const gb_command command = {title,
                                "INPUT... -o MODEL [OPTION]...",
                                kind->summary,
                                .options = {kind->flags, flags, merge_rules_flags(&run.rules),
                                            kind->has_labels ? valid_flags : (gb_option[]){{0}},
                                            cli_cluster_flags(&run.cluster)},
                                .least_arguments = 1,
                                .most_arguments = SIZE_MAX};
    gb_option *merger = cli_cluster_flag(&run.cluster, "merger");
    merger->help = "train on this cluster, instead of starting one";
    merger->no_default = true;
    run.inputs = gb_options_parse(&command, argc, argv);
    placement_settle(&place, &command);
    if (!place.detach)
        check_output(&command, &run);
    merge_rules_check(&run.rules, &command);
    if (kind->check_flags)
        kind->check_flags(&run, &command);
    if (run.rules.valid_patience && !run.valid)
        gb_usage_error(&command, "--valid-patience needs --valid");
    gb_error err;
    if (run.name ? gb_name_check(run.name, &err) != GB_OK : place.keep)
        gb_usage_error(&command, "--name: %s", run.name ? err.text : "--keep needs it");
    GB_AUTO(gb_free) char *own_name = gb_format("%s-%08x", kind->name, (uint32_t)gb_entropy());
    run.name = run.name ? run.name : own_name;

    gb_status status = place.detach ? GB_OK : kind->open_output(&run, &err);
    if (status == GB_INVALID_ARGUMENT)
        gb_usage_error(&command, "%s", err.text);
    training_begin(&run);
    if (status == GB_OK)
        status = train(&run, &place, &err);
    return training_end(&run, status, &err);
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
    gb_usage_error(&command, "unknown kind of model '%s'", words.items[0]);
}
