/* `gradbus serve`, from its first model to its stop. */
#pragma once

#include "serve/access.h"

/* Returns GB_OK after a stop signal. */
gb_status serve_run(const serve_settings *settings, const access_rules *access, gb_error *err);
