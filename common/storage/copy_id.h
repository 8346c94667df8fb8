/* The number by which the copies of a service tell their data directories apart. */
#pragma once

#include "common/base/error.h"

#include <stdint.h>

/* Makes one up and stores it, unless the directory has one. */
gb_status gb_copy_id_get(const char *directory, uint64_t *id, gb_error *err);

/* For a directory that no longer has what the others know it to have. */
gb_status gb_copy_id_forget(const char *directory, gb_error *err);
