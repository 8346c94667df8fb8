/* What wire_driver.c and bare_zmq_server.c agree on. A request is one frame, and its size says what
 * it asks for. */
#pragma once

#include <malloc.h>
#include <stdint.h>

enum {
    BARE_TRANSFER_BYTES = 4 << 20,
    BARE_PULL_BYTES = sizeof(uint64_t), /* holds the size of the reply */
    BARE_ECHO_BYTES = 64,               /* any other size is a push, and gets an empty reply */
};

/* Or glibc would map each large frame afresh, and the kernel would fault it in. */
static inline void bare_keep_freed_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);
}

/* Goes round an array of BARE_TRANSFER_BYTES, so that small pieces get no unfair help from a cache.
 */
static inline char *bare_next_piece(char *array, size_t bytes)
{
    static size_t end;
    end = end + bytes <= BARE_TRANSFER_BYTES ? end + bytes : bytes;
    return array + end - bytes;
}
