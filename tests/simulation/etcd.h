/* What the mergers use of etcd: one record, changed by compare-and-swap. Requests and answers are
 * delayed and lost, and a request may take effect long after its sender has given it up. */
#pragma once

#include "tests/simulation/system/kernel.h"

void etcd_start(void);
/* NULL unless it was started. */
machine *etcd_machine(void);
