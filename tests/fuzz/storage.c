/* A data directory, with its snapshots and journal. A first byte says whose it is. */
#include "tests/fuzz/cluster.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    const int whose = data[0] % 2;
    const gb_store_options options = {fuzz_begin(), whose == FUZZ_SHARD ? "shard 0" : "merger"};
    fuzz_files((gb_bytes){data + 1, size - 1});
    GB_AUTO(fuzz_cluster_destroy) fuzz_cluster *cluster = fuzz_cluster_new();
    gb_error err;
    if (gb_dispatch_recover(&cluster->services[whose], options, &err) != GB_OK)
        return 0;
    fuzz_cluster_start(cluster);
    fuzz_cluster_tick(cluster, 900);
    fuzz_cluster_inspect(cluster);
    return 0;
}
