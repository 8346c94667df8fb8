/* Checks of users' text that ends up in messages, logs and terminals. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool gb_text_is_utf8(const char *text, size_t size);
/* UTF-8 without control characters. */
bool gb_text_is_printable(const char *text);

/* Replaces control characters and bytes that are not UTF-8 with '?'. */
void gb_text_make_printable(char *text);

/* How many bytes were added, removed or changed if `typed` was meant as `word`, whatever their
 * case. It is -1 if they are too many for a typo. */
int gb_text_typos(const char *word, const char *typed);
