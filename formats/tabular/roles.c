#include "formats/tabular/roles.h"

#include <ctype.h>
#include <strings.h>

enum { FEW = 10 }; /* so many rows, or different numbers, say little */

static bool is_mostly_numbers(const gb_profile *profile)
{
    return 5 * profile->numbers >= 4 * profile->filled;
}

bool gb_guess_placeholders(const gb_profile *profile)
{
    if (profile->numbers == 0 || profile->texts == 0 ||
        profile->texts > GB_COUNT(profile->first_texts))
        return false;
    if (is_mostly_numbers(profile))
        return profile->text_recurs;
    size_t numbers = 0;
    for (size_t i = 0; i < profile->value_count; i++)
        numbers += !profile->values[i].is_text;
    return numbers > (profile->fractions > 0 ? 2 : FEW);
}

typedef enum { OTHER_NAME, ENDS_LIKE_ID, NAMES_AN_ID, NAMES_THE_ROW } name_kind;

/* As in "userid", "user_id" or "UserId", and "id". */
static name_kind kind_of_name(const char *name)
{
    static const char *const of_rows[] = {"id",     "index",      "idx",       "row",
                                          "row id", "row number", "row names", "row name",
                                          "row nr", "row num",    "uuid"};
    /* What pandas and readr call an index that had no name. */
    static const char *const of_indexes[] = {"Unnamed: 0", "__index_level_", "level_0", "...1"};
    static const char *const endings[] = {"id", "index", "idx", "row", "number", "no", "nr", "#"};
    const size_t size = strlen(name);
    for (size_t i = 0; i < GB_COUNT(of_rows); i++)
        if (gb_names_alike((gb_view){(char *)name, size}, of_rows[i]))
            return NAMES_THE_ROW;
    for (size_t i = 0; i < GB_COUNT(of_indexes); i++)
        if (strncmp(name, of_indexes[i], strlen(of_indexes[i])) == 0)
            return NAMES_THE_ROW;
    for (size_t i = 0; i < GB_COUNT(endings); i++) {
        const size_t length = strlen(endings[i]);
        if (size < length || strcasecmp(name + size - length, endings[i]) != 0)
            continue;
        const unsigned char *ending = (const unsigned char *)name + size - length;
        const bool is_apart =
            size > length && (!isalnum(ending[-1]) || (islower(ending[-1]) && isupper(*ending)));
        return i == 0 && is_apart ? NAMES_AN_ID : ENDS_LIKE_ID;
    }
    return OTHER_NAME;
}

static bool never_recurs(const gb_profile *profile)
{
    for (size_t i = 0; i < profile->value_count; i++)
        if (profile->values[i].recurs)
            return false;
    return true;
}

/* In a file that is, or once was, sorted by label, such a column gives the label away. */
static void guess_ids(const gb_profile *profile, gb_column *column)
{
    if (profile->fractions > 0 || profile->longest > 0)
        return;
    const name_kind name = kind_of_name(profile->name);
    if (profile->filled > FEW && never_recurs(profile) &&
        (name == NAMES_THE_ROW || (name != OTHER_NAME && !profile->skips))) {
        column->role = GB_COLUMN_IGNORED;
        column->remark = "ignored, as row numbers or ids";
    } else if (name == NAMES_AN_ID) { /* they may well recur, but are no quantities */
        column->role = GB_COLUMN_CATEGORICAL;
    }
}

bool gb_guess_renamed_index(const gb_profile *profile)
{
    /* What R, Spark, DuckDB, Polars and Excel call a first column that had no name. */
    static const char *const made_up[] = {"X",        "X.1",      "_c0",    "column0",
                                          "column00", "column_1", "Column1"};
    for (size_t i = 0; i < GB_COUNT(made_up); i++)
        if (strcmp(profile->name, made_up[i]) == 0)
            return profile->filled > FEW && profile->fractions == 0 && !profile->skips;
    return false;
}

gb_text_shape gb_guess_shape(const gb_profile *profile)
{
    size_t texts = 0;
    gb_text_shape most = GB_SHAPE_PLAIN;
    for (gb_text_shape shape = GB_SHAPE_PLAIN; shape < GB_SHAPES; shape++) {
        texts += profile->shapes[shape];
        most = profile->shapes[shape] > profile->shapes[most] ? shape : most;
    }
    return 2 * (size_t)profile->shapes[most] > texts ? most : GB_SHAPE_PLAIN;
}

/* A few values that recur, such as "36 months" and "60 months", make good categories. */
static bool is_varied(const gb_profile *profile)
{
    return profile->value_count > FEW || (profile->filled > 1 && never_recurs(profile));
}

bool gb_guess_packed_numbers(const gb_profile *profile)
{
    const gb_text_shape shape = gb_guess_shape(profile);
    return (shape == GB_SHAPE_VECTOR || shape == GB_SHAPE_PAIR) && is_varied(profile);
}

static const char *doubt_shape(const gb_profile *profile)
{
    const gb_text_shape shape = gb_guess_shape(profile);
    if (shape == GB_SHAPE_VECTOR || shape == GB_SHAPE_LIST)
        return "has lists written as text, so each whole list is one category; to learn from the "
               "items, save real lists as Parquet or JSON Lines";
    if (shape == GB_SHAPE_QUANTITY && is_varied(profile))
        return "has numbers with units, which are read as categories; remove the units if they "
               "are quantities, or else name it in --categorical";
    if (shape == GB_SHAPE_TIME && is_varied(profile))
        return "has dates or times, which are read as categories; to read those like 2024-01-31 "
               "10:30:00 as seconds, name it in --numeric, or else in --categorical or --ignore";
    return NULL;
}

const char *gb_guess_doubt(const gb_profile *profile, const gb_column *column)
{
    enum { MANY = 100 };
    if (column->role & GB_COLUMN_NUMERIC && profile->filled > FEW && profile->fractions == 0 &&
        !profile->falls)
        return profile->skips ? "rises in every row; if it is an id, name it in --ignore"
                              : "counts up by one; if it numbers the rows, name it in --ignore";
    if (column->role != GB_COLUMN_CATEGORICAL)
        return NULL;
    if (doubt_shape(profile))
        return doubt_shape(profile);
    if (2 * profile->numbers > profile->filled && profile->fractions > FEW)
        return "has many numbers, but so much text that it is read as categories; if the text "
               "stands for missing numbers, name it in --missing";
    if (profile->filled > MANY && profile->longest == 0 && never_recurs(profile))
        return "has another value in each of the first rows; unless they recur later, name it in "
               "--ignore";
    return NULL;
}

void gb_guess_role(const gb_profile *profile, gb_column_role whole_numbers, gb_column *column)
{
    const bool has_placeholders = gb_guess_placeholders(profile);
    if (profile->type == GB_DATUM_TEXT || profile->type == GB_DATUM_LIST || profile->longest > 0 ||
        (!is_mostly_numbers(profile) && !has_placeholders))
        column->role = GB_COLUMN_CATEGORICAL;
    else
        column->role = profile->fractions == 0 && whole_numbers ? whole_numbers : GB_COLUMN_NUMERIC;
    guess_ids(profile, column);
}

gb_variant_kind gb_guess_variants(const gb_profile *profile)
{
    size_t texts = 0, camels = 0, variants = 0, codes = 0;
    for (size_t i = 0; i < profile->value_count; i++) {
        const gb_profiled_value value = profile->values[i];
        texts += value.is_text;
        camels += value.is_camel;
        variants += value.has_variants;
        codes += value.has_variants && value.is_code;
    }
    if (variants == 0)
        return *profile->variant ? GB_UNCLEAR_VARIANTS : GB_NO_VARIANTS;
    return codes > 0 || 4 * camels > texts ? GB_UNCLEAR_VARIANTS : GB_WORD_VARIANTS;
}
