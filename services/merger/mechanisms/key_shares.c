#include "services/merger/mechanisms/key_shares.h"

#include "common/base/memory.h"

/* If the keys fit, a part gets what it needs or else the level. If not, the level is its most. */
static uint64_t share_at(uint64_t level, uint64_t keys, bool fit)
{
    return fit ? GB_MAX(keys, level) : GB_MIN(keys, level);
}

static gb_wide shares_at(uint64_t level, const uint64_t *keys, uint32_t parts, bool fit)
{
    gb_wide sum = 0;
    for (uint32_t part = 0; part < parts; part++)
        sum += share_at(level, keys[part], fit);
    return sum;
}

void key_shares_fit(const uint64_t *keys, uint32_t parts, uint64_t max_keys, uint64_t *shares)
{
    const bool fit = shares_at(0, keys, parts, true) <= max_keys;
    uint64_t level = 0;
    for (uint64_t bit = UINT64_C(1) << 63; bit; bit >>= 1)
        if (shares_at(level | bit, keys, parts, fit) <= max_keys)
            level |= bit;
    uint64_t spare = max_keys - (uint64_t)shares_at(level, keys, parts, fit);
    for (uint32_t part = 0; part < parts; part++) {
        shares[part] = share_at(level, keys[part], fit);
        if (spare && share_at(level + 1, keys[part], fit) > shares[part]) {
            shares[part]++;
            spare--;
        }
        /* With no share at all, the part would never again keep a key. */
        if (!shares[part] && max_keys >= parts)
            shares[part] = 1;
    }
}
