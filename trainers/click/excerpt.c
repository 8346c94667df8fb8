#include "trainers/click/excerpt.h"

#include "trainers/click/half_rows.h"

void gb_click_excerpt_clear(gb_click_model *excerpt)
{
    gb_key_set_clear(&excerpt->keys);
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_free(&excerpt->values[part]);
}

static gb_status add_keys_of_table(const gb_click_model *model, gb_row_source table,
                                   gb_key_set *keys, gb_error *err)
{
    const gb_columns *columns = &model->schema.columns;
    GB_AUTO(gb_free) bool *wanted = gb_alloc(columns->count, sizeof *wanted);
    for (size_t i = 0; i < columns->count; i++)
        wanted[i] = columns->items[i].role & GB_COLUMN_BOTH;
    GB_AUTO(gb_half_rows_close) gb_half_rows rows = {0};
    GB_TRY(gb_half_rows_open(&rows, model, table, wanted, err));
    for (gb_example example;;) {
        GB_TRY(gb_click_log_next(rows.log, &example, err));
        if (!example.keys)
            return GB_OK;
        GB_TRY(gb_click_batch_begin(&rows.batch, err));
        GB_TRY(gb_click_batch_add(&rows.batch, &example, err));
        GB_TRY(gb_click_batch_number(&rows.batch, keys, err));
    }
}

/* The bias gets the number 0. */
static gb_status list_keys(const gb_click_model *model, const gb_row_source *tables, size_t count,
                           gb_key_set *keys, gb_error *err)
{
    const gb_columns *columns = &model->schema.columns;
    GB_TRY(gb_key_set_reserve(keys, 1 + columns->count, err));
    gb_key_set_add(keys, GB_BIAS_KEY);
    for (size_t i = 0; i < columns->count; i++)
        gb_key_set_add(keys, gb_missing_key(gb_column_key(columns->items[i].name)));
    for (size_t i = 0; i < count; i++)
        GB_TRY(add_keys_of_table(model, tables[i], keys, err));
    return GB_OK;
}

gb_status gb_click_excerpt_make(const click_scorer *scorer, const gb_row_source *tables,
                                size_t count, gb_click_model *excerpt, gb_error *err)
{
    GB_AUTO(gb_key_set_clear) gb_key_set touched = {0};
    GB_TRY(list_keys(&scorer->model, tables, count, &touched, err));
    *excerpt = scorer->model;
    const size_t dim = excerpt->recipe.dim;
    float *weights = excerpt->values[GB_WEIGHTS] = gb_try_alloc(touched.count, sizeof(float));
    float *factors = excerpt->values[GB_FACTORS] =
        gb_try_alloc(touched.count * dim + 1, sizeof(float));
    if (!weights || !factors)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu features", touched.count);
    GB_TRY(scorer->fetch(scorer->context, touched.keys, touched.count, excerpt->values, err));
    GB_TRY(gb_key_set_reserve(&excerpt->keys, touched.count, err));
    excerpt->bias += weights[0];
    /* As in a model's file, a feature that is all zeros is one that the model doesn't know. */
    for (size_t i = 1; i < touched.count; i++) {
        bool is_known = weights[i] != 0;
        for (size_t k = 0; k < dim; k++)
            is_known |= factors[i * dim + k] != 0;
        if (!is_known)
            continue;
        const size_t number = gb_key_set_add(&excerpt->keys, touched.keys[i]);
        weights[number] = weights[i];
        memcpy(factors + number * dim, factors + i * dim, dim * sizeof *factors);
    }
    return GB_OK;
}
