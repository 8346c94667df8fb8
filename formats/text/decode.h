/* From other encodings to UTF-8, with iconv. */
#pragma once

#include "formats/sources/stream.h"

#define GB_BYTE_ORDER_MARK "\xEF\xBB\xBF"
enum { GB_BYTE_ORDER_MARK_BYTES = 3 };

/* Fails if the name, which may be NULL, is not that of an encoding. */
gb_status gb_encoding_check(const char *encoding, gb_error *err);

/* Unless a stream that is at its start needs no decoding, puts one on top of it that is UTF-8. A
 * byte-order mark overrules `encoding`, which may be NULL. The lower stream can be rewound until
 * bytes of the upper one are used up. */
gb_status gb_decode_text(gb_stream **stream, const char *encoding, gb_error *err);
