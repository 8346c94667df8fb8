/* Checks a whole checkpoint, loads it under staged names, and has the merger rename all at once. */
#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/janitor.h"
#include "cli/restore_load.h"
#include "common/process.h"

static saved_object *find_named(const saved_checkpoint *saved, const char *name)
{
    for (size_t i = 0; i < saved->objects.count; i++)
        if (strcmp(((saved_object *)saved->objects.items[i])->name, name) == 0)
            return saved->objects.items[i];
    return NULL;
}

/* Skips the objects that are not wanted, and lists the names of the others by their index. */
static gb_status choose(const saved_checkpoint *saved, gb_strings only, gb_node names,
                        gb_error *err)
{
    for (size_t i = 0; i < saved->objects.count; i++)
        ((saved_object *)saved->objects.items[i])->skipped = only.count > 0;
    for (size_t i = 0; i < only.count; i++) {
        saved_object *object = find_named(saved, only.items[i]);
        if (!object)
            return gb_fail(err, GB_NOT_FOUND, "%s has nothing named '%s'", saved->directory,
                           only.items[i]);
        object->skipped = false;
    }
    for (size_t i = 0; i < saved->objects.count; i++) {
        saved_object *object = saved->objects.items[i];
        object->index = gb_length(names);
        if (!object->skipped)
            gb_put_str(names, NULL, object->name);
    }
    return GB_OK;
}

/* The commit checks this too, but only after all the work. */
static gb_status check_names_are_free(gb_client *client, const saved_checkpoint *saved,
                                      gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_new("list"), &reply, err));
    const gb_node present = gb_field(gb_root(reply), "objects");
    for (size_t i = 0; i < gb_length(present); i++) {
        const saved_object *object = find_named(saved, gb_str(gb_item(present, i), "name"));
        if (object && !object->skipped)
            return gb_fail(err, GB_ALREADY_EXISTS,
                           "there is already a %s named '%s'; use --replace",
                           gb_str(gb_item(present, i), "kind"), object->name);
    }
    return GB_OK;
}

static gb_msg *restore_request(const char *op, uint64_t restore)
{
    gb_msg *request = gb_request_new(op);
    gb_put_u64(gb_root(request), "restore", restore);
    return request;
}

static gb_status drop_staged(gb_client *client, const janitor_orders *orders, gb_error *err)
{
    return gb_client_change(client, restore_request("abort_restore", orders->restore), NULL, err);
}

static gb_status restore(cli_cluster *cluster, const char *path, gb_strings only, bool replace,
                         gb_error *err)
{
    GB_AUTO(janitor_finish) janitor keeper = {0};
    const janitor_duties duties = {cluster->merger, drop_staged, "objects named .restore-*"};
    GB_TRY(janitor_hire(&keeper, &duties, err));
    const uint64_t id = gb_random_id();
    GB_AUTO_MSG *commit = restore_request("commit_restore", id);
    gb_put_bool(gb_root(commit), "replace", replace);
    GB_AUTO(checkpoint_release) saved_checkpoint saved = {0};
    GB_TRY(checkpoint_open(&saved, path, err));
    GB_TRY(choose(&saved, only, gb_put_list(gb_root(commit), "names"), err));
    GB_TRY(cli_connect(cluster, err));
    if (!replace)
        GB_TRY(check_names_are_free(cluster->client, &saved, err));
    GB_TRY(checkpoint_visit(&saved, &(checkpoint_visitor){0}, err));

    keeper.orders->restore = id;
    keeper.orders->cluster = gb_client_cluster(cluster->client);
    GB_TRY(restore_load(cluster->client, &saved, id, err));
    GB_TRY(cli_check_interrupt(NULL, err));
    /* A signal can no longer call it off, so it must not make the command say that it did. */
    gb_client_on_wait(cluster->client, NULL, NULL);
    GB_TRY(gb_client_change(cluster->client, GB_MOVE(commit), NULL, err));
    keeper.orders->dismissed = true;
    checkpoint_report(&saved, "restored", "from", cluster->json);
    return GB_OK;
}

int cli_restore(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    gb_strings only = {0};
    bool replace = false;
    gb_option flags[] = {
        {"only", "NAME", "restore just this matrix, table or model", .texts = &only},
        {"replace", NULL, "drop the objects that have the same names", .on = &replace},
        {0},
    };
    const gb_command command = {
        "gradbus restore",
        "DIR [OPTION]...",
        "Loads a checkpoint into a cluster of any size: all of its objects at once, or none.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    const char *path = gb_options_parse(&command, argc, argv).items[0];
    gb_error err;
    return cli_exit_code(restore(&cluster, path, only, replace, &err), &err);
}
