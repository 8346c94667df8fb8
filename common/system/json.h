/* Messages as JSON text. Integers from -2^63 to 2^64-1 stay exact in both directions. */
#pragma once

#include "protocol/message.h"

#include <stdio.h>

/* Prints one line of valid JSON, with its newline, whatever the value holds:
 *   - a raw array becomes a list, and so do bytes;
 *   - a float gets the shortest digits that read back the same, and always a point or an exponent;
 *   - floats that are not finite become the strings "NaN", "Infinity" and "-Infinity";
 *   - in a string that is not UTF-8, bytes above 127 become U+FFFD;
 *   - an absent value becomes null, and a field whose key is no string is left out. */
void gb_json_print(gb_node value, FILE *out);

/* The same text without the newline. The caller frees it. */
char *gb_json_text(gb_node value);

/* One such value, without a newline. */
void gb_json_print_string(const char *text, FILE *out);
void gb_json_print_array(gb_array array, FILE *out);

/* `text` must be one object, within the protocol's limits on nesting and values. A number that
 * does not fit is GB_OUT_OF_RANGE. Of fields with the same key, the last counts. */
gb_status gb_json_parse(const char *text, size_t size, gb_msg **msg, gb_error *err);
