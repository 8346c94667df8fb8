/* Keeps the first write to a huge page from holding up a long call's thread. The kernel has to
 * clear the page, and a virtual machine's host may have to find it, which can take tens of
 * milliseconds. */
#pragma once

#include <stddef.h>

/* Call it before writing `bytes` at `offset` in a block of pages.h. A long call pauses while
 * another thread faults in the huge pages that are new. In any other call it does nothing. */
void gb_prefault(void *block, size_t block_bytes, size_t offset, size_t bytes);
