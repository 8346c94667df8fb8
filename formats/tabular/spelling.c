#include "formats/tabular/spelling.h"

#include "common/base/text.h"
#include "protocol/reader.h"

#include <ctype.h>

enum { MOST_WORD_BYTES = 60, MOST_KNOWN = 1000 };

static const char *const match_names[] = {"bytes", "case", "known", "any_case"};

void gb_speller_clear(gb_speller *speller)
{
    gb_unicode_buffer_release(&speller->normal);
    gb_unicode_buffer_release(&speller->folded);
}

static uint64_t folded_key(gb_speller *speller, gb_view text)
{
    return gb_category_key(gb_unicode_fold(text, &speller->folded));
}

gb_view gb_spell_anew(gb_speller *speller, const gb_spelling *spelling, gb_view cell)
{
    if (spelling->match == GB_MATCH_BYTES)
        return cell;
    if (spelling->match == GB_MATCH_ANY_CASE)
        return gb_unicode_fold(cell, &speller->folded);
    cell = gb_unicode_normalize(cell, &speller->normal);
    if (spelling->match != GB_MATCH_KNOWN || spelling->known.in_order.count == 0)
        return cell;
    const gb_category *known = gb_categories_get(&spelling->known, folded_key(speller, cell));
    return known ? gb_category_name(known) : cell;
}

bool gb_is_word(gb_view text)
{
    bool has_letter = false;
    for (size_t i = 0; i < text.size; i++) {
        const unsigned char byte = (unsigned char)text.data[i];
        if ((unsigned)(byte - '0') < 10)
            return false;
        has_letter |= byte >= 0x80 || (unsigned)((byte | 0x20) - 'a') < 26;
    }
    return has_letter && text.size <= MOST_WORD_BYTES;
}

bool gb_has_inner_capital(gb_view text)
{
    for (size_t i = 1; i < text.size; i++)
        if (islower((unsigned char)text.data[i - 1]) && isupper((unsigned char)text.data[i]))
            return true;
    return false;
}

gb_variants gb_spelling_learn(gb_spelling *spelling, gb_categories *counted)
{
    gb_variants variants = {0};
    if (spelling->match != GB_MATCH_KNOWN && spelling->match != GB_MATCH_BYTES)
        return variants;
    GB_AUTO(gb_speller_clear) gb_speller speller = {0};
    GB_AUTO(gb_categories_clear) gb_categories words = {0}; /* each counts its spellings */
    gb_categories_rank(counted, SIZE_MAX);
    for (size_t place = 0; place < counted->in_order.count; place++) {
        const gb_view name = gb_category_name(gb_categories_at(counted, place));
        gb_category *word = gb_categories_put(&words, folded_key(&speller, name), name);
        if (word->count++ == 0 || variants.first)
            continue;
        size_t first = 0;
        while (strcmp(gb_categories_at(counted, first)->name, word->name) != 0)
            first++;
        variants = (gb_variants){gb_categories_at(counted, first)->name, name.data};
    }
    /* A word that an earlier job met in two spellings has no known one, and must not get one. */
    const bool is_first = spelling->match == GB_MATCH_KNOWN && !spelling->known.in_order.count;
    for (size_t place = 0; is_first && place < words.in_order.count; place++) {
        const gb_category *word = gb_categories_at(&words, place);
        if (word->count == 1 && gb_is_word(gb_category_name(word)) &&
            spelling->known.in_order.count < MOST_KNOWN)
            gb_categories_put(&spelling->known, word->key, gb_category_name(word));
    }
    return variants;
}

char *gb_variants_advice(gb_variants variants, const char *column)
{
    char *text =
        gb_format("Column '%.60s' has both '%.60s' and '%.60s'. They are kept apart, since "
                  "ids can differ by letter case alone; to join them, name the column in "
                  "--ignore-case",
                  column, variants.first, variants.second);
    gb_text_make_printable(text);
    return text;
}

void gb_spelling_write(const gb_spelling *spelling, gb_node map)
{
    if (spelling->match != GB_MATCH_BYTES)
        gb_put_str(map, "match", match_names[spelling->match]);
    if (spelling->known.in_order.count == 0)
        return;
    const gb_node list = gb_put_list(map, "known");
    for (size_t place = 0; place < spelling->known.in_order.count; place++)
        gb_put_str(list, NULL, gb_categories_at(&spelling->known, place)->name);
}

gb_status gb_spelling_read(gb_node map, gb_spelling *spelling, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const char *name = gb_opt_str(&in, "match", match_names[GB_MATCH_BYTES]);
    GB_TRY(in.status);
    size_t match = 0;
    while (match < GB_COUNT(match_names) && strcmp(name, match_names[match]) != 0)
        match++;
    if (match == GB_COUNT(match_names))
        return gb_fail(err, GB_MALFORMED, "'%.40s' is no way to match categories", name);
    spelling->match = (gb_match)match;
    GB_AUTO(gb_speller_clear) gb_speller speller = {0};
    const gb_node list = gb_field(map, "known");
    for (size_t i = 0; i < gb_length(list); i++) {
        GB_TRY(gb_node_str(gb_item(list, i), &name, err));
        const gb_view word = {(char *)name, strlen(name)};
        gb_categories_put(&spelling->known, folded_key(&speller, word), word);
    }
    return GB_OK;
}
