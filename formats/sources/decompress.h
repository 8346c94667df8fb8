#pragma once

#include "formats/sources/stream.h"

/* If a stream that is at its start is compressed, puts one on top of it that has the contents. */
gb_status gb_decompress(gb_stream **stream, gb_error *err);
