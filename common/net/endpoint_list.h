/* Endpoints separated by commas, which name the copies of one service. */
#pragma once

#include "common/base/error.h"
#include "common/base/list.h"

/* The endpoints, each once, for gb_endpoints_release. Spaces around them are dropped. A comma in
 * an ipc:// path is part of it, unless another endpoint follows. */
gb_list gb_endpoints_split(const char *text);
void gb_endpoints_release(gb_list *endpoints);

/* As gb_endpoint_check, for one endpoint or more. */
gb_status gb_endpoints_check(const char *text, gb_error *err);

/* The list with no spaces, as one word of a command, for the caller to free. */
char *gb_endpoints_word(const char *text);

/* Whether all of them are. */
bool gb_endpoints_are_loopback(const char *text);
