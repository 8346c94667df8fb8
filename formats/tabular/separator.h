/* Tells the separator of delimited text. */
#pragma once

#include "formats/tabular/head.h"

/* `given` is the separator, or NULL. */
gb_dialect gb_dialect_choose(const gb_window *window, const char *given, bool is_list);

/* For people: "tabs", "commas" and so on. NULL for an unusual one. */
const char *gb_separator_name(const char *separator);
