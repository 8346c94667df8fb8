#include "backup/export.h"

#include "backup/export/update.h"
#include "common/system/json.h"
#include "formats/tensors/npy.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

struct import_file {
    const char *path;
    int fd;
    gb_safetensors *tensors; /* NULL for .npy */
    gb_npy values;
    gb_tensor offsets, cols, defaults; /* of a sparse matrix */
    gb_shape shape;
    export_metadata metadata; /* empty unless it is an export, and is read as what it holds */
    bool is_table;
    table_file table;
    gb_msg *notes; /* what the export kept beside the values, as fields of the creating request */
};

void import_file_destroy(import_file **fromp)
{
    import_file *from = *fromp;
    if (!from)
        return;
    if (from->fd >= 0)
        close(from->fd);
    gb_safetensors_destroy(&from->tensors);
    gb_msg_destroy(&from->notes);
    gb_free(fromp);
}

/* Where a row's entries start and end. */
static gb_status read_span(const import_file *from, uint64_t row, uint64_t span[2], gb_error *err)
{
    const uint64_t total = from->cols.shape[0];
    GB_TRY(gb_safetensors_read(from->tensors, &from->offsets, row, 2, span, err));
    if (span[0] > span[1] || span[1] > total || (row == 0 && span[0] != 0) ||
        (row + 1 == from->shape.rows && span[1] != total))
        return gb_fail(err, GB_MALFORMED, "%s: the offsets of row %" PRIu64 " are damaged",
                       from->path, row);
    return GB_OK;
}

static gb_status check_sparse_rows(const import_file *from, gb_error *err)
{
    for (uint64_t row = 0; row < from->shape.rows; row++) {
        uint64_t span[2];
        GB_TRY(read_span(from, row, span, err));
        if (check_ids_differ(from->tensors, &from->cols, span[0], span[1] - span[0], err) != GB_OK)
            return gb_explain(err, "%s, the columns of row %" PRIu64, from->path, row);
    }
    return GB_OK;
}

static gb_status find_sparse(import_file *from, gb_error *err)
{
    const gb_tensor *values = &from->values.tensor;
    GB_TRY(gb_safetensors_find(from->tensors, "offsets", &from->offsets, err));
    GB_TRY(gb_safetensors_find(from->tensors, "cols", &from->cols, err));
    GB_TRY(gb_safetensors_find(from->tensors, "defaults", &from->defaults, err));
    gb_tensor_widen(&from->defaults);
    gb_number cols = gb_integer(0);
    if (from->metadata.cols)
        GB_TRY(gb_number_parse(from->metadata.cols, &cols, err));
    from->shape = (gb_shape){values->dtype, true, from->defaults.shape[0], (uint64_t)cols.integer};
    const bool flat = from->offsets.rank == 1 && from->cols.rank == 1 && from->defaults.rank == 1 &&
                      values->rank == 1;
    if (!flat || from->offsets.dtype != GB_INT64 ||
        (from->cols.dtype != GB_UINT64 && from->cols.dtype != GB_INT64) ||
        from->defaults.dtype != values->dtype || from->cols.shape[0] != values->shape[0] ||
        from->offsets.shape[0] != from->shape.rows + 1)
        return gb_fail(err, GB_MALFORMED, "%s: the tensors of the sparse matrix don't fit together",
                       from->path);
    return check_sparse_rows(from, err);
}

/* Libraries drop the metadata when they save what they have loaded. Such a file's `values` alone
 * would pass for a dense matrix. */
static gb_status check_values_stand_alone(const import_file *from, gb_error *err)
{
    static const char *const indexes[] = {"keys", "offsets"};
    gb_tensor index;
    for (size_t i = 0; i < GB_COUNT(indexes); i++)
        if (gb_safetensors_find(from->tensors, indexes[i], &index, err) != GB_NOT_FOUND)
            return gb_fail(err, GB_MALFORMED,
                           "%s has '%s', but not the metadata that 'gradbus export' wrote; save it "
                           "with that, or choose one tensor with --tensor",
                           from->path, indexes[i]);
    return GB_OK;
}

static gb_status open_tensors(import_file *from, const char *tensor_name, gb_error *err)
{
    GB_TRY(gb_safetensors_open(from->path, &from->tensors, err));
    export_metadata metadata = {""};
    if (!tensor_name && export_metadata_read(from->tensors, &metadata, err) != GB_OK)
        return gb_explain(err, "%s, the metadata", from->path);
    from->is_table = strcmp(metadata.format, TABLE_FILE_FORMAT) == 0 ||
                     strcmp(metadata.format, DELTA_FILE_FORMAT) == 0;
    if (from->is_table || strcmp(metadata.format, MATRIX_FILE_FORMAT) == 0)
        from->metadata = metadata;
    if (from->is_table)
        return table_file_open(&from->table, from->tensors, &metadata, from->path, err);
    if (from->metadata.format)
        GB_TRY(gb_safetensors_expect(from->tensors, metadata.format, EXPORT_FILE_VERSION, err));
    else if (!tensor_name)
        GB_TRY(check_values_stand_alone(from, err));
    const gb_status status = gb_safetensors_find(
        from->tensors, tensor_name ? tensor_name : "values", &from->values.tensor, err);
    return status == GB_NOT_FOUND ? gb_explain(err, "choose one with --tensor") : status;
}

static gb_status find_shape(import_file *from, gb_error *err)
{
    gb_tensor *tensor = &from->values.tensor;
    gb_tensor_widen(tensor);
    if (tensor->dtype > GB_INT64)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s holds %s; save it as float32, float64, int32 or int64", from->path,
                       gb_dtype_name(tensor->dtype));
    if (from->metadata.sparse && strcmp(from->metadata.sparse, "true") == 0)
        return find_sparse(from, err);
    if (tensor->rank < 1 || tensor->rank > 2 || gb_tensor_bytes(tensor) == 0)
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s: a matrix needs 1 or 2 axes and some values",
                       from->path);
    from->shape = (gb_shape){tensor->dtype, false, tensor->rank == 2 ? tensor->shape[0] : 1,
                             tensor->shape[tensor->rank - 1]};
    return GB_OK;
}

static gb_status read_notes(const import_file *from, gb_error *err)
{
    const char *settings = from->metadata.settings;
    const gb_node request = gb_root(from->notes);
    GB_AUTO_MSG *parsed = NULL;
    if (settings && *settings && gb_json_parse(settings, strlen(settings), &parsed, err) != GB_OK)
        return gb_explain(err, "%s has damaged settings", from->path);
    gb_put_copy(request, "settings", gb_root(parsed));
    if (from->is_table)
        GB_TRY(table_file_put_spread(&from->table, request, err));
    gb_tensor names;
    if (!from->metadata.format || gb_safetensors_find(from->tensors, "row_names", &names, err))
        return GB_OK;
    const uint64_t bytes = gb_tensor_bytes(&names);
    if (bytes > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "%s has row names over the limit of %" PRIu64 " bytes", from->path,
                       GB_MAX_VALUE_BYTES);
    return gb_read_at(from->fd, from->path, gb_put_new_array(request, "row_names", GB_UINT8, bytes),
                      bytes, names.offset, err);
}

gb_status import_file_open(const char *path, const char *tensor_name, import_file **fromp,
                           gb_error *err)
{
    char head[16];
    import_file *from = *fromp = gb_alloc(1, sizeof *from);
    *from = (import_file){path, .notes = gb_msg_new()};
    from->fd = open(from->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const ssize_t got = from->fd < 0 ? -1 : pread(from->fd, head, sizeof head, 0);
    if (got < 0 && errno == ESPIPE)
        return gb_fail(err, GB_UNSUPPORTED, "%s is a pipe; save it to a file first", from->path);
    if (got < 0)
        return gb_fail_errno(err, "can't read %s", from->path);
    if (gb_npy_recognise(head, (size_t)got)) {
        if (tensor_name)
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "%s is .npy, whose one array has no name; leave out --tensor", path);
        GB_TRY(gb_npy_read_header(from->fd, path, &from->values, err));
    } else if (gb_safetensors_recognise(head, (size_t)got)) {
        GB_TRY(open_tensors(from, tensor_name, err));
    } else {
        return gb_fail(err, GB_MALFORMED,
                       "%s is neither .npy nor safetensors; unpack an .npz or .gz first", path);
    }
    if (!from->is_table)
        GB_TRY(find_shape(from, err));
    return read_notes(from, err);
}

/* A run of a dense array's elements that is a rectangle too: whole rows, or a part of one. */
typedef struct {
    uint64_t row, rows, col, cols;
} matrix_block;

/* Goes through a `rows` by `cols` array in row-major order, from a block of zeros on. */
static bool matrix_block_next(matrix_block *block, uint64_t rows, uint64_t cols)
{
    block->col += block->cols;
    if (block->col == cols) {
        block->col = 0;
        block->row += block->rows;
    }
    block->cols = GB_MIN(cols - block->col, BLOCK_ELEMENTS);
    block->rows =
        GB_MIN(rows - block->row, BLOCK_ELEMENTS / GB_MAX(GB_MIN(cols, BLOCK_ELEMENTS), 1));
    return block->rows > 0;
}

/* Brings a block from the file's order of bytes and axes into ours. */
static void normalise(const import_file *from, matrix_block block, const char *read, char *values)
{
    const size_t size = gb_dtype_size(from->shape.dtype);
    for (size_t i = 0; i < block.rows * block.cols; i++) {
        const size_t at =
            from->values.column_major ? i % block.cols * block.rows + i / block.cols : i;
        for (size_t byte = 0; byte < size; byte++)
            values[at * size + byte] =
                read[i * size + (from->values.big_endian ? size - 1 - byte : byte)];
    }
}

static gb_status load_dense(const import_file *from, gb_matrix *matrix, gb_error *err)
{
    const bool turned = from->values.column_major;
    const bool as_is = !turned && !from->values.big_endian;
    const uint64_t outer = turned ? from->shape.cols : from->shape.rows;
    const uint64_t inner = turned ? from->shape.rows : from->shape.cols;
    GB_AUTO(gb_free) uint64_t *rows = gb_resize(NULL, BLOCK_ELEMENTS, sizeof *rows);
    GB_AUTO(gb_free) char *read = gb_resize(NULL, BLOCK_ELEMENTS, sizeof(uint64_t));
    GB_AUTO(gb_free) char *values = gb_resize(NULL, BLOCK_ELEMENTS, sizeof(uint64_t));
    for (matrix_block block = {0}; matrix_block_next(&block, outer, inner);) {
        GB_TRY(gb_tensor_read(from->fd, from->path, &from->values.tensor,
                              block.row * inner + block.col, block.rows * block.cols, read, err));
        if (!as_is)
            normalise(from, block, read, values);
        const matrix_block to =
            turned ? (matrix_block){block.col, block.cols, block.row, block.rows} : block;
        for (size_t i = 0; i < to.rows; i++)
            rows[i] = to.row + i;
        const gb_cells cells = {rows, to.rows, NULL, to.col, to.cols};
        GB_TRY(gb_matrix_start_write(matrix, GB_WRITE_SET, &cells, as_is ? read : values, err));
    }
    return gb_matrix_wait(matrix, err);
}

static gb_status load_sparse(const import_file *from, gb_matrix *matrix, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *cols = gb_resize(NULL, BLOCK_ELEMENTS, sizeof *cols);
    GB_AUTO(gb_free) void *values = gb_resize(NULL, BLOCK_ELEMENTS, sizeof(uint64_t));
    for (uint64_t row = 0; row < from->shape.rows; row++) {
        uint64_t span[2];
        GB_TRY(read_span(from, row, span, err));
        GB_TRY(gb_safetensors_read(from->tensors, &from->defaults, row, 1, values, err));
        const gb_value args[] = {{GB_UINT64, GB_SCALAR, &row},
                                 {from->shape.dtype, GB_SCALAR, values}};
        if (memcmp(values, &(uint64_t){0}, gb_dtype_size(from->shape.dtype)) != 0)
            GB_TRY(gb_matrix_psf(matrix, "fill", args, GB_COUNT(args), NULL, err));
        for (uint64_t at = span[0]; at < span[1]; at += BLOCK_ELEMENTS) {
            const gb_cells cells = {&row, 1, cols, 0, GB_MIN(span[1] - at, BLOCK_ELEMENTS)};
            GB_TRY(gb_safetensors_read(from->tensors, &from->cols, at, cells.col_count, cols, err));
            GB_TRY(gb_safetensors_read(from->tensors, &from->values.tensor, at, cells.col_count,
                                       values, err));
            GB_TRY(gb_matrix_start_write(matrix, GB_WRITE_SET, &cells, values, err));
        }
    }
    return gb_matrix_wait(matrix, err);
}

void import_file_describe(const import_file *from, gb_node map)
{
    if (from->is_table)
        table_file_describe(&from->table, map);
    else
        gb_shape_write(&from->shape, map);
}

static gb_status load(gb_client *client, const import_file *from, const char *name, gb_error *err)
{
    gb_msg *request = gb_request_named(from->is_table ? "create_table" : "create_matrix", name);
    import_file_describe(from, gb_root(request));
    gb_put_fields(gb_root(request), gb_root(from->notes));
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(client, request, &reply, err));
    if (from->is_table)
        return table_file_load(&from->table, client, gb_root(reply), err);
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = NULL;
    GB_TRY(gb_matrix_adopt(client, gb_root(reply), &matrix, err));
    return from->shape.sparse ? load_sparse(from, matrix, err) : load_dense(from, matrix, err);
}

gb_status import_object(gb_client *client, const import_file *from, const char *name, bool replace,
                        const backup_hooks *hooks, gb_error *err)
{
    if (!replace)
        GB_TRY(gb_client_check_name_is_free(client, name, err));
    cleanup_list own, *list = backup_begin(client, hooks, &own);
    const char *draft = cleanup_list_name_draft(list);
    gb_status status = load(client, from, draft, err);
    if (status == GB_OK)
        status = gb_rename(client, draft, name, replace, err);
    return backup_end(client, hooks, list, status);
}

gb_status import_file_check_use(const import_file *from, bool update, gb_error *err)
{
    const bool is_delta = from->is_table && from->table.since.count;
    if (is_delta == update)
        return GB_OK;
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   update ? "%s is not a delta; import it without --update"
                          : "%s is a delta; apply it to a table with --update",
                   from->path);
}

gb_status import_update(gb_client *client, const import_file *from, const char *name, gb_error *err)
{
    GB_TRY(import_file_check_use(from, true, err));
    return table_update(&from->table, client, name, err) == GB_OK
               ? GB_OK
               : gb_explain(err, "%s", from->path);
}
