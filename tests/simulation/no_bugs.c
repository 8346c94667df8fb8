#include "tests/simulation/bugs.h"

const char *const bug_names[] = {0};
