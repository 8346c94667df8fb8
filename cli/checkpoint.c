#include "backup/checkpoint.h"

#include "backup/checkpoint/reader.h"
#include "cli/cli.h"
#include "cli/commands.h"

static gb_status report(const cli_cluster *cluster, gb_msg *summary, const char *verb,
                        const char *preposition, gb_error *err)
{
    if (cluster->json) {
        cli_print_json(summary);
        return GB_OK;
    }
    gb_reader in = gb_read(gb_root(summary), err);
    const size_t count = gb_length(gb_need_list(&in, "objects"));
    printf("%s %zu object%s %s %s (%.1f MB)\n", verb, count, cli_plural(count), preposition,
           gb_need_str(&in, "directory"), gb_need_f64(&in, "bytes") / 1e6);
    if (gb_has(in.map, "kept"))
        printf("kept %zu more from the old checkpoint\n", gb_length(gb_need_list(&in, "kept")));
    return in.status;
}

static gb_status save(cli_cluster *cluster, const char *path, bool replace,
                      checkpoint_options *options, gb_error *err)
{
    GB_AUTO(checkpoint_dir_release) checkpoint_dir dir = {0};
    GB_TRY(checkpoint_dir_plan(&dir, path, replace, err));
    GB_TRY(cli_connect_for_backup(cluster, dir.draft, &options->hooks, err));
    GB_AUTO_MSG *summary = NULL;
    GB_TRY(checkpoint_save(cluster->client, &dir, options, &summary, err));
    return report(cluster, summary, "saved", "to", err);
}

int cli_checkpoint(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    checkpoint_options options = {0};
    bool replace = false;
    gb_option flags[] = {
        {"only", "NAME", "save just this matrix, table or model", .texts = &options.only},
        {"replace", NULL, "replace a checkpoint in DIR, once the new one is whole", .on = &replace},
        {"force", NULL, "replace even objects that this cluster has lost or never had",
         .on = &options.force},
        {0},
    };
    const gb_command command = {
        "gradbus checkpoint",
        "DIR [OPTION]...",
        "Saves a cluster's objects as they are at one moment, while writes go on.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    const char *path = gb_options_parse(&command, argc, argv).items[0];
    gb_error err;
    return cli_exit_code(save(&cluster, path, replace, &options, &err), &err);
}

/* A signal can no longer call it off, so it must not make the command say that it did. */
static void ignore_signals(gb_client *client)
{
    gb_client_on_wait(client, NULL, NULL);
}

static gb_status restore(cli_cluster *cluster, const char *path, restore_options *options,
                         gb_error *err)
{
    /* A wrong path is reported at once, whether or not there is a cluster. */
    GB_AUTO(checkpoint_release) saved_checkpoint saved = {0};
    GB_TRY(checkpoint_open(&saved, path, err));
    GB_TRY(cli_connect_for_backup(cluster, NULL, &options->hooks, err));
    GB_AUTO_MSG *summary = NULL;
    GB_TRY(checkpoint_restore(cluster->client, path, options, &summary, err));
    return report(cluster, summary, "restored", "from", err);
}

static void report_shard(gb_node summary, const shard_restore_options *options)
{
    const bool done = !options->dry_run;
    cli_print_names(stdout, done ? "restored the slice of '" : "will restore the slice of '",
                    gb_field(summary, "restored"), "'");
    cli_print_names(stdout, done ? "kept '" : "will keep '", gb_field(summary, "kept"),
                    "', without what the shard has lost of it");
    cli_print_names(stdout, done ? "dropped '" : "will drop '", gb_field(summary, "dropped"),
                    "', which the checkpoint lacks");
    cli_print_names(stdout, "the checkpoint lacks '", gb_field(summary, "missing"),
                    "'; choose --missing keep or --missing drop");
    if (done)
        printf("shard %u is up\n", options->shard);
}

static gb_status restore_shard(cli_cluster *cluster, const char *path,
                               shard_restore_options *options, gb_error *err)
{
    enum { USUAL_TIMEOUT = 60 };
    GB_AUTO(checkpoint_release) saved_checkpoint saved = {0};
    if (path)
        GB_TRY(checkpoint_open(&saved, path, err));
    GB_TRY(cli_connect(cluster, err));
    options->timeout = cluster->timeout ? cluster->timeout : USUAL_TIMEOUT;
    GB_AUTO_MSG *summary = NULL;
    GB_TRY(checkpoint_restore_shard(cluster->client, path, options, &summary, err));
    if (cluster->json)
        cli_print_json(summary);
    else
        report_shard(gb_root(summary), options);
    return GB_OK;
}

static missing_rule missing_rule_named(const gb_command *command, const char *name)
{
    if (!name)
        return MISSING_REFUSE;
    if (strcmp(name, "keep") != 0 && strcmp(name, "drop") != 0)
        gb_usage_error(command, "--missing is keep or drop, not '%s'", name);
    return strcmp(name, "keep") == 0 ? MISSING_KEEP : MISSING_DROP;
}

int cli_restore(int argc, char **argv)
{
    uint64_t shard = GB_MAX_SHARDS;
    const char *missing = NULL;
    bool dry_run = false;
    CLI_CLUSTER cluster;
    restore_options options = {.before_commit = ignore_signals};
    gb_option flags[] = {
        {"only", "NAME", "restore just this matrix, table or model", .texts = &options.only},
        {"replace", NULL, "drop the objects that have the same names", .on = &options.replace},
        {"shard", "K", "refill only this lost shard; the others keep their newer data",
         .integer = &shard, .most = GB_MAX_SHARDS - 1, .no_default = true},
        {"missing", "keep|drop", "with --shard: what to do with objects that DIR lacks",
         .text = &missing},
        {"dry-run", NULL, "with --shard: only say what would be done", .on = &dry_run},
        {0},
    };
    const gb_command command = {
        "gradbus restore", "DIR [OPTION]...",
        "Loads a checkpoint into a cluster of any size: all of its objects at once, or none.\n"
        "With --shard, it refills the slices of one shard, and objects keep their ids. DIR may\n"
        "then be left out, to go on without what the shard has lost.",
        .options = {flags, cli_cluster_flags(&cluster)}, .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const char *path = arguments.count ? arguments.items[0] : NULL;
    if (!path && (shard == GB_MAX_SHARDS || !missing))
        gb_usage_error(&command, "DIR is needed, unless both --shard and --missing are given");
    gb_error err;
    if (shard == GB_MAX_SHARDS && (missing || dry_run))
        gb_usage_error(&command, "--missing and --dry-run need --shard");
    if (shard == GB_MAX_SHARDS)
        return cli_exit_code(restore(&cluster, path, &options, &err), &err);
    if (options.only.count || options.replace)
        gb_usage_error(&command, "--shard goes with neither --only nor --replace");
    shard_restore_options one = {(uint32_t)shard, missing_rule_named(&command, missing), dry_run};
    return cli_exit_code(restore_shard(&cluster, path, &one, &err), &err);
}
