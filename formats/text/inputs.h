/* Every file of some sources in turn, and of an archive among them, every member. */
#pragma once

#include "formats/sources/sources.h"
#include "formats/text/input.h"

typedef struct gb_inputs gb_inputs;

/* Finds the files with gb_sources_find. */
gb_status gb_inputs_open(const char *const *paths, size_t count, gb_input_options options,
                         gb_inputs **inputs, gb_error *err);
/* For sources that were found before, or ranges of them. They must outlast the result. */
gb_inputs *gb_inputs_of(gb_sources sources, gb_input_options options);
void gb_inputs_destroy(gb_inputs **inputsp);

/* Gives NULL after the last. The caller destroys each input, and reads no more of it once it has
 * asked for the next. gb_input_source has the input's partitions. */
gb_status gb_inputs_next(gb_inputs *inputs, gb_input **input, gb_error *err);
