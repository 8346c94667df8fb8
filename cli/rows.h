/* How the commands that use a model file print its answers. */
#pragma once

#include "protocol/array.h"

/* On stderr, as a `note` of gb_row_source. */
void cli_print_note(void *unused, const char *text);

/* Keeps a row on one line, and its fields apart. */
void cli_print_cell(const char *text, size_t size);
/* With tabs between. `label` may be NULL. */
void cli_print_line(const char *label, gb_array values);
