/* Finite floats as the shortest decimal text that reads back as the same value. The text always
 * has a point or an exponent, so it never reads back as an integer. */
#pragma once

#include <stddef.h>

enum { GB_DECIMAL_BYTES = 32 };

/* Both return the length of the text, which ends in NUL. */
size_t gb_decimal_from_double(double value, char text[GB_DECIMAL_BYTES]);

/* Several times faster than printf. Never uses a decimal that lies halfway between two floats, so
 * readers that go through a double get the same value; that rarely costs a digit. */
size_t gb_decimal_from_float(float value, char text[GB_DECIMAL_BYTES]);
