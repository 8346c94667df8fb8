/* Applying a delta to a table. */
#pragma once

#include "backup/export/table.h"

/* It changes nothing unless the delta follows from what the table is known to be. */
gb_status table_update(const table_file *delta, gb_client *client, const char *name, gb_error *err);
