/* Drives the authority on etcd, and takes the merger's flags for it. Each line of its input is a
 * question, {"expected": N, "proposed": RECORD} or {}. It prints the answer, or the obstacle as
 * soon as there is one if the question has "impatient". */
#include "common/base/clock.h"
#include "common/etcd/authority.h"
#include "common/system/json.h"
#include "protocol/reader.h"

#include <stdlib.h>
#include <string.h>

static gb_msg *await_answer(gb_authority *authority, bool impatient)
{
    for (;;) {
        gb_msg *answer = authority->answer(authority, gb_now_ms());
        const gb_error *obstacle = authority->obstacle(authority);
        if (!answer && obstacle && impatient) {
            answer = gb_msg_new();
            gb_put_str(gb_root(answer), "obstacle", obstacle->text);
        }
        if (answer)
            return answer;
        zmq_pollitem_t item;
        zmq_poll(&item, authority->poll_item(authority, &item), 20);
    }
}

int main(int argc, char **argv)
{
    gb_etcd_options options;
    const gb_command command = {"ask_etcd", "", "", .options = {gb_etcd_flags(&options)}};
    gb_options_parse(&command, argc, argv);
    gb_authority *authority;
    gb_error err;
    if (gb_etcd_open(&options, &authority, &err) != GB_OK)
        gb_usage_error(&command, "%s", err.text);
    for (char line[4096]; fgets(line, sizeof line, stdin);) {
        GB_AUTO_MSG *question = NULL;
        if (gb_json_parse(line, strlen(line), &question, &err) != GB_OK)
            gb_usage_error(&command, "%s", err.text);
        gb_reader in = gb_read(gb_root(question), &err);
        authority->ask(authority, gb_opt_u64(&in, "expected", 0, UINT64_MAX, 0),
                       gb_opt_map(&in, "proposed"), gb_now_ms());
        GB_AUTO_MSG *answer = await_answer(authority, gb_opt_bool(&in, "impatient"));
        gb_json_print(gb_root(answer), stdout);
        fflush(stdout);
    }
    authority->destroy(authority);
    return EXIT_SUCCESS;
}
