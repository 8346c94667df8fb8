#include "trainers/click/half_rows.h"

#include <stdio.h>
#include <stdlib.h>

void gb_half_rows_close(gb_half_rows *rows)
{
    gb_click_log_destroy(&rows->log);
    gb_click_schema_clear(&rows->schema);
    gb_click_batch_clear(&rows->batch);
    gb_free((void *)&rows->text);
}

gb_status gb_half_rows_open(gb_half_rows *rows, const gb_click_model *model, gb_row_source source,
                            const bool *wanted, gb_error *err)
{
    rows->model = model;
    rows->batch.scaling = &model->scaling;
    GB_TRY(gb_click_schema_copy(&model->schema, &rows->schema, err));
    const gb_columns *all = &model->schema.columns;
    gb_column *own = rows->schema.columns.items;
    /* Without names, a file that is short of columns must have just the wanted categories. */
    const bool by_position = gb_columns_are_numbered(all);
    for (size_t i = 0; i < all->count; i++)
        if (own[i].role & GB_COLUMN_BOTH &&
            !(by_position && wanted[i] && own[i].role & GB_COLUMN_CATEGORICAL))
            own[i].role = GB_COLUMN_IGNORED;
    /* One familiar name beside others is too little for a header to be detected. */
    if (!by_position && !source.options.header)
        source.options.header = "yes";
    GB_TRY(gb_click_log_open(source, NULL, &rows->schema, &rows->log, err));
    for (size_t i = 0; i < all->count; i++)
        if (wanted[i] && gb_row_reader_place(gb_click_log_reader(rows->log), i) != GB_NO_COLUMN)
            own[i].role = all->items[i].role;
    return GB_OK;
}

static void write_cell(FILE *csv, gb_view cell, bool is_last)
{
    putc_unlocked('"', csv);
    for (size_t i = 0; i < cell.size; i++) {
        if (cell.data[i] == '"')
            putc_unlocked('"', csv);
        putc_unlocked(cell.data[i], csv);
    }
    fputs_unlocked(is_last ? "\"\n" : "\",", csv);
}

/* As CSV, so that its cells become features by the very steps that those of a file take. */
gb_status gb_half_rows_open_made(gb_half_rows *rows, const gb_click_model *model,
                                 gb_made_table table, const bool *wanted, gb_error *err)
{
    const gb_columns *columns = &model->schema.columns;
    size_t size = 0;
    FILE *csv = gb_allocated(open_memstream(&rows->text, &size));
    for (size_t i = 0; i < columns->count; i++)
        write_cell(csv, (gb_view){columns->items[i].name, strlen(columns->items[i].name)},
                   i + 1 == columns->count);
    /* Any label keeps a row from being blank. */
    const char *label =
        gb_scaling_regresses(&model->scaling) ? "0" : gb_classes_name(model->schema.classes, 0);
    for (size_t row = 0; row < table.rows; row++) {
        for (size_t i = 0; i < columns->count; i++) {
            const gb_view filler = {(char *)label, i == columns->label ? strlen(label) : 0};
            write_cell(csv, wanted[i] ? table.cell(table.context, row, i) : filler,
                       i + 1 == columns->count);
        }
    }
    if (ferror(csv) | fclose(csv))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %s", table.name);
    rows->source = gb_source_of_text(table.name, rows->text, size);
    const gb_row_source source = {.sources = {&rows->source, 1},
                                  .options = {"csv", .separator = ",", "point", "yes"}};
    return gb_half_rows_open(rows, model, source, wanted, err);
}

/* The key of the last row's id as a number, if that is to be left out; or else no feature's. */
static uint64_t unknown_number(const gb_half_rows *rows)
{
    if (!rows->id_column ||
        gb_key_set_find(&rows->model->keys, gb_click_log_cell(rows->log, *rows->id_column).key) !=
            GB_NO_KEY)
        return GB_BIAS_KEY;
    return gb_column_key(rows->schema.columns.items[*rows->id_column].name);
}

gb_status gb_half_rows_next(gb_half_rows *rows, float *half, gb_half_outcome *outcome,
                            gb_error *err)
{
    gb_example example;
    GB_TRY(gb_click_log_next(rows->log, &example, err));
    *outcome = !example.keys ? GB_HALF_ENDED : example.weight > 0 ? GB_HALF_READ : GB_HALF_SKIPPED;
    if (*outcome != GB_HALF_READ || !half)
        return GB_OK;
    gb_click_batch *batch = &rows->batch;
    GB_TRY(gb_click_batch_begin(batch, err));
    GB_TRY(gb_click_batch_add(batch, &example, err));
    const gb_new_keys features = gb_click_batch_take_keys(batch);
    const uint64_t left_out = unknown_number(rows);
    for (size_t i = gb_click_batch_start(batch, 0); i < features.count; i++)
        if (features.keys[i] != left_out)
            gb_half_add(half, rows->model, features.keys[i],
                        batch->has_values ? batch->values[i] : 1);
    return GB_OK;
}
