/* For a program that runs the command, as the Python package does. With GRADBUS_MESSAGES=json, what
 * the command tells people on stderr becomes JSON objects, one a line. docs/reference/cli.md lists
 * them. */
#pragma once

#include "protocol/message.h"

/* Reads GRADBUS_MESSAGES and GRADBUS_PARENT, and keeps both from the processes that it starts. */
void cli_messages_begin(void);

bool cli_messages_are_json(void);

/* `text` may be NULL. */
gb_msg *cli_message_new(const char *type, const char *text);
/* Takes the message. */
void cli_message_send(gb_msg *message);
