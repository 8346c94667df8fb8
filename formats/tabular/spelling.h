/* Which texts are one category or class. docs/reference/features.md has the rules. */
#pragma once

#include "formats/tabular/categories.h"
#include "formats/text/unicode.h"

typedef enum {
    GB_MATCH_BYTES,    /* as in model files of version 1 */
    GB_MATCH_CASE,     /* normalized text; the others normalize it too */
    GB_MATCH_KNOWN,    /* a word that differs from a known one only in case is that word */
    GB_MATCH_ANY_CASE, /* folded text */
} gb_match;

/* All zeros matches bytes. */
typedef struct {
    gb_match match;
    gb_categories known; /* by the keys of their folded names */
} gb_spelling;

/* Room for results. Start with zeros. */
typedef struct {
    gb_unicode_buffer normal, folded;
} gb_speller;

void gb_speller_clear(gb_speller *speller);

/* The category that a cell names. It lasts until the speller's next use. */
gb_view gb_spell_anew(gb_speller *speller, const gb_spelling *spelling, gb_view cell);

static inline gb_view gb_spell(gb_speller *speller, const gb_spelling *spelling, gb_view cell)
{
    const bool is_plain = spelling->match != GB_MATCH_ANY_CASE && !spelling->known.in_order.count;
    return is_plain && gb_view_is_ascii(cell) ? cell : gb_spell_anew(speller, spelling, cell);
}

/* Whether it might be a word or a name, as against a code, a number or a sentence. */
bool gb_is_word(gb_view text);
/* Whether a capital follows a small letter, as in most ids that go by case. */
bool gb_has_inner_capital(gb_view text);

/* Two spellings of one word. */
typedef struct {
    const char *first, *second;
} gb_variants;

/* Makes the commonest of the counted words known, except those that were counted in two spellings.
 * Returns the commonest such pair, which lasts as long as `counted`, or NULLs. */
gb_variants gb_spelling_learn(gb_spelling *spelling, gb_categories *counted);

/* What to tell the user about such a pair. The caller frees it. */
char *gb_variants_advice(gb_variants variants, const char *column);

/* As fields of `map`. */
void gb_spelling_write(const gb_spelling *spelling, gb_node map);
gb_status gb_spelling_read(gb_node map, gb_spelling *spelling, gb_error *err);
