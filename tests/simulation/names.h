/* The model of the catalog: clients create and drop small matrices, and look them up. */
#pragma once

#include "client/client.h"

/* Makes one such call, and checks its outcome. */
gb_status names_exercise(gb_client *client, gb_error *err);
gb_status names_check_all(gb_client *client, gb_error *err);
