/* The value of a cell, in a format that has types. */
#pragma once

#include "formats/text/input.h"

#include <stdint.h>

typedef enum {
    GB_DATUM_MISSING,
    GB_DATUM_TEXT, /* it is read like a cell of a CSV file, and is padded like any view */
    GB_DATUM_INTEGER,
    GB_DATUM_UNSIGNED,
    GB_DATUM_REAL, /* NaN counts as missing */
    GB_DATUM_BOOLEAN,
    GB_DATUM_LIST, /* a bag of features; its items are no lists */
} gb_datum_type;

typedef struct gb_datum {
    gb_datum_type type;
    union {
        gb_view text;
        int64_t integer;
        uint64_t natural; /* GB_DATUM_UNSIGNED */
        double real;
        bool boolean;
        struct {
            const struct gb_datum *items;
            size_t count;
        } list;
    };
    /* Optional. A word that cells of this column with the same value may share. It starts as 0, and
     * the one who reads the rows may keep in it what it made of the value. */
    uint64_t *memo;
} gb_datum;
