/* Guesses what a column is from its profile. docs/reference/features.md has the rules. */
#pragma once

#include "formats/tabular/profile.h"
#include "formats/tabular/schema.h"

/* Sets the role of a feature, and what goes with it. `whole_numbers` is the role of a column that
 * holds only those. */
void gb_guess_role(const gb_profile *profile, gb_column_role whole_numbers, gb_column *column);

/* Why the guessed role may be wrong, in a phrase that follows the column's name; or NULL. */
const char *gb_guess_doubt(const gb_profile *profile, const gb_column *column);

/* Whether it holds row numbers, under a name that some program made up. */
bool gb_guess_renamed_index(const gb_profile *profile);

/* The shape that most of its text has. */
gb_text_shape gb_guess_shape(const gb_profile *profile);

/* Whether its cells are numbers inside text, of which categories would keep nothing. */
bool gb_guess_packed_numbers(const gb_profile *profile);

/* Whether a few words stand in for some of its numbers, as against a stray one, which is a fault.
 */
bool gb_guess_placeholders(const gb_profile *profile);

typedef enum { GB_NO_VARIANTS, GB_WORD_VARIANTS, GB_UNCLEAR_VARIANTS } gb_variant_kind;

/* What to make of texts that differ only in letter case. */
gb_variant_kind gb_guess_variants(const gb_profile *profile);
