/* The story of one seed, from starting a cluster to comparing its copies. */
#pragma once

void scenario_run(void *unused);
