/* The OpenAPI 3.1 description of the server, with the routes and columns of the model at hand. */
#pragma once

#include "serve/model.h"

void openapi_print(const served_model *model, bool needs_token, FILE *out);
