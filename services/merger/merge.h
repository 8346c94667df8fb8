/* The `merge` operation: a model's step, and what follows from it for events and jobs. */
#pragma once

#include "services/merger/merger.h"

gb_handler op_merge, repeat_merge;
