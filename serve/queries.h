/* What can be asked of a model: from a request's body to its answer, with no HTTP. */
#pragma once

#include "serve/model.h"

/* `body` is padded like any view. After an error, what was written to `out` is worthless. */
typedef gb_status model_query(served_model *model, gb_view body, FILE *out, answer_note *note,
                              gb_error *err);

/* Each fails with GB_UNKNOWN_OP if the model is of a kind that can't answer it. */
model_query query_predict, query_recommend, query_similar;
