/* All shards share one table of functions, and offer only the one that clients call. Building the
 * descriptions and passing them around would take a third of a run. */
#include "engine/psf/psf.h"
#include "protocol/reader.h"
#include "tests/simulation/system/fake.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

REAL(gb_psf_table_new);
REAL(gb_psf_table_signatures);

static gb_psf_table *shared;
static gb_node offered;

/* Before any run is forked. */
__attribute__((constructor)) static void describe_functions(void)
{
    shared = real_gb_psf_table_new();
    offered = gb_put_list(gb_root(gb_msg_new()), "functions");
    const gb_node all = real_gb_psf_table_signatures(shared);
    for (size_t i = 0; i < gb_length(all); i++)
        if (gb_field_is_str(gb_item(all, i), "name", "add_s"))
            gb_put_copy(offered, NULL, gb_item(all, i));
}

FAKE(gb_psf_table *, gb_psf_table_new, void)
{
    return shared;
}

FAKE(void, gb_psf_table_destroy, gb_psf_table **tablep)
{
    *tablep = NULL;
}

FAKE(gb_node, gb_psf_table_signatures, const gb_psf_table *table)
{
    return offered;
}
