/* Formats that we don't read, and that must never be taken for delimited text. */
#pragma once

#include "formats/text/input.h"

/* Fails if `head`, the start of the input, shows one. A list may be in Matrix Market's format. */
gb_status gb_refuse_foreign(const gb_input *input, gb_view head, bool is_list, gb_error *err);
