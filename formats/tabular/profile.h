/* What a column holds in a sample from the start of its file. Roles are chosen from this. */
#pragma once

#include "formats/tabular/cell.h"
#include "formats/tabular/datum.h"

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
} gb_profile;

/* Counts one more cell. Text is never a number in a column whose `type` is text. */
void gb_profile_add(gb_profile *column, gb_datum cell, gb_notation notation);
