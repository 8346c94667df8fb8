#include "formats/arrow/format.h"

#include "formats/arrow/load.h"
#include "formats/arrow/texts.h"
#include "formats/tabular/record.h"
#include "formats/tabular/typed_columns.h"
#include "protocol/reader.h"

#include <stdlib.h>
#include <yajl/yajl_tree.h>

enum { BLOCK_CELLS = 512, LEAST_BLOCK_ROWS = 8, SAMPLE_CELLS = 1 << 17, LEAST_SAMPLE_ROWS = 256 };

#define STREAM_MARK "\xFF\xFF\xFF\xFF"

typedef struct {
    size_t field;
    gb_arrow_decoder *decoder;  /* NULL unless it is being read */
    gb_arrow_text_cursor texts; /* of a direct column */
} stored_column;

typedef struct {
    const gb_arrow_module *module;
    const char *title;
    gb_file *bytes;
    gb_error read_error;
    gb_arrow_container container;
    bool splits;
    gb_arrow_file *arrow;
    gb_arrow_layout layout;
    stored_column *stored; /* in the layout's order */
    gb_typed_columns columns;

    /* Rows are decoded a column at a time, in blocks that fit the processor's cache. */
    struct ArrowArray batch;
    int64_t decoded; /* rows of the batch */
    gb_datum *block;
    size_t block_capacity, block_rows, next_row;
    gb_arrow_scratch *scratch;
} arrow_table;

static bool read_bytes(void *context, uint64_t offset, void *bytes, size_t size)
{
    arrow_table *table = context;
    return gb_file_read_at(table->bytes, bytes, size, offset, &table->read_error) == GB_OK;
}

static gb_status check(gb_row_file *file, const char *fault, gb_error *err)
{
    arrow_table *table = file->state;
    GB_TRY(gb_error_take(&table->read_error, err));
    return fault ? gb_fail(err, GB_MALFORMED, "%s can't be read as %s: %s",
                           gb_input_name(file->input), table->title, fault)
                 : GB_OK;
}

static void drop_batch(arrow_table *table)
{
    if (table->batch.release)
        table->batch.release(&table->batch);
    table->batch = (struct ArrowArray){0};
    table->decoded = 0;
    table->block_rows = table->next_row = 0;
}

static void stop_reading(arrow_table *table)
{
    drop_batch(table);
    for (size_t i = 0; table->stored && i < table->layout.column_count; i++) {
        gb_arrow_decoder_destroy(&table->stored[i].decoder);
        gb_arrow_text_cursor_clear(&table->stored[i].texts);
    }
}

/* Begins to read the columns that have decoders. */
static gb_status start_reading(gb_row_file *file, size_t first, size_t end, gb_error *err)
{
    arrow_table *table = file->state;
    const size_t count = table->layout.column_count;
    GB_AUTO(gb_free) bool *used = gb_alloc(count, sizeof *used);
    for (size_t i = 0; i < count; i++)
        used[i] = table->stored[i].decoder;
    memset(table->block, 0, table->block_capacity * count * sizeof *table->block);
    return check(file, table->module->start(table->arrow, used, first, end), err);
}

/* Lowers `rows` to what every direct column has at hand. */
static gb_status fetch_texts(gb_row_file *file, size_t *rows, gb_error *err)
{
    arrow_table *table = file->state;
    for (size_t i = 0; i < table->layout.column_count; i++) {
        stored_column *column = &table->stored[i];
        if (!column->decoder || !table->layout.columns[i].direct)
            continue;
        if (column->texts.left.count == 0) {
            gb_arrow_texts texts;
            GB_TRY(check(file, table->module->next_texts(table->arrow, i, &texts), err));
            if (gb_arrow_text_cursor_fill(&column->texts, texts, err) != GB_OK)
                return gb_explain(err, "%s, column '%.60s'", gb_input_name(file->input),
                                  table->layout.columns[i].name);
        }
        *rows = GB_MIN(*rows, column->texts.left.count);
    }
    return GB_OK;
}

/* It leaves the block empty at the end. */
static gb_status decode_block(gb_row_file *file, gb_error *err)
{
    arrow_table *table = file->state;
    while (table->decoded == table->batch.length) {
        drop_batch(table);
        GB_TRY(check(file, table->module->next(table->arrow, &table->batch), err));
        if (!table->batch.release)
            return GB_OK;
    }
    size_t rows = GB_MIN(table->block_capacity, (size_t)(table->batch.length - table->decoded));
    GB_TRY(fetch_texts(file, &rows, err));
    gb_arrow_scratch_clear(&table->scratch);
    const size_t width = table->layout.column_count;
    struct ArrowArray *const *array = table->batch.children;
    for (size_t i = 0; i < width; i++) {
        stored_column *column = &table->stored[i];
        const gb_arrow_cells cells = {table->block + column->field, rows, width, &table->scratch};
        const char *fault = NULL;
        if (column->texts.left.count > 0)
            gb_arrow_text_cursor_decode(&column->texts, cells);
        else if (column->decoder)
            fault = gb_arrow_decode(column->decoder, *array++, table->decoded, cells);
        if (fault)
            return gb_fail(err, GB_MALFORMED, "%s, column '%.60s': %s", gb_input_name(file->input),
                           table->layout.columns[i].name, fault);
    }
    table->decoded += (int64_t)rows;
    table->block_rows = rows;
    table->next_row = 0;
    return GB_OK;
}

/* pandas and Dask store an index that has no name under these. */
static bool is_unnamed_index(const char *name)
{
    return strncmp(name, "__index_level_", strlen("__index_level_")) == 0 ||
           strcmp(name, "__null_dask_index__") == 0;
}

static bool is_listed(yajl_val list, const char *name)
{
    for (size_t i = 0; list && i < list->u.array.len; i++) {
        const char *item = YAJL_GET_STRING(list->u.array.values[i]);
        if (item && strcmp(item, name) == 0)
            return true;
    }
    return false;
}

static gb_status add_field(gb_row_file *file, size_t index, gb_error *err)
{
    arrow_table *table = file->state;
    const gb_arrow_column *column = &table->layout.columns[index];
    GB_AUTO(gb_free) char *key = gb_format(".%s", column->name);
    table->stored[index].field = table->columns.count;
    GB_TRY(gb_typed_columns_add(&table->columns, key, err));
    gb_typed_field *field = &table->columns.fields[table->columns.count - 1];
    field->hidden = is_unnamed_index(column->name);
    GB_AUTO(gb_arrow_decoder_destroy)
    gb_arrow_decoder *decoder = gb_arrow_decoder_new(column, GB_COLUMN_IGNORED);
    field->profile.type =
        decoder && !column->categories ? gb_arrow_decoder_type(decoder) : GB_DATUM_TEXT;
    field->fractional = decoder && gb_arrow_decoder_has_vectors(decoder);
    return GB_OK;
}

/* pandas stores its index last, but shows it first, as it does in a CSV file. */
static gb_status add_fields(gb_row_file *file, gb_error *err)
{
    const gb_arrow_layout *layout = &((arrow_table *)file->state)->layout;
    yajl_val notes = layout->pandas ? yajl_tree_parse(layout->pandas, NULL, 0) : NULL;
    yajl_val index = yajl_tree_get(notes, (const char *[]){"index_columns", NULL}, yajl_t_array);
    gb_status status = GB_OK;
    for (int is_index = 1; is_index >= 0; is_index--) {
        for (size_t i = 0; i < layout->column_count && status == GB_OK; i++) {
            if (is_listed(index, layout->columns[i].name) == is_index)
                status = add_field(file, i, err);
        }
    }
    yajl_tree_free(notes);
    return status;
}

/* Profiles the first rows of the wanted columns from `first` up to `end`. */
static gb_status sample(gb_row_file *file, const bool *wanted, size_t first, size_t end,
                        gb_error *err)
{
    arrow_table *table = file->state;
    const size_t width = table->layout.column_count;
    bool any = false;
    stop_reading(table);
    for (size_t i = first; i < end; i++) {
        stored_column *column = &table->stored[i];
        if (wanted[column->field])
            column->decoder = gb_arrow_decoder_new(&table->layout.columns[i], GB_COLUMN_IGNORED);
        any |= column->decoder != NULL;
    }
    if (!any)
        return GB_OK;
    GB_TRY(start_reading(file, 0, table->layout.groups, err));
    for (size_t rows = 0, cells = 0; rows < LEAST_SAMPLE_ROWS || cells < SAMPLE_CELLS;) {
        GB_TRY(decode_block(file, err));
        if (table->block_rows == 0)
            break;
        for (size_t i = 0; i < table->block_rows * width; i++) {
            const gb_datum cell = table->block[i];
            gb_typed_field_survey(&table->columns.fields[i % width], cell, file->options);
            cells += cell.type == GB_DATUM_LIST ? GB_MAX(cell.list.count, 1) : 1;
        }
        rows += table->block_rows;
    }
    return GB_OK;
}

/* Only columns that have no role yet need a sample. */
static gb_status survey(gb_row_file *file, gb_error *err)
{
    arrow_table *table = file->state;
    const size_t width = table->layout.column_count;
    GB_AUTO(gb_free) bool *wanted = gb_alloc(width, sizeof *wanted);
    for (size_t i = 0; i < width; i++)
        wanted[i] = !table->columns.fields[i].hidden;
    for (size_t i = 0; file->known && i < file->known->count; i++) {
        GB_AUTO(gb_free) char *key = gb_format(".%s", file->known->items[i].name);
        const size_t field = gb_typed_columns_find(&table->columns, key);
        if (field != GB_NO_COLUMN)
            wanted[field] = false;
    }
    if (file->known && (file->keeps_empty_rows || file->part.size > 0))
        return GB_OK;
    gb_status status = sample(file, wanted, 0, width, err);
    if (status != GB_MALFORMED)
        return status;
    /* A column with a fault may yet be ignored. If it is used, the fault comes up again. */
    for (size_t i = 0; i < width; i++) {
        status = sample(file, wanted, i, i + 1, err);
        if (status != GB_OK && status != GB_MALFORMED)
            return status;
    }
    return GB_OK;
}

static gb_status open_table(gb_row_file *file, gb_arrow_container container, gb_error *err)
{
    arrow_table *table = file->state = gb_alloc(1, sizeof *table);
    table->title = container == GB_ARROW_PARQUET ? "Parquet" : "Arrow";
    if (gb_arrow_load(&table->module, err) != GB_OK)
        return gb_explain(err, "can't read %s as %s", gb_input_name(file->input), table->title);
    table->splits = container != GB_ARROW_IPC_STREAM && gb_input_can_split(file->input);
    table->container = container;
    GB_TRY(gb_input_to_file(file->input, &table->bytes, err));
    const gb_arrow_bytes bytes = {container, gb_file_size(table->bytes), read_bytes, table};
    GB_TRY(check(file, table->module->open(&bytes, &table->arrow, &table->layout), err));
    const size_t width = table->layout.column_count;
    file->is_empty = width == 0 || table->layout.groups == 0;
    if (file->is_empty)
        return GB_OK;
    table->stored = gb_alloc(width, sizeof *table->stored);
    table->block_capacity = GB_MAX(BLOCK_CELLS / width, LEAST_BLOCK_ROWS);
    table->block = gb_alloc(table->block_capacity * width, sizeof *table->block);
    if (add_fields(file, err) != GB_OK)
        return gb_explain(err, "%s", gb_input_name(file->input));
    GB_TRY(survey(file, err));
    gb_typed_columns_publish(&table->columns, file);
    return GB_OK;
}

/* Row groups are taken to be of one size, which gives each to exactly one part. */
static size_t group_at(const arrow_table *table, uint64_t offset)
{
    const uint64_t size = gb_file_size(table->bytes);
    return (size_t)(((gb_wide)GB_MIN(offset, size) * table->layout.groups + size - 1) / size);
}

static gb_status table_use(gb_row_file *file, const gb_column_role *roles, gb_error *err)
{
    arrow_table *table = file->state;
    stop_reading(table);
    gb_typed_columns_use(&table->columns, roles);
    for (size_t i = 0; i < table->layout.column_count; i++) {
        const gb_typed_field *field = &table->columns.fields[table->stored[i].field];
        const gb_arrow_column *column = &table->layout.columns[i];
        if (field->role != GB_COLUMN_IGNORED &&
            !(table->stored[i].decoder = gb_arrow_decoder_new(column, field->role)))
            return gb_fail(err, GB_UNSUPPORTED,
                           "%s: column '%.60s' has the type %.80s, which is not supported; convert "
                           "it, or name it in --ignore",
                           gb_input_name(file->input), field->profile.name, column->type_name);
    }
    const gb_row_part *part = &file->part;
    const size_t first = group_at(table, part->offset);
    file->line = table->module->rows_before(table->arrow, first);
    if (gb_has(part->layout, "rows_before")) {
        gb_array before;
        GB_TRY(gb_node_array(gb_field(part->layout, "rows_before"), GB_UINT64, &before, err));
        file->line = first < before.count ? ((const uint64_t *)before.data)[first] : 0;
    }
    return start_reading(
        file, first, part->size ? group_at(table, part->offset + part->size) : table->layout.groups,
        err);
}

static gb_status table_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    arrow_table *table = file->state;
    if (table->next_row == table->block_rows)
        GB_TRY(decode_block(file, err));
    row->ended = table->block_rows == 0;
    if (row->ended)
        return GB_OK;
    file->line++;
    const gb_datum *cells = table->block + table->next_row++ * table->columns.count;
    return gb_typed_columns_row(&table->columns, file, cells, row, err);
}

static void table_close(gb_row_file *file)
{
    arrow_table *table = file->state;
    if (!table)
        return;
    stop_reading(table);
    if (table->arrow)
        table->module->close(table->arrow);
    gb_file_destroy(&table->bytes);
    gb_arrow_scratch_clear(&table->scratch);
    gb_typed_columns_clear(&table->columns);
    free(table->stored);
    free(table->block);
    gb_free(&file->state);
}

/* An Arrow file's footer doesn't count rows, and a part needs their numbers for its errors. */
static bool table_layout(const gb_row_file *file, gb_node map)
{
    arrow_table *table = file->state;
    if (!table->splits || table->container == GB_ARROW_PARQUET)
        return table->splits;
    const size_t groups = table->layout.groups;
    GB_AUTO(gb_free) uint64_t *before = gb_alloc(groups + 1, sizeof *before);
    for (size_t i = 0; i + 1 < groups; i++) {
        if (table->module->count_rows(table->arrow, i, &before[i + 1]))
            return false;
        before[i + 1] += before[i];
    }
    gb_put_plain_array(map, "rows_before",
                       (gb_array){.dtype = GB_UINT64, .data = before, .count = groups});
    return true;
}

static gb_fit parquet_recognise(gb_view head)
{
    const bool marked = gb_view_starts(head, "PAR1") || gb_view_starts(head, "PARE");
    /* A table's first column may have such a name. */
    return marked && (head.data[4] == '\x15' || memchr(head.data, 0, head.size)) ? GB_FIT_SURE
                                                                                 : GB_FIT_NONE;
}

static gb_status parquet_open(gb_row_file *file, gb_error *err)
{
    return open_table(file, GB_ARROW_PARQUET, err);
}

static gb_fit arrow_recognise(gb_view head)
{
    const bool marked = gb_view_starts(head, "ARROW1") && head.size > 6 && head.data[6] == '\0';
    return marked || gb_view_starts(head, STREAM_MARK) ? GB_FIT_SURE : GB_FIT_NONE;
}

static gb_status arrow_open(gb_row_file *file, gb_error *err)
{
    gb_view head;
    GB_TRY(gb_input_peek(file->input, strlen(STREAM_MARK), &head, err));
    return open_table(
        file, gb_view_starts(head, STREAM_MARK) ? GB_ARROW_IPC_STREAM : GB_ARROW_IPC_FILE, err);
}

const gb_row_format gb_parquet_format = {
    "parquet",
    "Parquet",
    .binary = true,
    .recognise = parquet_recognise,
    .open = parquet_open,
    .use = table_use,
    .next = table_next,
    .close = table_close,
    .layout = table_layout,
};

const gb_row_format gb_arrow_format = {
    "arrow",
    "Arrow",
    .binary = true,
    .recognise = arrow_recognise,
    .open = arrow_open,
    .use = table_use,
    .next = table_next,
    .close = table_close,
    .layout = table_layout,
};
