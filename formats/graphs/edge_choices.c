#include "formats/graphs/edge_choices.h"

#include "protocol/reader.h"

#include <string.h>

gb_status gb_edge_check_ids(const char *text, gb_error *err)
{
    return strcmp(text, "shared") == 0 || strcmp(text, "apart") == 0
               ? GB_OK
               : gb_fail(err, GB_INVALID_ARGUMENT, "takes shared or apart, not '%s'", text);
}

void gb_edge_choices_write(const gb_edge_choices *choices, gb_node map)
{
    const gb_node own = gb_put_map(map, "edges");
    gb_put_opt_str(own, "source", choices->source);
    gb_put_opt_str(own, "target", choices->target);
    gb_put_opt_str(own, "weight", choices->weight);
    gb_put_opt_str(own, "ids", choices->ids);
    gb_put_bool(own, "ignore_case", choices->ignore_case);
}

gb_status gb_edge_choices_read(gb_node map, gb_edge_choices *choices, gb_error *err)
{
    gb_reader in = gb_read(gb_field(map, "edges"), err);
    choices->source = gb_opt_str(&in, "source", NULL);
    choices->target = gb_opt_str(&in, "target", NULL);
    choices->weight = gb_opt_str(&in, "weight", NULL);
    choices->ids = gb_opt_str(&in, "ids", NULL);
    choices->ignore_case = gb_need_bool(&in, "ignore_case");
    return in.status;
}
