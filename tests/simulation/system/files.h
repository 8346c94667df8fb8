/* The calls on files and descriptors, served from the disk of the caller's machine. */
#pragma once

#include "tests/simulation/system/kernel.h"

/* Where every machine has its disk. No real one does, so a call that is not faked fails. */
#define DISK_PATH "/simulated"

bool descriptor_is_readable(const machine *host, int fd);
void descriptors_close_all(machine *host);
