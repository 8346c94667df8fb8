/* What goes wrong. Each fault begins, lasts a while and is mended, in a thread of its own. */
#pragma once

#include "tests/simulation/cluster.h"

/* Random faults for so long, of a few kinds and often several at once. It never takes the last copy
 * of a change that was promised to last. */
void faults_storm(sim_time duration);
/* Adds up to two losses to the storm, in the time that a small move takes. */
void faults_strike_soon(void);
void faults_await_mending(void);

/* Kills, stops, pauses or cuts off the service, or destroys its machine, for so long. */
void faults_lose(node *target, sim_time duration);

/* Cuts the machines off from all others for so long. */
void faults_isolate(uint32_t machines, sim_time duration);
