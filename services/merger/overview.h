/* What the merger shows over HTTP. The page and the metrics both come from one overview. */
#pragma once

#include "services/merger/merger.h"

extern const gb_page overview_page;

gb_status overview_check_ready(void *state, int64_t now_ms, gb_error *err);

/* Long lists are cut, and `counts` has their full lengths. Settings stay out: they hold paths. */
void overview_write(void *state, gb_node map, int64_t now_ms);

/* metrics.c */
void overview_expose(void *state, gb_exposition *text, int64_t now_ms);
