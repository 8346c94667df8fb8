#include "cli/cli.h"
#include "cli/commands.h"
#include "common/base/text.h"
#include "serve/json_answer.h"

static gb_status neighbours_in_cluster(cli_cluster *cluster, const char *name, const char *word,
                                       uint64_t top, gb_neighbours *found, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    if (cli_lookup_contents(cluster, name, &reply, err) != GB_OK)
        return gb_explain(err, "looking for the model '%s' in the cluster", name);
    return gb_neighbours_in_object(cluster->client, gb_root(reply), word, top, found, err);
}

static void print_lines(gb_neighbours found)
{
    for (size_t i = 0; i < found.count; i++) {
        gb_text_make_printable(found.items[i].word);
        printf("%s\t%.4f\n", found.items[i].word, found.items[i].score);
    }
}

int cli_similar(int argc, char **argv)
{
    uint64_t top = 10;
    CLI_CLUSTER cluster;
    gb_option flags[] = {
        {"top", "N", "how many words to list", .integer = &top, .least = 1},
        {0},
    };
    const gb_command command = {
        "gradbus similar",
        "MODEL WORD [OPTION]...",
        "Lists the words nearest to WORD by cosine. MODEL is a file of vectors, or a model that\n"
        "'train --keep' left in a cluster, or a table; then WORD is a key.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 2,
        .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const char *model = arguments.items[0];
    const char *word = arguments.items[1];
    GB_AUTO(gb_neighbours_clear) gb_neighbours found = {0};
    gb_error err;
    const gb_status status = cli_model_is_in_cluster(&command, model)
                                 ? neighbours_in_cluster(&cluster, model, word, top, &found, &err)
                                 : gb_neighbours_in_file(model, word, top, &found, &err);
    if (status == GB_OK && cluster.json)
        json_answer_neighbours(stdout, word, found);
    else
        print_lines(found);
    return cli_exit_code(status, &err);
}
