#pragma once

#include "common/base/error.h"
#include "formats/arrow/module.h"

/* Loads the module at the first call, from any thread. The error says how to install it. */
gb_status gb_arrow_load(const gb_arrow_module **module, gb_error *err);
