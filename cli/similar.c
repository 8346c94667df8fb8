#include "cli/cli.h"
#include "cli/commands.h"
#include "learn/neighbours.h"
#include "protocol/text.h"

static void print_json(const char *word, gb_neighbours found)
{
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_str(gb_root(result), "word", word);
    const gb_node list = gb_put_list(gb_root(result), "neighbours");
    for (size_t i = 0; i < found.count; i++) {
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "word", found.items[i].word);
        gb_put_f64(item, "score", found.items[i].score);
    }
    cli_print_json(result);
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
    bool json = false;
    gb_option flags[] = {
        {"top", "N", "how many words to list", .integer = &top, .least = 1},
        {"json", NULL, "print the result as one JSON object", .on = &json},
        {0},
    };
    const gb_command command = {"gradbus similar",
                                "MODEL WORD [OPTION]...",
                                "Lists the words nearest to WORD in a file of vectors, by cosine.",
                                .options = {flags},
                                .least_arguments = 2,
                                .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const char *word = arguments.items[1];
    GB_AUTO(gb_neighbours_clear) gb_neighbours found = {0};
    gb_error err;
    const gb_status status = gb_neighbours_in_file(arguments.items[0], word, top, &found, &err);
    if (status == GB_OK && json)
        print_json(word, found);
    else
        print_lines(found);
    return cli_exit_code(status, &err);
}
