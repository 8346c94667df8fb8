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

/* A quick test for most ids and whole numbers: up to 16 bytes of ASCII, with a digit, and with no
 * space, sign or decimal mark. Such a cell is no word, and is its own category unless case is
 * ignored. */
static inline bool gb_is_plain_code(gb_view cell)
{
    const uint64_t ones = UINT64_C(0x0101010101010101), tops = 0x80 * ones;
    if (cell.size - 1 >= 16)
        return false;
    uint64_t head, tail;
    memcpy(&head, cell.data, sizeof head);
    /* The sums set the top bit of each byte from '0' on, and of each beyond '9'. */
    uint64_t fits = (head + 0x50 * ones) & ~head, letters = head + 0x46 * ones, used = tops;
    if (cell.size > 8) {
        memcpy(&tail, cell.data + cell.size - 8, sizeof tail);
        fits &= (tail + 0x50 * ones) & ~tail;
        letters &= tail + 0x46 * ones;
    } else {
        used >>= 64 - 8 * cell.size;
    }
    return !(~fits & used) && ~letters & used;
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
