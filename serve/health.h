/* How the served model stands, for health checks and metrics. */
#pragma once

#include "common/monitor/exposition.h"
#include "serve/slot.h"

/* As fields of `map`. */
void health_describe(model_slot *slot, gb_node map);
void health_expose(model_slot *slot, gb_exposition *text);
