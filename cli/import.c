#include "cli/commands.h"
#include "cli/janitor.h"
#include "cli/matrix_file.h"
#include "cli/table_file.h"
#include "common/json.h"
#include "learn/npy.h"
#include "protocol/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

typedef struct {
    const char *path;
    int fd;
    gb_safetensors *tensors; /* NULL for .npy */
    gb_npy values;
    gb_tensor offsets, cols, defaults; /* of a sparse matrix */
    gb_shape shape;
    bool is_table;
    table_file table;
} source;

static void close_source(source *from)
{
    if (from->fd >= 0)
        close(from->fd);
    gb_safetensors_destroy(&from->tensors);
}

/* Absent unless `export` wrote the file, and it is read as what it holds. */
static gb_node metadata_of(const source *from)
{
    const gb_node metadata = from->tensors ? gb_safetensors_metadata(from->tensors) : (gb_node){0};
    const bool ours = from->is_table || strcmp(gb_str(metadata, "format"), MATRIX_FILE_FORMAT) == 0;
    return ours ? metadata : (gb_node){0};
}

static gb_status find_sparse(source *from, gb_error *err)
{
    const gb_tensor *values = &from->values.tensor;
    GB_TRY(gb_safetensors_find(from->tensors, "offsets", &from->offsets, err));
    GB_TRY(gb_safetensors_find(from->tensors, "cols", &from->cols, err));
    GB_TRY(gb_safetensors_find(from->tensors, "defaults", &from->defaults, err));
    gb_number cols = gb_integer(0);
    if (gb_has(metadata_of(from), "cols"))
        GB_TRY(gb_number_parse(gb_str(metadata_of(from), "cols"), &cols, err));
    from->shape = (gb_shape){values->dtype, true, from->defaults.shape[0], (uint64_t)cols.integer};
    const bool flat = from->offsets.rank == 1 && from->cols.rank == 1 && from->defaults.rank == 1 &&
                      values->rank == 1;
    if (!flat || from->offsets.dtype != GB_INT64 || from->cols.dtype != GB_UINT64 ||
        from->defaults.dtype != values->dtype || from->cols.shape[0] != values->shape[0] ||
        from->offsets.shape[0] != from->shape.rows + 1)
        return gb_fail(err, GB_MALFORMED, "%s: the tensors of the sparse matrix don't fit together",
                       from->path);
    return GB_OK;
}

static gb_status open_source(source *from, const char *tensor_name, gb_error *err)
{
    char head[16];
    from->fd = open(from->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const ssize_t got = from->fd < 0 ? -1 : pread(from->fd, head, sizeof head, 0);
    if (got < 0 && errno == ESPIPE)
        return gb_fail(err, GB_UNSUPPORTED, "%s is a pipe; save it to a file first", from->path);
    if (got < 0)
        return gb_fail_errno(err, "can't read %s", from->path);
    gb_tensor *tensor = &from->values.tensor;
    if (gb_npy_recognise(head, (size_t)got)) {
        GB_TRY(gb_npy_read_header(from->fd, from->path, &from->values, err));
    } else if (gb_safetensors_recognise(head, (size_t)got)) {
        GB_TRY(gb_safetensors_open(from->path, &from->tensors, err));
        const char *format = gb_str(gb_safetensors_metadata(from->tensors), "format");
        from->is_table = !tensor_name && strcmp(format, TABLE_FILE_FORMAT) == 0;
        if (from->is_table)
            return table_file_open(&from->table, from->tensors, from->path, err);
        if (gb_safetensors_find(from->tensors, tensor_name ? tensor_name : "values", tensor, err) !=
            GB_OK)
            return err->code == GB_NOT_FOUND ? gb_explain(err, "choose one with --tensor")
                                             : err->code;
    } else {
        return gb_fail(err, GB_MALFORMED,
                       "%s is neither .npy nor safetensors; unpack an .npz or .gz first",
                       from->path);
    }
    if (tensor->dtype > GB_INT64)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s holds %s; save it as float32, float64, int32 or int64", from->path,
                       gb_dtype_name(tensor->dtype));
    const gb_node metadata = metadata_of(from);
    if (metadata.value && strcmp(gb_str(metadata, "format_version"), MATRIX_FILE_VERSION) != 0)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "%s has format version %s, and this release reads %s", from->path,
                       gb_str(metadata, "format_version"), MATRIX_FILE_VERSION);
    if (strcmp(gb_str(metadata, "sparse"), "true") == 0)
        return find_sparse(from, err);
    if (tensor->rank < 1 || tensor->rank > 2 || gb_tensor_bytes(tensor) == 0)
        return gb_fail(err, GB_SHAPE_MISMATCH, "%s: a matrix needs 1 or 2 axes and some values",
                       from->path);
    from->shape = (gb_shape){tensor->dtype, false, tensor->rank == 2 ? tensor->shape[0] : 1,
                             tensor->shape[tensor->rank - 1]};
    return GB_OK;
}

/* Brings a block from the file's order of bytes and axes into ours. */
static void normalise(const source *from, matrix_block block, const char *read, char *values)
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

static gb_status load_dense(const source *from, gb_matrix *matrix, gb_error *err)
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
        const gb_cells cells = matrix_block_cells(
            turned ? (matrix_block){block.col, block.cols, block.row, block.rows} : block, rows);
        GB_TRY(gb_matrix_start_write(matrix, GB_WRITE_SET, &cells, as_is ? read : values, err));
    }
    return gb_matrix_wait(matrix, err);
}

static gb_status load_sparse(const source *from, gb_matrix *matrix, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *cols = gb_resize(NULL, BLOCK_ELEMENTS, sizeof *cols);
    GB_AUTO(gb_free) void *values = gb_resize(NULL, BLOCK_ELEMENTS, sizeof(uint64_t));
    const uint64_t total = from->cols.shape[0];
    for (uint64_t row = 0; row < from->shape.rows; row++) {
        uint64_t span[2];
        GB_TRY(gb_safetensors_read(from->tensors, &from->offsets, row, 2, span, err));
        if (span[0] > span[1] || span[1] > total || (row == 0 && span[0] != 0) ||
            (row + 1 == from->shape.rows && span[1] != total))
            return gb_fail(err, GB_MALFORMED, "%s: the offsets of row %" PRIu64 " are damaged",
                           from->path, row);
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

/* Adds what `export` kept beside the values. */
static gb_status put_notes(const source *from, gb_node request, gb_error *err)
{
    const char *settings = gb_str(metadata_of(from), "settings");
    GB_AUTO_MSG *parsed = NULL;
    if (*settings && gb_json_parse(settings, strlen(settings), &parsed, err) != GB_OK)
        return gb_explain(err, "%s has damaged settings", from->path);
    gb_put_copy(request, "settings", gb_root(parsed));
    gb_tensor names;
    if (!metadata_of(from).value || gb_safetensors_find(from->tensors, "row_names", &names, err))
        return GB_OK;
    const uint64_t bytes = gb_tensor_bytes(&names);
    if (bytes > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "%s has row names over the limit of %" PRIu64 " bytes", from->path,
                       GB_MAX_VALUE_BYTES);
    return gb_read_at(from->fd, from->path, gb_put_new_array(request, "row_names", GB_UINT8, bytes),
                      bytes, names.offset, err);
}

static void describe(const source *from, gb_node map)
{
    if (from->is_table)
        table_file_describe(&from->table, map);
    else
        gb_shape_write(&from->shape, map);
}

static gb_status load(const source *from, gb_client *client, gb_node description, gb_error *err)
{
    if (from->is_table)
        return table_file_load(&from->table, client, description, err);
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = NULL;
    GB_TRY(gb_matrix_adopt(client, description, &matrix, err));
    return from->shape.sparse ? load_sparse(from, matrix, err) : load_dense(from, matrix, err);
}

/* Loads under another name, so that `name` never shows a part of the file. */
static gb_status import(cli_cluster *cluster, const source *from, const char *name, bool replace,
                        gb_error *err)
{
    GB_AUTO(janitor_finish) janitor keeper = {0};
    GB_TRY(janitor_start(&keeper, "", cluster->merger, err));
    GB_TRY(replace ? cli_connect(cluster, err) : cli_check_name_is_free(cluster, name, err));
    const char *draft = janitor_name_draft(&keeper, cluster->client);
    GB_AUTO_MSG *request =
        gb_request_named(from->is_table ? "create_table" : "create_matrix", draft);
    describe(from, gb_root(request));
    GB_TRY(put_notes(from, gb_root(request), err));
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(cluster->client, GB_MOVE(request), &reply, err));
    GB_TRY(load(from, cluster->client, gb_root(reply), err));
    GB_TRY(gb_rename(cluster->client, draft, name, replace, err));
    keeper.orders->dismissed = true;
    return GB_OK;
}

int cli_import(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const char *tensor = NULL;
    bool replace = false;
    gb_option flags[] = {
        {"tensor", "NAME", "make a matrix of this tensor, if not of 'values'", .text = &tensor},
        {"replace", NULL, "take the place of what has the name, atomically", .on = &replace},
        {0},
    };
    const gb_command command = {"gradbus import",
                                "NAME FILE [OPTION]...",
                                "Makes a matrix or table from a .npy or safetensors file.",
                                .options = {flags, cli_cluster_flags(&cluster)},
                                .least_arguments = 2,
                                .most_arguments = 2};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    GB_AUTO(close_source) source from = {arguments.items[1], -1};
    gb_error err;
    if (gb_name_check(arguments.items[0], &err) != GB_OK)
        gb_usage_error(&command, "%s", err.text);
    gb_status status = open_source(&from, tensor, &err);
    if (status == GB_OK)
        status = import(&cluster, &from, arguments.items[0], replace, &err);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_str(gb_root(result), "name", arguments.items[0]);
    if (status == GB_OK)
        describe(&from, gb_root(result));
    return cli_conclude(&cluster, status, result, &err);
}
