#include "cli/messages.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/system/json.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static bool as_json;

static void end_with_parent(const char *pid)
{
    /* The parent stops the command with SIGINT, even if it ignores that signal itself. */
    signal(SIGINT, SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != strtol(pid, NULL, 10))
        raise(SIGKILL);
}

void cli_messages_begin(void)
{
    const char *format = getenv("GRADBUS_MESSAGES");
    const char *parent = getenv("GRADBUS_PARENT");
    as_json = format && strcmp(format, "json") == 0;
    if (parent && *parent)
        end_with_parent(parent);
    unsetenv("GRADBUS_MESSAGES");
    unsetenv("GRADBUS_PARENT");
}

bool cli_messages_are_json(void)
{
    return as_json;
}

gb_msg *cli_message_new(const char *type, const char *text)
{
    gb_msg *message = gb_msg_new();
    gb_put_str(gb_root(message), "type", type);
    if (text) {
        GB_AUTO(gb_free) char *printable = gb_strdup(text);
        gb_text_make_printable(printable);
        gb_put_str(gb_root(message), "text", printable);
    }
    return message;
}

void cli_message_send(gb_msg *message)
{
    GB_AUTO_MSG *taken = message;
    /* In one write, since the services of a local cluster log to the same pipe. */
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(taken));
    GB_AUTO(gb_free) char *line = gb_format("%s\n", text);
    fputs(line, stderr);
}
