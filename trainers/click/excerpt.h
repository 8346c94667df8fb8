/* The part of a model that some tables of rows touch, for a model whose features must be fetched.
 */
#pragma once

#include "formats/tabular/row_source.h"
#include "trainers/click/scorer.h"

/* The tables may lack columns. The excerpt starts as zeros, and borrows all but its features from
 * the scorer. */
gb_status gb_click_excerpt_make(const click_scorer *scorer, const gb_row_source *tables,
                                size_t count, gb_click_model *excerpt, gb_error *err);
void gb_click_excerpt_clear(gb_click_model *excerpt);
