#include "trainers/job_tables.h"

#include "common/system/process.h"

#include <inttypes.h>

/* The merger finds the copies by their order among the job's objects. */
static size_t count_sets(gb_node settings)
{
    enum { COPIES = 2 };
    return gb_has(settings, "valid_every") ? 1 + COPIES : 1;
}

gb_status job_tables_create(training *run, const job_table_spec *specs, size_t count,
                            gb_node settings, gb_error *err)
{
    const size_t total = count * count_sets(settings);
    GB_AUTO(gb_free) uint64_t *ids = gb_alloc(total, sizeof *ids);
    for (size_t first = 0; first < total; first += count) {
        for (size_t i = 0; i < count; i++) {
            GB_AUTO(gb_free) char *copy_name = gb_format("copy-%016" PRIx64, gb_entropy());
            gb_msg *request = gb_request_named("create_table", first ? copy_name : specs[i].name);
            gb_put_fields(gb_root(request), specs[i].fields);
            GB_TRY(training_create(run, request, &ids[first + i], NULL, err));
        }
    }
    gb_put_plain_array(settings, "tables", (gb_array){GB_UINT64, total, ids});
    return GB_OK;
}

static gb_status open_table(gb_client *client, uint64_t id, gb_table **table, gb_error *err)
{
    GB_AUTO_MSG *description = NULL;
    GB_TRY(gb_client_read(client, gb_request_about("lookup", id), &description, err));
    return gb_table_adopt(client, gb_root(description), table, err);
}

gb_status job_tables_open(gb_client *client, gb_node settings, size_t count, job_tables *tables,
                          gb_error *err)
{
    gb_reader in = gb_read(settings, err);
    const gb_array ids = gb_need_array(&in, "tables", GB_UINT64);
    GB_TRY(in.status);
    const size_t sets = count_sets(settings);
    if (ids.count != count * sets)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its prepared data");
    *tables =
        (job_tables){(gb_table **)gb_alloc(ids.count, sizeof(gb_table *)), ids.data, count, sets};
    for (size_t i = 0; i < ids.count; i++)
        GB_TRY(open_table(client, tables->ids[i], &tables->items[i], err));
    return GB_OK;
}

void job_tables_close(job_tables *tables)
{
    for (size_t i = 0; tables->items && i < tables->count * tables->sets; i++)
        gb_table_destroy(&tables->items[i]);
    gb_free((void *)&tables->items);
}

typedef struct {
    merges *rounds;
    gb_table *copy;
} copying;

static gb_status copy_page(void *context, const gb_table_access *page, gb_error *err)
{
    const copying *to = context;
    /* A worker that has lost its lease must not write to what may be the best by now. */
    GB_TRY(merges_claim_copy(to->rounds, &(uint64_t){0}, err));
    GB_TRY(gb_table_start(to->copy, page, err));
    return gb_table_wait(to->copy, err);
}

gb_status job_tables_snapshot(const job_tables *tables, merges *rounds, gb_table *const **copies,
                              gb_error *err)
{
    uint64_t copy = 0;
    GB_TRY(merges_claim_copy(rounds, &copy, err));
    if (copy >= tables->sets)
        return gb_fail(err, GB_OUT_OF_RANGE, "the job has no copy %" PRIu64, copy);
    *copies = tables->items + copy * tables->count;
    for (size_t i = 0; i < tables->count; i++)
        GB_TRY(gb_table_scan_pages(tables->items[i], copy_page, &(copying){rounds, (*copies)[i]},
                                   err));
    return GB_OK;
}

gb_status job_tables_open_result(gb_client *client, const trained_job *job, size_t index,
                                 gb_table **table, gb_error *err)
{
    if (index >= job->objects.count)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its prepared data");
    return open_table(client, ((const uint64_t *)job->objects.data)[index], table, err);
}
