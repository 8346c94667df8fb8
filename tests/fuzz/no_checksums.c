/* Replaces xxHash, so that a mutated file gets past its checksums and into the parsers behind them.
 * The services load it too, when they write the seeds. */
#include <stddef.h>
#include <stdint.h>

#define ALWAYS_ZERO(name)                                                                          \
    __attribute__((visibility("default"))) uint64_t name(const void *, size_t, uint64_t);          \
    uint64_t name(const void *data, size_t size, uint64_t seed)                                    \
    {                                                                                              \
        (void)data, (void)size, (void)seed;                                                        \
        return 0;                                                                                  \
    }

ALWAYS_ZERO(XXH3_64bits_withSeed)
ALWAYS_ZERO(XXH3_64bits_withSeed_dispatch)
