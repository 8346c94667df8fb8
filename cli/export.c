#include "cli/commands.h"
#include "cli/matrix_file.h"
#include "cli/table_file.h"
#include "common/json.h"
#include "common/list.h"
#include "learn/tensors/npy.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
    gb_client *client;
    gb_node object; /* as `lookup` describes it, with its contents */
    gb_matrix *matrix;
    gb_output *output;
} export;

static void write_header(const export *job, const gb_tensor *tensors, size_t count)
{
    GB_AUTO_MSG *holder = gb_msg_new();
    const gb_node metadata = gb_root(holder);
    gb_put_str(metadata, "format", job->matrix ? MATRIX_FILE_FORMAT : "gradbus.weights");
    gb_put_str(metadata, "format_version", MATRIX_FILE_VERSION);
    static const char *const as_json[] = {"sparse", "cols", "settings"};
    for (size_t i = 0; i < GB_COUNT(as_json); i++) {
        GB_AUTO(gb_free) char *text = gb_json_text(gb_field(job->object, as_json[i]));
        if (gb_has(job->object, as_json[i]))
            gb_put_str(metadata, as_json[i], text);
    }
    gb_safetensors_write_header(job->output, tensors, count, metadata);
}

static gb_status write_dense(const export *job, bool npy, gb_error *err)
{
    const gb_shape *shape = gb_matrix_shape(job->matrix);
    gb_array names = {0};
    if (!npy && gb_has(job->object, "row_names"))
        GB_TRY(gb_node_array(gb_field(job->object, "row_names"), GB_UINT8, &names, err));
    const gb_tensor tensors[] = {{"values", shape->dtype, 2, {shape->rows, shape->cols}},
                                 {"row_names", GB_UINT8, 1, {names.count}}};
    if (npy)
        gb_npy_write_header(job->output, tensors);
    else
        write_header(job, tensors, names.count ? 2 : 1);
    const size_t size = gb_dtype_size(shape->dtype);
    GB_AUTO(gb_free) uint64_t *rows = gb_resize(NULL, BLOCK_ELEMENTS, sizeof *rows);
    GB_AUTO(gb_free) void *values = gb_resize(NULL, BLOCK_ELEMENTS, size);
    for (matrix_block block = {0}; matrix_block_next(&block, shape->rows, shape->cols);) {
        const gb_cells cells = matrix_block_cells(block, rows);
        GB_TRY(gb_matrix_get(job->matrix, &cells, values, err));
        gb_output_write(job->output, values, block.rows * block.cols * size);
    }
    if (names.count)
        gb_output_write(job->output, names.data, names.count);
    return GB_OK;
}

typedef struct {
    uint64_t col;   /* first, for gb_compare_id */
    uint64_t value; /* in its low bytes, if narrower */
} entry;

/* The header comes first and needs their number, so a sparse matrix's entries are collected. */
typedef struct {
    entry *entries;
    size_t count, room;
    uint64_t *offsets; /* where each row's entries start, and where the last one's end */
    char *defaults;
} sparse_rows;

static void release_rows(sparse_rows *all)
{
    free(all->entries);
    free(all->offsets);
    free(all->defaults);
}

static gb_status take_page(sparse_rows *all, gb_node page, gb_dtype dtype, gb_error *err)
{
    gb_reader in = gb_read(page, err);
    const gb_array cols = gb_need_array(&in, "cols", GB_UINT64);
    const gb_array values = gb_need_array(&in, "values", dtype);
    GB_TRY(in.status);
    if (all->count + cols.count > all->room) {
        all->room = 2 * (all->count + cols.count);
        entry *grown = reallocarray(all->entries, all->room, sizeof *grown);
        if (!grown)
            return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu entries", all->room);
        all->entries = grown;
    }
    const size_t size = gb_dtype_size(dtype);
    for (size_t i = 0; i < GB_MIN(cols.count, values.count); i++) {
        entry *next = &all->entries[all->count++];
        next->col = ((const uint64_t *)cols.data)[i];
        memcpy(&next->value, (const char *)values.data + i * size, size);
    }
    return GB_OK;
}

static gb_status collect_row(const export *job, uint64_t row, sparse_rows *all, gb_error *err)
{
    const gb_layout *layout = gb_matrix_layout(job->matrix);
    GB_AUTO_MSG *page = NULL;
    do {
        gb_msg *request = gb_request_about("entries", layout->object);
        gb_put_u64(gb_root(request), "row", row);
        gb_put_copy(gb_root(request), "cursor", gb_field(gb_root(page), "cursor"));
        gb_msg_destroy(&page);
        GB_TRY(gb_client_read(job->client, request, &page, err));
        GB_TRY(take_page(all, gb_root(page), layout->shape.dtype, err));
    } while (gb_has(gb_root(page), "cursor"));
    all->offsets[row + 1] = all->count;
    if (all->count > all->offsets[row])
        qsort(all->entries + all->offsets[row], all->count - all->offsets[row], sizeof(entry),
              gb_compare_id);
    gb_number fallback;
    GB_TRY(gb_node_number(gb_field(gb_root(page), "default"), &fallback, err));
    return gb_number_store(fallback, layout->shape.dtype, all->defaults, row, err);
}

static gb_status write_sparse(const export *job, gb_error *err)
{
    const gb_shape *shape = gb_matrix_shape(job->matrix);
    const size_t size = gb_dtype_size(shape->dtype);
    GB_AUTO(release_rows)
    sparse_rows all = {.offsets = gb_try_alloc(shape->rows + 1, sizeof(uint64_t)),
                       .defaults = gb_try_alloc(shape->rows, size)};
    if (!all.offsets || !all.defaults)
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu64 " rows", shape->rows);
    for (uint64_t row = 0; row < shape->rows; row++)
        GB_TRY(collect_row(job, row, &all, err));
    const gb_tensor tensors[] = {{"offsets", GB_INT64, 1, {shape->rows + 1}},
                                 {"cols", GB_UINT64, 1, {all.count}},
                                 {"values", shape->dtype, 1, {all.count}},
                                 {"defaults", shape->dtype, 1, {shape->rows}}};
    write_header(job, tensors, GB_COUNT(tensors));
    gb_output_write(job->output, all.offsets, (shape->rows + 1) * sizeof(uint64_t));
    for (size_t i = 0; i < all.count; i++)
        gb_output_write(job->output, &all.entries[i].col, sizeof(uint64_t));
    for (size_t i = 0; i < all.count; i++)
        gb_output_write(job->output, &all.entries[i].value, size);
    gb_output_write(job->output, all.defaults, shape->rows * size);
    return GB_OK;
}

static gb_status write_weights(const export *job, gb_error *err)
{
    enum { NAME_BYTES = 32 };
    const gb_node weights = gb_field(job->object, "weights");
    const size_t count = gb_length(weights);
    GB_AUTO(gb_free) gb_tensor *tensors = gb_alloc(count, sizeof *tensors);
    GB_AUTO(gb_free) gb_array *arrays = gb_alloc(count, sizeof *arrays);
    for (size_t i = 0; i < count; i++) {
        GB_TRY(gb_node_raw_array(gb_item(weights, i), &arrays[i], err));
        char *name = gb_msg_scratch(weights.msg, NAME_BYTES);
        snprintf(name, NAME_BYTES, "weights.%zu", i);
        tensors[i] = (gb_tensor){name, arrays[i].dtype, 1, {arrays[i].count}};
    }
    write_header(job, tensors, count);
    for (size_t i = 0; i < count; i++)
        gb_output_write(job->output, arrays[i].data, gb_tensor_bytes(&tensors[i]));
    return GB_OK;
}

static gb_status run(cli_cluster *cluster, const char *name, const char *path, bool npy,
                     gb_error *err)
{
    GB_AUTO(gb_output_destroy) gb_output *output = NULL;
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = NULL;
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_output_open(path, &output, err));
    GB_TRY(cli_lookup_contents(cluster, name, &reply, err));
    const gb_node object = gb_root(reply);
    const bool table = strcmp(gb_str(object, "kind"), "table") == 0;
    if (!table && !gb_has(object, "weights"))
        GB_TRY(gb_matrix_adopt(cluster->client, object, &matrix, err));
    const bool dense = matrix && !gb_matrix_shape(matrix)->sparse;
    if (npy && !dense)
        return gb_fail(err, GB_UNSUPPORTED,
                       ".npy holds one dense array; export '%s' as .safetensors", name);
    const export job = {cluster->client, object, matrix, output};
    GB_TRY(dense    ? write_dense(&job, npy, err)
           : matrix ? write_sparse(&job, err)
           : table  ? table_file_write(cluster->client, object, path, output, err)
                    : write_weights(&job, err));
    return gb_output_commit(output, err);
}

int cli_export(int argc, char **argv)
{
    CLI_CLUSTER cluster;
    const char *path = NULL;
    gb_option flags[] = {
        {"output", "FILE", "ends in .npy or .safetensors", .text = &path, .letter = 'o',
         .required = true},
        {0},
    };
    const gb_command command = {
        "gradbus export",
        "NAME -o FILE [OPTION]...",
        "Writes a matrix, a table or a model's weights to a file for other tools.",
        .options = {flags, cli_cluster_flags(&cluster)},
        .least_arguments = 1,
        .most_arguments = 1};
    const gb_strings arguments = gb_options_parse(&command, argc, argv);
    const bool npy = gb_has_extension(path, ".npy");
    if (!npy && !gb_has_extension(path, ".safetensors"))
        gb_usage_error(&command, "%s must end in .npy or .safetensors", path);
    GB_AUTO_MSG *result = gb_msg_new();
    gb_put_str(gb_root(result), "file", path);
    gb_error err;
    return cli_conclude(&cluster, run(&cluster, arguments.items[0], path, npy, &err), result, &err);
}
