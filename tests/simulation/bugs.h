/* The bugs of bugs.toml. Only simulate-planted has them, in copies of the source that plant.py
 * writes, where each waits behind a test of `planted`. */
#pragma once

#include "common/base/error.h"

/* Turns on the bug of that name. */
gb_status bug_plant(const char *name, gb_error *err);

/* Its number, counted from 1, or 0. */
extern int planted_bug;
/* Ends with NULL. */
extern const char *const bug_names[];
