#include "trainers/embedding/store.h"

enum { COPY_BYTES = 4 << 20 };

gb_status vector_store_open_matrix(vector_store *store, gb_client *client, gb_node settings,
                                   gb_error *err)
{
    gb_reader in = gb_read(settings, err);
    const uint64_t object = gb_need_u64(&in, "matrix", 1, UINT64_MAX);
    GB_TRY(in.status);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_about("lookup", object), &reply, err));
    return gb_matrix_adopt(client, gb_root(reply), &store->matrix, err);
}

gb_status vector_store_open_tables(vector_store *store, gb_client *client, gb_node settings,
                                   gb_error *err)
{
    GB_TRY(job_tables_open(client, settings, store->shape.blocks, &store->tables, err));
    for (size_t block = 0; block < store->shape.blocks; block++)
        if (gb_table_dim(store->tables.items[block]) != vector_table_dim(store->shape, block))
            return gb_fail(err, GB_SHAPE_MISMATCH, "the job's tables do not fit its settings");
    return GB_OK;
}

void vector_store_close(vector_store *store)
{
    gb_matrix_destroy(&store->matrix);
    job_tables_close(&store->tables);
}

gb_status vector_store_fetch(void *context, const uint64_t *rows, size_t count, float *values,
                             gb_error *err)
{
    const vector_store *store = context;
    const size_t width = store->shape.width;
    if (store->matrix)
        return gb_matrix_get(store->matrix, &(gb_cells){rows, count, .col_count = width}, values,
                             err);
    const size_t block = rows[0] / store->count;
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, count, sizeof *keys);
    for (size_t i = 0; i < count; i++)
        keys[i] = rows[i] - block * store->count;
    GB_TRY(gb_table_pull(store->tables.items[block], keys, count, values, err));
    const size_t dim = vector_table_dim(store->shape, block);
    for (size_t i = count; dim < width && i-- > 0;) {
        memmove(values + i * width, values + i * dim, dim * sizeof *values);
        values[i * width + dim] = 0;
    }
    return GB_OK;
}

gb_status vector_store_start_write(vector_store *store, const uint64_t *rows, size_t count,
                                   const float *values, gb_error *err)
{
    const size_t width = store->shape.width;
    if (store->matrix)
        return gb_matrix_start_write(store->matrix, GB_WRITE_SET,
                                     &(gb_cells){rows, count, .col_count = width}, values, err);
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, count, sizeof *keys);
    GB_AUTO(gb_free) float *packed = gb_resize(NULL, count * width, sizeof *packed);
    for (size_t block = 0; block < store->shape.blocks; block++) {
        const size_t dim = vector_table_dim(store->shape, block);
        gb_table_access set = {GB_SET_KEYS, keys, 0, packed, .wire = GB_FLOAT32};
        for (size_t i = 0; i < count; i++) {
            if (rows[i] / store->count != block)
                continue;
            memcpy(packed + set.count * dim, values + i * width, dim * sizeof *values);
            keys[set.count++] = rows[i] % store->count;
        }
        if (set.count)
            GB_TRY(gb_table_start(store->tables.items[block], &set, err));
    }
    return GB_OK;
}

gb_status vector_store_wait(vector_store *store, gb_error *err)
{
    if (store->matrix)
        return gb_matrix_wait(store->matrix, err);
    for (size_t block = 0; block < store->shape.blocks; block++)
        GB_TRY(gb_table_wait(store->tables.items[block], err));
    return GB_OK;
}

gb_status vector_store_copy(vector_store *from, vector_store *to, uint32_t first, uint32_t end,
                            gb_error *err)
{
    const size_t step = COPY_BYTES / (from->shape.width * sizeof(float)) + 1;
    GB_AUTO(gb_free) uint64_t *rows = gb_resize(NULL, step, sizeof *rows);
    GB_AUTO(gb_free) float *values = gb_resize(NULL, step * from->shape.width, sizeof *values);
    for (size_t block = 0; block < from->shape.blocks; block++) {
        for (uint64_t at = first; at < end; at += step) {
            const size_t count = GB_MIN(step, end - at);
            for (size_t i = 0; i < count; i++)
                rows[i] = block * from->count + at + i;
            GB_TRY(vector_store_fetch(from, rows, count, values, err));
            GB_TRY(vector_store_start_write(to, rows, count, values, err));
        }
    }
    return vector_store_wait(to, err);
}
