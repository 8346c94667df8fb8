#include "formats/graphs/edge_reader.h"

#include "common/base/decimal.h"
#include "common/base/memory.h"

#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

typedef struct {
    gb_list_rows rows;
    gb_edge_columns columns;
    gb_node_names *nodes;
    char *respelled;
} edge_file;

static void close_file(edge_file *file)
{
    gb_list_rows_close(&file->rows);
    gb_edge_columns_release(&file->columns);
    gb_free(&file->respelled);
}

void gb_node_names_release(gb_node_names *nodes)
{
    gb_vocabulary_destroy(&nodes->names);
    gb_free(&nodes->spellings);
}

static bool has_white_space(gb_view name)
{
    bool found = false;
    for (size_t i = 0; i < name.size; i++)
        found |= (unsigned char)name.data[i] <= ' ';
    return found;
}

/* The vector formats end a name at white space. */
static gb_view respell(edge_file *file, gb_view name)
{
    file->respelled = gb_resize(file->respelled, name.size + GB_INPUT_PADDING, 1);
    memset(file->respelled + name.size, 0, GB_INPUT_PADDING);
    for (size_t i = 0; i < name.size; i++)
        file->respelled[i] = (char)((unsigned char)name.data[i] <= ' ' ? '_' : name.data[i]);
    return (gb_view){file->respelled, name.size};
}

static gb_status make_room(gb_node_names *nodes, gb_error *err)
{
    const size_t capacity = 2 * nodes->capacity + 1;
    uint64_t *spellings = reallocarray(nodes->spellings, capacity, sizeof *spellings);
    if (!spellings)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for more than %zu nodes", nodes->capacity);
    nodes->spellings = spellings;
    nodes->capacity = capacity;
    return GB_OK;
}

static gb_status read_node(edge_file *file, size_t column, uint32_t *id, gb_error *err)
{
    const gb_record *row = &file->rows.row;
    if (column >= row->count || row->cells[column].size == 0)
        return gb_list_rows_fail(&file->rows, column, err,
                                 "a node is missing; an edge is two names, separated by %s",
                                 gb_list_rows_separators(&file->rows));
    const gb_view name = row->cells[column];
    const uint64_t spelling = has_white_space(name) ? XXH3_64bits(name.data, name.size) | 1 : 0;
    const gb_view written = spelling ? respell(file, name) : name;
    gb_node_names *nodes = file->nodes;
    const uint32_t known = gb_vocabulary_size(nodes->names);
    if (known == nodes->capacity)
        GB_TRY(make_room(nodes, err));
    GB_TRY(gb_vocabulary_add(nodes->names, &written, 1, id, err));
    if (*id == known)
        nodes->spellings[known] = spelling;
    if (nodes->spellings[*id] != spelling)
        return gb_list_rows_fail(&file->rows, column, err,
                                 "'%.*s' and an earlier node would both be written as '%.60s', "
                                 "since a model's names have '_' for white space; rename one",
                                 (int)GB_MIN(name.size, 60), name.data,
                                 gb_vocabulary_word(nodes->names, *id));
    return GB_OK;
}

/* NetworkX writes an edge's attributes as a dictionary: a b {'weight': 3, 'kind': 'x'}. */
static gb_status read_attributes(const edge_file *file, double *weight, gb_error *err)
{
    static const char key[] = "'weight':";
    const gb_record *row = &file->rows.row;
    for (size_t i = 2; i < row->count; i++) {
        gb_view cell = row->cells[i];
        const char *at = memmem(cell.data, cell.size, key, strlen(key));
        if (!at)
            continue;
        at += strlen(key);
        if (at == cell.data + cell.size && i + 1 < row->count)
            at = (cell = row->cells[++i]).data;
        const char *call = memchr(at, '(', strcspn(at, ",}\r\n")); /* np.float64(0.5) */
        const char *number = call ? call + 1 : at;
        char *end = NULL;
        *weight = gb_decimal_parse(number, &end);
        if (end == number || end > cell.data + cell.size)
            return gb_list_rows_fail(&file->rows, i, err, "the weight is not a number");
    }
    return GB_OK;
}

static gb_status read_weight(const edge_file *file, double *weight, gb_error *err)
{
    const gb_list_rows *rows = &file->rows;
    const gb_edge_columns *columns = &file->columns;
    const size_t column = columns->weight;
    const bool given = column < rows->row.count && rows->row.cells[column].size > 0;
    *weight = 1;
    if (given && rows->row.cells[column].data[0] == '{') {
        GB_TRY(read_attributes(file, weight, err));
    } else if (rows->row.count > columns->most_cells) {
        return gb_list_rows_fail(
            rows, columns->most_cells, err,
            "the row has %zu cells between %s, and %zu is the most; quote names "
            "that hold those%s",
            rows->row.count, gb_list_rows_separators(rows), columns->most_cells,
            columns->source_name ? "" : ", or pass --weight 3 or --weight none");
    } else if (given && gb_list_rows_number(rows, column, columns->notation, "weight", weight,
                                            err) != GB_OK) {
        const gb_error cause = *err;
        return gb_fail(err, GB_MALFORMED, "%s; %s", cause.text,
                       gb_cell_read(rows->row.cells[column], columns->notation, weight) ==
                               GB_CELL_AMBIGUOUS
                           ? "see --decimal"
                           : "if the column holds no weights, pass --weight none");
    }
    if (!(*weight >= 0 && *weight <= FLT_MAX))
        return gb_list_rows_fail(rows, column, err, "the weight %g is %s", *weight,
                                 *weight < 0 ? "negative; to leave weights out, pass --weight none"
                                             : "too large");
    return GB_OK;
}

/* As it does where files were joined. */
static bool repeats_header(const edge_file *file)
{
    const gb_edge_columns *columns = &file->columns;
    const gb_record *row = &file->rows.row;
    return columns->source_name && row->count == columns->most_cells &&
           gb_view_equals(row->cells[columns->source], columns->source_name) &&
           gb_view_equals(row->cells[columns->target], columns->target_name) &&
           gb_list_rows_kind(&file->rows, columns->weight) != GB_CELL_NUMBER;
}

gb_status gb_read_edges(const char *path, const gb_edge_format *format, gb_node_names *nodes,
                        gb_edge_sink sink, gb_error *err)
{
    GB_AUTO(close_file) edge_file file = {.nodes = nodes};
    if (!nodes->names)
        nodes->names = gb_vocabulary_new();
    GB_TRY(gb_list_rows_open(&file.rows, path,
                             format->reading.separator ? *gb_read_separator(&format->reading) : 0,
                             sink.watcher, err));
    GB_TRY(gb_edge_columns_find(&file.rows, format, &file.columns, err));
    for (bool any = false;;) {
        GB_TRY(gb_list_rows_next(&file.rows, err));
        if (file.rows.row.count == 0)
            return any ? GB_OK
                       : gb_fail(err, GB_MALFORMED, "%s has no edges", gb_input_name_of(path));
        if (repeats_header(&file))
            continue;
        gb_edge edge = {0};
        GB_TRY(read_node(&file, file.columns.source, &edge.source, err));
        GB_TRY(read_node(&file, file.columns.target, &edge.target, err));
        GB_TRY(read_weight(&file, &edge.weight, err));
        GB_TRY(sink.take(sink.watcher.context, edge, err));
        any = true;
    }
}
