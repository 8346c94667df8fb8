#include "tests/simulation/bugs.h"

#include <string.h>

int planted_bug;

gb_status bug_plant(const char *name, gb_error *err)
{
    for (planted_bug = 1; bug_names[planted_bug - 1]; planted_bug++)
        if (strcmp(bug_names[planted_bug - 1], name) == 0)
            return GB_OK;
    return gb_fail(err, GB_NOT_FOUND, "%s",
                   bug_names[0] ? "bugs.toml has no such bug" : "only simulate-planted has bugs");
}
