/* From Arrow's arrays to cells. */
#pragma once

#include "formats/arrow/module.h"
#include "formats/tabular/datum.h"
#include "formats/tabular/schema.h"

/* Holds the texts and lists that cells point to. Start with NULL. */
typedef struct gb_arrow_scratch gb_arrow_scratch;
void gb_arrow_scratch_clear(gb_arrow_scratch **scratch);

typedef struct gb_arrow_decoder gb_arrow_decoder;

/* NULL if the type is not supported. Under a numeric role, dates and times are seconds. Otherwise
 * they are text, as in a CSV file. */
gb_arrow_decoder *gb_arrow_decoder_new(const gb_arrow_column *column, gb_column_role role);
void gb_arrow_decoder_destroy(gb_arrow_decoder **decoderp);

/* What the type makes of the column; GB_DATUM_MISSING if it has only nulls. */
gb_datum_type gb_arrow_decoder_type(const gb_arrow_decoder *decoder);
/* Whether its lists are quantities, whatever their values. */
bool gb_arrow_decoder_has_vectors(const gb_arrow_decoder *decoder);

typedef struct {
    gb_datum *first;
    size_t count, stride;
    gb_arrow_scratch **scratch;
} gb_arrow_cells;

/* Fills the cells from the array's values, beginning at `start`. They last as long as both the
 * array and the scratch. Returns NULL, or what is wrong with a value. */
const char *gb_arrow_decode(const gb_arrow_decoder *decoder, const struct ArrowArray *array,
                            int64_t start, gb_arrow_cells cells);
