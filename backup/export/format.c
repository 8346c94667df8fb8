#include "backup/export/format.h"

#include "common/base/list.h"
#include "common/system/json.h"

#include <inttypes.h>
#include <stdlib.h>

static const gb_member metadata_schema[] = {GB_OPTIONAL(export_metadata, format),
                                            GB_OPTIONAL(export_metadata, format_version),
                                            GB_OPTIONAL(export_metadata, sparse),
                                            GB_OPTIONAL(export_metadata, cols),
                                            GB_OPTIONAL(export_metadata, table),
                                            GB_OPTIONAL(export_metadata, settings),
                                            GB_OPTIONAL(export_metadata, since),
                                            GB_OPTIONAL(export_metadata, cursor),
                                            {0}};

gb_status export_metadata_read(const gb_safetensors *file, export_metadata *metadata, gb_error *err)
{
    const gb_node map = gb_safetensors_metadata(file);
    return map.value ? gb_decode(map, metadata_schema, metadata, err) : GB_OK;
}

static char *json_of(gb_node node)
{
    return node.value ? gb_json_text(node) : NULL;
}

void export_write_header(gb_output *output, export_metadata known, gb_node description,
                         gb_node table, const gb_tensor *tensors, size_t count)
{
    GB_AUTO(gb_free) char *sparse = json_of(gb_field(description, "sparse"));
    GB_AUTO(gb_free) char *cols = json_of(gb_field(description, "cols"));
    GB_AUTO(gb_free) char *table_settings = json_of(table);
    GB_AUTO(gb_free) char *settings = json_of(gb_field(description, "settings"));
    GB_AUTO_MSG *metadata = gb_msg_new();
    gb_encode(gb_root(metadata), metadata_schema,
              &(export_metadata){known.format, EXPORT_FILE_VERSION, sparse, cols, table_settings,
                                 settings, known.since, known.cursor});
    gb_safetensors_write_header(output, tensors, count, gb_root(metadata));
}

static bool ascends(const uint64_t *ids, size_t count)
{
    for (size_t i = 1; i < count; i++)
        if (ids[i - 1] >= ids[i])
            return false;
    return true;
}

gb_status check_ids_differ(const gb_safetensors *file, const gb_tensor *ids, uint64_t first,
                           uint64_t count, gb_error *err)
{
    if (count < 2)
        return GB_OK;
    GB_AUTO(gb_free) uint64_t *all = gb_try_alloc(count, sizeof *all);
    if (!all)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to check %" PRIu64 " of them", count);
    GB_TRY(gb_safetensors_read(file, ids, first, count, all, err));
    if (ascends(all, count))
        return GB_OK;
    qsort(all, count, sizeof *all, gb_compare_id);
    for (size_t i = 1; i < count; i++)
        if (all[i - 1] == all[i])
            return gb_fail(err, GB_MALFORMED, "%" PRIu64 " comes twice", all[i]);
    return GB_OK;
}
