#include "backup/export.h"

#include "cli/cli.h"
#include "cli/commands.h"
#include "common/base/text.h"
#include "common/system/file.h"
#include "common/system/output.h"

#include <stdio.h>

static gb_status read_since(const char *text, gb_cursor *since, gb_error *err)
{
    if (strcmp(text, "start") == 0)
        return GB_OK;
    if (gb_has_extension(text, ".safetensors"))
        return export_read_cursor(text, since, err);
    return gb_cursor_parse(text, since, err) == GB_OK
               ? GB_OK
               : gb_explain(err, "--since takes 'start', a cursor or the last export's file");
}

static gb_status export(cli_cluster *cluster, const char *name, const char *path,
                        export_delta *delta, gb_error *err)
{
    /* A wrong path is reported at once, whether or not there is a cluster. */
    gb_output *trial = NULL;
    GB_TRY(gb_output_open(path, &trial, err));
    gb_output_destroy(&trial);
    backup_hooks hooks;
    GB_TRY(cli_connect_for_backup(cluster, NULL, &hooks, err));
    if (!delta)
        return export_object(cluster->client, name, path, &hooks, err);
    if (export_changes(cluster->client, name, path, delta, &hooks, err) == GB_OK)
        return GB_OK;
    return err->code == GB_OUT_OF_RANGE ? gb_explain(err, "export it whole with '--since start'")
                                        : err->code;
}

static void report_delta(const cli_cluster *cluster, const export_delta *delta, gb_node result)
{
    GB_AUTO(gb_free) char *cursor = gb_cursor_text(&delta->reached);
    gb_put_str(result, "cursor", cursor);
    gb_put_u64(result, "keys", delta->keys);
    gb_put_u64(result, "deleted", delta->deleted);
    if (!cluster->json)
        puts(cursor);
}

int cli_export(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const char *path = NULL, *since = NULL;
    uint64_t keep = GB_DEFAULT_KEEP_SECONDS;
    gb_option flags[] = {
        {"output", "FILE", "ends in .npy or .safetensors", .text = &path, .letter = 'o',
         .required = true},
        {"since", "CURSOR",
         "only what has changed in a table; 'start' gives all, and a first cursor", .text = &since},
        {"keep-for", "SECONDS", "with --since, how long the new cursor lasts", .integer = &keep,
         .least = 1, .most = GB_MAX_KEEP_SECONDS},
        {0},
    };
    const gb_command command = {
        "gradbus export",
        "NAME -o FILE [OPTION]...",
        "Writes a matrix, a table or a model's weights to a file for other tools.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    if (!gb_has_extension(path, ".npy") && !gb_has_extension(path, ".safetensors"))
        gb_usage_error(&command, "%s must end in .npy or .safetensors", path);
    if (since && gb_has_extension(path, ".npy"))
        gb_usage_error(&command, ".npy can't hold keys or deletions; --since needs .safetensors");
    if (!since && gb_option_source_of(&command, "keep-for") == GB_FROM_FLAG)
        gb_usage_error(&command, "--keep-for goes with --since");
    gb_error err;
    export_delta delta = {.keep_seconds = (uint32_t)keep};
    if (since && read_since(since, &delta.since, &err) != GB_OK)
        gb_usage_error(&command, "%s", err.text);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_str(gb_root(result), "file", path);
    const gb_status status =
        export(&cluster, arguments.items[0], path, since ? &delta : NULL, &err);
    if (status == GB_OK && since)
        report_delta(&cluster, &delta, gb_root(result));
    return cli_conclude(&cluster, status, result, &err);
}

int cli_import(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const char *tensor = NULL;
    bool replace = false, update = false;
    gb_option flags[] = {
        {"tensor", "NAME", "make a dense matrix of this tensor alone", .text = &tensor},
        {"replace", NULL, "take the place of what has the name, atomically", .on = &replace},
        {"update", NULL, "apply a delta from 'export --since' to the table", .on = &update},
        {0},
    };
    const gb_command command = {
        "gradbus import",
        "NAME FILE [OPTION]...",
        "Makes a matrix or table from a .npy or safetensors file, or updates a table.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 2,
        .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const char *name = arguments.items[0];
    gb_error err;
    if (gb_name_check(name, &err) != GB_OK)
        gb_usage_error(&command, "%s", err.text);
    if (update && (replace || tensor))
        gb_usage_error(&command, "--update goes with neither --replace nor --tensor");
    GB_AUTO(import_file_destroy) import_file *from = NULL;
    backup_hooks hooks;
    if (import_file_open(arguments.items[1], tensor, &from, &err) != GB_OK ||
        import_file_check_use(from, update, &err) != GB_OK ||
        cli_connect_for_backup(&cluster, NULL, &hooks, &err) != GB_OK ||
        (update ? import_update(cluster.client, from, name, &err)
                : import_object(cluster.client, from, name, replace, &hooks, &err)) != GB_OK)
        return cli_exit_code(err.code, &err);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_str(gb_root(result), "name", name);
    import_file_describe(from, gb_root(result));
    return cli_conclude(&cluster, GB_OK, result, &err);
}
