/* What a column holds in a sample from the start of its file. Roles are chosen from this. */
#pragma once

#include "formats/tabular/cell.h"
#include "formats/tabular/datum.h"
#include "formats/tabular/text_shape.h"

enum { GB_PROFILE_VALUES = 64, GB_PROFILE_EXAMPLE_BYTES = 32 };

/* One of a column's different values, where texts that differ only in case are one. */
typedef struct {
    uint32_t folded, exact; /* hashes; the second is of its first spelling */
    bool is_text, recurs;
    bool is_code;      /* it is no word of two letters or more */
    bool is_camel;     /* a capital follows a small letter */
    bool has_variants; /* in case */
} gb_profiled_value;

typedef struct {
    const char *name;
    bool named;         /* by a header or a schema */
    bool from_folder;   /* its values are in the names of key=value folders */
    gb_datum_type type; /* that a schema gives it; GB_DATUM_MISSING if there is none */
    uint64_t filled;    /* cells that are not missing */
    uint64_t numbers;   /* of those */
    uint64_t fractions; /* numbers that are not whole */
    unsigned distinct;  /* different values, counted up to 3 */
    uint64_t seen[2];   /* hashes of the first two */
    size_t longest;     /* of its lists; 0 if it has none */

    double last;    /* number */
    bool skips;     /* a cell was not the number after the one before */
    bool falls;     /* or it was not even greater */
    unsigned texts; /* different ones, counted up to one more than `first_texts` holds */
    uint32_t first_texts[8];
    bool text_recurs;          /* one of those */
    uint8_t shapes[GB_SHAPES]; /* how many of the first cells of text have each */

    /* The values with the lowest hashes, which are a fair sample of them. */
    gb_profiled_value values[GB_PROFILE_VALUES];
    size_t value_count;
    uint32_t highest;                       /* of their folded hashes */
    char variant[GB_PROFILE_EXAMPLE_BYTES]; /* a text that was also seen in another case */
} gb_profile;

/* Counts one more cell. Text is never a number in a column whose `type` is text. */
void gb_profile_add(gb_profile *column, gb_datum cell, gb_notation notation);
