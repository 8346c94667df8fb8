/* The contents of a file, read once from start to end. Whatever it is called, it is unpacked, and
 * UTF-16 or UTF-32 that starts with a byte-order mark becomes UTF-8 that starts with one. */
#pragma once

#include "formats/sources/file.h"
#include "formats/sources/sources.h"
#include "formats/text/decode.h"

typedef struct gb_input gb_input;

typedef struct {
    gb_input_watcher watcher;
    const char *encoding; /* of text without a byte-order mark; NULL leaves its bytes as they are */
} gb_input_options;

/* For where one file is expected, so an archive of several is an error. See also inputs.h. */
gb_status gb_input_open(const char *path, gb_input_watcher watcher, gb_input **input,
                        gb_error *err);
gb_status gb_input_open_with(const char *path, gb_input_options options, gb_input **input,
                             gb_error *err);
/* For inputs.c. Takes over `contents`, which are unpacked. `is_stored` says that they are the
 * source's own bytes. */
gb_status gb_input_over(gb_stream *contents, const gb_source *source, bool is_stored,
                        gb_input_options options, gb_input **input, gb_error *err);
void gb_input_destroy(gb_input **inputp);

/* What errors call the input. */
const char *gb_input_name(const gb_input *input);

/* The file that it is or, of an archive, the member. */
const gb_source *gb_input_source(const gb_input *input);

/* Whether ranges of the source can be read on their own: it is no pipe, is not packed, and is not
 * decoded. Lines must end in LF or CRLF, and the caller must know that each is a whole record. */
bool gb_input_can_split(const gb_input *input);

/* Whether a range with `cuts_at_spaces` was cut inside a line. The end is known once it is read. */
bool gb_input_starts_mid_line(const gb_input *input);
bool gb_input_ends_mid_line(const gb_input *input);

/* Random access to the contents, which are not decoded. Those of a pipe or a packed file are first
 * copied to a temporary file. Nothing may have been skipped or changed, and afterwards the input
 * can't be read. The file outlasts it. */
gb_status gb_input_to_file(gb_input *input, gb_file **file, gb_error *err);

/* Shows the next bytes without using them up: at least `least`, unless the input ends first. The
 * view lasts until the next peek. The caller may change its bytes, and sees the changes again. */
gb_status gb_input_peek(gb_input *input, size_t least, gb_view *view, gb_error *err);

/* Peeks at `wanted` bytes. If the watcher has `before_wait`, and a pipe falls silent, it settles
 * for fewer that have a line feed at `from` or later. So a short view alone does not mean the end.
 */
gb_status gb_input_sample(gb_input *input, size_t from, size_t wanted, gb_view *view,
                          gb_error *err);
/* Whether the input is known to have nothing after the last view. */
bool gb_input_has_ended(const gb_input *input);

/* Peeks until `delimiter` is in view. `at` is its index, or else the view's size. */
gb_status gb_input_find(gb_input *input, char delimiter, gb_view *view, size_t *at, gb_error *err);

/* Uses up the first bytes of the last view. */
void gb_input_skip(gb_input *input, size_t size);
