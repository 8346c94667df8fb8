#include "formats/arrow/sparse.h"

#include "formats/arrow/format.h"
#include "formats/tabular/sparse_row.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A key of the schema's metadata. */
#define MARK "gradbus:sparse"

enum { INDICES, VALUES, LABEL, WEIGHT, PARTS };

static gb_column parts[PARTS] = {{"indices"}, {"values"}, {"label"}, {"weight"}};

typedef struct {
    gb_row_file table;
    size_t places[PARTS];
    gb_sparse_row features;
} sparse_file;

static gb_fit sparse_recognise(gb_view head)
{
    static const char stored[] = "\x0E\0\0\0" MARK; /* after its length, and before a NUL */
    return memmem(head.data, head.size, stored, sizeof stored) ? gb_arrow_format.recognise(head)
                                                               : GB_FIT_NONE;
}

static gb_status sparse_open(gb_row_file *file, gb_error *err)
{
    static const gb_columns known = {parts, PARTS, LABEL};
    sparse_file *sparse = file->state = gb_alloc(1, sizeof *sparse);
    gb_row_file *table = &sparse->table;
    *table = *file;
    table->state = NULL;
    table->known = &known; /* so that no list is taken for a vector */
    GB_TRY(gb_arrow_format.open(table, err));
    if (table->is_empty)
        return GB_OK;
    gb_column_role roles[PARTS] = {0};
    for (size_t part = 0; part < PARTS; part++)
        sparse->places[part] = GB_NO_COLUMN;
    for (size_t i = 0; i < table->width; i++) {
        size_t part = 0;
        while (part < PARTS && strcmp(table->columns[i].name, parts[part].name) != 0)
            part++;
        if (part == PARTS)
            return gb_fail(err, GB_MALFORMED,
                           "%s has a column '%.60s', but a sparse matrix has only indices, values, "
                           "label and weight",
                           gb_input_name(file->input), table->columns[i].name);
        sparse->places[part] = i;
        roles[i] = GB_COLUMN_NUMERIC;
    }
    if (sparse->places[INDICES] == GB_NO_COLUMN)
        return gb_fail(err, GB_MALFORMED, "%s has no column 'indices'", gb_input_name(file->input));
    return gb_arrow_format.use(table, roles, err);
}

static double number_of(const gb_datum *cell)
{
    return cell->type == GB_DATUM_REAL       ? cell->real
           : cell->type == GB_DATUM_INTEGER  ? (double)cell->integer
           : cell->type == GB_DATUM_UNSIGNED ? (double)cell->natural
           : cell->type == GB_DATUM_BOOLEAN  ? (double)cell->boolean
                                             : NAN;
}

/* Without `values`, all are 1. */
static gb_status read_features(gb_row_file *file, const gb_datum *indices, const gb_datum *values,
                               gb_example *example, gb_error *err)
{
    gb_sparse_row *features = &((sparse_file *)file->state)->features;
    if (indices->type != GB_DATUM_LIST ||
        (values && (values->type != GB_DATUM_LIST || values->list.count != indices->list.count)))
        return gb_row_file_fail(file, GB_NO_COLUMN, err,
                                "indices and values must be lists of one length");
    gb_sparse_row_reserve(features, indices->list.count);
    for (size_t i = 0; i < indices->list.count; i++) {
        const gb_datum *index = &indices->list.items[i];
        if (index->type != GB_DATUM_UNSIGNED &&
            (index->type != GB_DATUM_INTEGER || index->integer < 0))
            return gb_row_file_fail(file, GB_NO_COLUMN, err, "an index is no integer from 0 up");
        features->keys[i] = index->natural;
        features->values[i] = values ? number_of(&values->list.items[i]) : 1;
        if (!(fabs(features->values[i]) <= FLT_MAX))
            return gb_row_file_fail(file, GB_NO_COLUMN, err, "a value is no finite number");
    }
    return gb_sparse_row_merge(features, indices->list.count, file, example, err);
}

static gb_status sparse_next(gb_row_file *file, gb_row *row, gb_error *err)
{
    sparse_file *sparse = file->state;
    gb_row cells = {sparse->table.is_empty};
    if (!cells.ended)
        GB_TRY(gb_arrow_format.next(&sparse->table, &cells, err));
    file->line = sparse->table.line;
    row->ended = cells.ended;
    if (row->ended)
        return GB_OK;
    const gb_datum *found[PARTS];
    for (size_t part = 0; part < PARTS; part++)
        found[part] =
            sparse->places[part] == GB_NO_COLUMN ? NULL : &cells.data[sparse->places[part]];
    row->label = found[LABEL] ? number_of(found[LABEL]) : NAN;
    row->weight = found[WEIGHT] ? number_of(found[WEIGHT]) : 1;
    if (!file->keeps_empty_rows && !isfinite(row->label))
        return gb_row_file_fail(file, GB_NO_COLUMN, err, "the label must be a number");
    if (!(row->weight >= 0 && row->weight <= FLT_MAX))
        return gb_row_file_fail(file, GB_NO_COLUMN, err, "the weight must be a number from 0 up");
    return read_features(file, found[INDICES], found[VALUES], &row->example, err);
}

static void sparse_close(gb_row_file *file)
{
    sparse_file *sparse = file->state;
    gb_arrow_format.close(&sparse->table);
    for (size_t i = 0; i < sparse->table.width; i++)
        free((char *)sparse->table.columns[i].name);
    free(sparse->table.columns);
    gb_sparse_row_clear(&sparse->features);
    gb_free(&file->state);
}

static bool sparse_layout(const gb_row_file *file, gb_node map)
{
    return gb_arrow_format.layout(&((const sparse_file *)file->state)->table, map);
}

const gb_row_format gb_sparse_arrow_format = {
    "arrow-sparse",
    "sparse Arrow",
    .sparse = true,
    .binary = true,
    .recognise = sparse_recognise,
    .open = sparse_open,
    .next = sparse_next,
    .close = sparse_close,
    .layout = sparse_layout,
};
