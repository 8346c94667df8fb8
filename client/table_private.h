/* What table.c and table_calls.c share. */
#pragma once

#include "client/client.h"
#include "common/base/list.h"
#include "protocol/table.h"

struct gb_table {
    gb_client *client;
    gb_table_settings settings;
    gb_layout layout;
    gb_dtype wire;
    gb_list calls; /* under way, oldest first; one to several tables is in the list of each */
    size_t bytes_in_flight;
    gb_error failure; /* the first since the last wait */
};

/* Waits for the calls under way, and keeps their failure for gb_table_wait. */
void gb_table_finish_calls(gb_table *table);

/* Forgets the calls under way, which then fail on their other tables. */
void gb_table_abandon_calls(gb_table *table);
