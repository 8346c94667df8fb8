#include "trainers/click/history.h"

#include "common/system/json.h"
#include "protocol/reader.h"

const char *const gb_history_tensor_names[] = {"value_keys", "value_ends", "seen", "value_text"};

static const char *const type_names[] = {[GB_DATUM_TEXT] = "text",
                                         [GB_DATUM_INTEGER] = "integer",
                                         [GB_DATUM_REAL] = "real",
                                         [GB_DATUM_BOOLEAN] = "boolean"};

void gb_history_clear(gb_history *history)
{
    for (size_t place = 0; place < history->count; place++)
        gb_value_list_clear(&history->values[place]);
    gb_safetensors_destroy(&history->file);
    gb_free(&history->loaded_rows);
    *history = (gb_history){0};
}

bool gb_history_is_too_large(const gb_history *history, size_t place)
{
    enum { MOST_VALUES = 1000000, MOST_TEXT_BYTES = 64 << 20 };
    const gb_value_list *values = &history->values[place];
    return !history->given && (values->keys.count > MOST_VALUES || values->bytes > MOST_TEXT_BYTES);
}

size_t gb_history_place(const gb_history *history, size_t column)
{
    size_t place = 0;
    while (place < history->count && history->columns[place] != column)
        place++;
    return place;
}

void gb_click_history_describe(const gb_history *history, const gb_columns *columns, gb_node map)
{
    gb_put_u64(map, "rows", history->rows);
    gb_put_bool(map, "given", history->given);
    const gb_node list = gb_put_list(map, "columns");
    for (size_t place = 0; place < history->count; place++) {
        const gb_value_list *values = &history->values[place];
        const gb_node item = gb_put_map(list, NULL);
        gb_put_str(item, "name", columns->items[history->columns[place]].name);
        gb_put_str(item, "type", type_names[values->type ? values->type : GB_DATUM_TEXT]);
        gb_put_u64(item, "values", values->keys.count);
        gb_put_u64(item, "bytes", values->bytes);
    }
}

gb_status gb_history_tensors(gb_node map, gb_tensor *tensors, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const uint64_t rows = gb_need_u64(&in, "rows", 0, INT64_MAX);
    const gb_node list = gb_need_list(&in, "columns");
    GB_TRY(in.status);
    const size_t count = gb_length(list);
    if (count == 0 || count > GB_HISTORY_MOST_COLUMNS)
        return gb_fail(err, GB_MALFORMED, "it must have 1 to %d columns", GB_HISTORY_MOST_COLUMNS);
    uint64_t values = 0, bytes = 0;
    for (size_t place = 0; place < count; place++) {
        gb_reader item = gb_read(gb_item(list, place), err);
        values += gb_need_u64(&item, "values", 0, INT32_MAX);
        bytes += gb_need_u64(&item, "bytes", 0, INT64_MAX / GB_HISTORY_MOST_COLUMNS);
        GB_TRY(item.status);
    }
    const char *const *names = gb_history_tensor_names;
    tensors[GB_VALUE_KEYS] = (gb_tensor){names[GB_VALUE_KEYS], GB_INT64, 1, {values}};
    tensors[GB_VALUE_ENDS] = (gb_tensor){names[GB_VALUE_ENDS], GB_INT64, 1, {values}};
    tensors[GB_SEEN_ROWS] = (gb_tensor){names[GB_SEEN_ROWS], GB_INT32, 2, {rows, count}};
    tensors[GB_VALUE_TEXT] = (gb_tensor){names[GB_VALUE_TEXT], GB_UINT8, 1, {bytes}};
    return GB_OK;
}

static gb_status find_tensors(const gb_safetensors *file, gb_node map, gb_tensor *tensors,
                              gb_error *err)
{
    GB_TRY(gb_history_tensors(map, tensors, err));
    for (gb_tensor *tensor = tensors; tensor < tensors + GB_HISTORY_TENSORS; tensor++) {
        const gb_tensor wanted = *tensor;
        GB_TRY(gb_safetensors_find(file, wanted.name, tensor, err));
        if (tensor->dtype != wanted.dtype || tensor->rank != wanted.rank ||
            memcmp(tensor->shape, wanted.shape, wanted.rank * sizeof *wanted.shape) != 0)
            return gb_fail(err, GB_MALFORMED, "the tensor '%s' has the wrong type or shape",
                           wanted.name);
    }
    return GB_OK;
}

/* `first` and `start` are where its values lie in the tensors, and move past them. */
static gb_status read_column(gb_history *history, const gb_tensor *tensors, gb_node map,
                             uint64_t *first, uint64_t *start, gb_error *err)
{
    gb_reader in = gb_read(map, err);
    const size_t count = gb_need_u64(&in, "values", 0, INT32_MAX);
    const size_t bytes = gb_need_u64(&in, "bytes", 0, INT64_MAX);
    GB_TRY(in.status);
    gb_datum_type type = GB_DATUM_BOOLEAN;
    while (type > GB_DATUM_TEXT &&
           !(type_names[type] && gb_field_is_str(map, "type", type_names[type])))
        type--;
    GB_AUTO(gb_free) uint64_t *keys = NULL;
    GB_TRY(
        gb_features_resize((void *)&keys, 2 * count + bytes / sizeof *keys + 1, sizeof *keys, err));
    uint64_t *ends = keys + count;
    char *text = (char *)(ends + count);
    GB_TRY(gb_safetensors_read(history->file, &tensors[GB_VALUE_KEYS], *first, count, keys, err));
    GB_TRY(gb_safetensors_read(history->file, &tensors[GB_VALUE_ENDS], *first, count, ends, err));
    GB_TRY(gb_safetensors_read(history->file, &tensors[GB_VALUE_TEXT], *start, bytes, text, err));
    gb_value_list *values = &history->values[history->count++];
    GB_TRY(gb_value_list_add_stored(
        values, (gb_stored_values){keys, ends, count, text, *start, bytes, type}, err));
    *first += count;
    *start += bytes;
    return values->keys.count == count ? GB_OK : gb_fail(err, GB_MALFORMED, "it has a value twice");
}

static gb_status read_described(gb_node map, const gb_columns *columns, gb_history *history,
                                gb_error *err)
{
    gb_tensor tensors[GB_HISTORY_TENSORS];
    GB_TRY(find_tensors(history->file, map, tensors, err));
    history->seen = tensors[GB_SEEN_ROWS];
    history->rows = history->seen.shape[0];
    history->given = gb_field_is_true(map, "given");
    const gb_node list = gb_field(map, "columns");
    for (uint64_t first = 0, start = 0; history->count < gb_length(list);) {
        const gb_node item = gb_item(list, history->count);
        size_t column = 0;
        while (column < columns->count &&
               !gb_field_is_str(item, "name", columns->items[column].name))
            column++;
        if (column == columns->count || !(columns->items[column].role & GB_COLUMN_CATEGORICAL) ||
            gb_history_place(history, column) < history->count)
            return gb_fail(err, GB_MALFORMED, "its columns are not the model's categories");
        history->columns[history->count] = column;
        GB_TRY(read_column(history, tensors, item, &first, &start, err));
    }
    return GB_OK;
}

gb_status gb_click_history_read(const char *path, const gb_columns *columns, gb_history *history,
                                gb_error *err)
{
    GB_TRY(gb_safetensors_open(path, &history->file, err));
    gb_reader in = gb_read(gb_safetensors_metadata(history->file), err);
    const char *text = gb_opt_str(&in, "history", NULL);
    if (!text)
        return in.status;
    GB_AUTO_MSG *described = NULL;
    return gb_json_parse(text, strlen(text), &described, err) == GB_OK &&
                   read_described(gb_root(described), columns, history, err) == GB_OK
               ? GB_OK
               : gb_explain(err, "%s: history", path);
}

static gb_status read_rows(const gb_history *history, uint64_t first, size_t rows, uint32_t *page,
                           gb_error *err)
{
    const size_t width = history->count;
    GB_TRY(
        gb_safetensors_read(history->file, &history->seen, first * width, rows * width, page, err));
    for (const uint32_t *row = page; row < page + rows * width; row += width)
        for (size_t place = 0; place < width; place++)
            if (row[place] != GB_NO_KEY && row[place] >= history->values[place].keys.count)
                return gb_fail(err, GB_MALFORMED,
                               "the model's tensor 'seen' has a value that it lacks");
    return GB_OK;
}

gb_status gb_history_load_rows(gb_history *history, gb_error *err)
{
    GB_TRY(gb_features_resize((void *)&history->loaded_rows, history->rows * history->count,
                              sizeof(uint32_t), err));
    if (history->rows > 0)
        GB_TRY(read_rows(history, 0, history->rows, history->loaded_rows, err));
    gb_safetensors_destroy(&history->file);
    return GB_OK;
}

gb_status gb_history_scan(const gb_history *history, gb_history_visitor *visit, void *context,
                          gb_error *err)
{
    enum { PAGE_ROWS = 1 << 14 };
    const size_t width = history->count;
    GB_AUTO(gb_free) uint32_t *page = gb_alloc(PAGE_ROWS * width + 1, sizeof *page);
    for (uint64_t first = 0; first < history->rows; first += PAGE_ROWS) {
        const size_t count = GB_MIN(PAGE_ROWS, history->rows - first);
        const uint32_t *rows = history->loaded_rows ? history->loaded_rows + first * width : page;
        if (!history->loaded_rows)
            GB_TRY(read_rows(history, first, count, page, err));
        for (size_t row = 0; row < count; row++)
            GB_TRY(visit(context, rows + row * width, err));
    }
    return GB_OK;
}
