/* Reads a click model's file. docs/reference/clicks.md has the layout, and save.c writes it. */
#pragma once

#include "trainers/click/model.h"

/* All but the features. */
gb_status gb_click_model_read_head(const char *path, gb_click_model *model, gb_error *err);
/* With the features' values. */
gb_status gb_click_model_read(const char *path, gb_click_model *model, gb_error *err);

/* Some features, as a job that trains them on has to start with them. */
typedef struct {
    const uint64_t *keys;
    size_t count;
    const float *values[GB_CLICK_PARTS], *states[GB_CLICK_PARTS];
} gb_click_page;

typedef gb_status gb_click_page_visitor(void *context, const gb_click_page *page, gb_error *err);

/* Shows all features, also those with only a state. Their states are made to suit `recipe`. */
gb_status gb_click_model_scan(const char *path, const gb_click_recipe *recipe,
                              gb_click_page_visitor *visit, void *context, gb_error *err);
