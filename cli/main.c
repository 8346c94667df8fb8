#include "cli/cli.h"
#include "cli/commands.h"
#include "cli/messages.h"
#include "common/base/text.h"
#include "common/system/process.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>

static const struct {
    const char *name;
    cli_command *run;
    const char *summary;
} commands[] = {
    {"train", cli_train, "train a model, on this machine or on a cluster"},
    {"attach", cli_attach, "follow a detached job, and fetch its model"},
    {"cancel", cli_cancel, "stop a job"},
    {"eval", cli_eval, "score a model file on labelled data"},
    {"predict", cli_predict, "print a model's prediction for each row"},
    {"recommend", cli_recommend, "list the values of a column that a model scores highest"},
    {"similar", cli_similar, "list the words nearest to one, in a model"},
    {"serve", cli_serve, "answer for a model over HTTP, and follow its changes"},
    {"convert", cli_convert, "write a file of vectors in another format"},
    {"up", cli_up, "start a cluster on this machine"},
    {"down", cli_down, "stop the cluster that 'up' started"},
    {"keygen", cli_keygen, "make or revoke the keys of a cluster and its clients"},
    {"status", cli_status, "show a cluster's shards, workers, jobs and objects"},
    {"watch", cli_watch, "print a cluster's events as they happen"},
    {"reshard", cli_reshard, "change the number of shards, while calls go on"},
    {"readmit", cli_readmit, "go on with a shard that has lost data"},
    {"ls", cli_ls, "list matrices, tables and models"},
    {"create", cli_create, "make a matrix or a table"},
    {"drop", cli_drop, "remove a matrix, a table or a model"},
    {"rename", cli_rename, "rename one, atomically"},
    {"checkpoint", cli_checkpoint, "save the objects to a directory, while writes go on"},
    {"restore", cli_restore, "load a checkpoint, on any number of shards"},
    {"psf", cli_psf, "run a function on a matrix's rows"},
    {"export", cli_export, "write an object to .npy or .safetensors"},
    {"import", cli_import, "make a matrix or a table from such a file"},
    {"call", cli_call, "send one request, written as JSON"},
};

static void list_commands(void)
{
    puts("\nCommands, each with its own --help:");
    for (size_t i = 0; i < GB_COUNT(commands); i++)
        printf("  %-12s%s\n", commands[i].name, commands[i].summary);
}

/* A shell stops a loop or a script only if the command that it waited for died of the signal. */
static int finish(int exit_code)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "gradbus: can't write the result: %s\n", strerror(errno));
        return GB_EXIT_FAILED;
    }
    if (exit_code != GB_EXIT_DONE && gb_stop_signal()) {
        signal(gb_stop_signal(), SIG_DFL);
        raise(gb_stop_signal());
    }
    return exit_code;
}

int main(int argc, char **argv)
{
    gb_tune_allocator();
    cli_messages_begin();
    /* `help WORD...` is `WORD... --help`. */
    if (argc > 1 && strcmp(argv[1], "help") == 0) {
        memmove(argv + 1, argv + 2, (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = "--help";
    }
    for (size_t i = 0; argc > 1 && i < GB_COUNT(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return finish(commands[i].run(argc - 1, argv + 1));
    const gb_command gradbus = {"gradbus",
                                "COMMAND [ARGUMENT]...",
                                "Trains models on a parameter server, and drives its clusters.",
                                list_commands,
                                .least_arguments = 1,
                                .most_arguments = 1};
    if (argc > 2 && argv[1][0] == '-' && strcmp(argv[1], "--help") != 0)
        gb_usage_error(&gradbus, "the command comes first, and its options after it");
    const gb_strings words = gb_options_parse(&gradbus, GB_MIN(argc, 2), argv);
    for (int typos = 0; typos <= 2; typos++)
        for (size_t i = 0; i < GB_COUNT(commands); i++)
            if (gb_text_typos(commands[i].name, words.items[0]) == typos)
                gb_usage_error(&gradbus, "unknown command '%s'; there is '%s'", words.items[0],
                               commands[i].name);
    gb_usage_error(&gradbus, "unknown command '%s'", words.items[0]);
}
