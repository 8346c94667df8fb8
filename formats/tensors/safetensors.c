#include "formats/tensors/safetensors.h"

#include "common/system/json.h"
#include "formats/sources/source.h"
#include "protocol/reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define METADATA_KEY "__metadata__"
enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 };

static const char *const dtype_names[] = {
    [GB_FLOAT32] = "F32", [GB_FLOAT64] = "F64",   [GB_INT32] = "I32",
    [GB_INT64] = "I64",   [GB_UINT8] = "U8",      [GB_UINT32] = "U32",
    [GB_UINT64] = "U64",  [GB_BFLOAT16] = "BF16", [GB_FLOAT16] = "F16",
};

uint64_t gb_tensor_bytes(const gb_tensor *tensor)
{
    uint64_t bytes = gb_dtype_size(tensor->dtype);
    for (size_t i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(bytes, tensor->shape[i], &bytes))
            return UINT64_MAX;
    return bytes;
}

bool gb_all_finite(const float *values, size_t count)
{
    int strays = 0;
    for (size_t i = 0; i < count; i++)
        strays |= !isfinite(values[i]);
    return !strays;
}

static bool is_half(gb_dtype dtype)
{
    return dtype == GB_FLOAT16 || dtype == GB_BFLOAT16;
}

void gb_tensor_widen(gb_tensor *tensor)
{
    if (!is_half(tensor->dtype))
        return;
    tensor->stored.dtype = tensor->dtype;
    tensor->dtype = GB_FLOAT32;
}

static gb_status read_halves(int fd, const char *path, const gb_tensor *tensor, uint64_t first,
                             size_t count, float *values, gb_error *err)
{
    GB_AUTO(gb_free) uint16_t *halves = gb_alloc(count + 1, sizeof *halves);
    GB_TRY(gb_read_at(fd, path, halves, count * sizeof *halves,
                      tensor->offset + first * sizeof *halves, err));
    for (size_t i = 0; tensor->stored.big_endian && i < count; i++)
        halves[i] = __builtin_bswap16(halves[i]);
    return gb_array_convert((gb_array){tensor->stored.dtype, count, halves}, GB_FLOAT32, values,
                            err);
}

gb_status gb_tensor_read(int fd, const char *path, const gb_tensor *tensor, uint64_t first,
                         size_t count, void *elements, gb_error *err)
{
    if (is_half(tensor->stored.dtype))
        return read_halves(fd, path, tensor, first, count, elements, err);
    const size_t size = gb_dtype_size(tensor->dtype);
    return gb_read_at(fd, path, elements, count * size, tensor->offset + first * size, err);
}

void gb_safetensors_write_header(gb_output *output, const gb_tensor *tensors, size_t count,
                                 gb_node metadata)
{
    GB_AUTO_MSG *header = gb_msg_new();
    gb_put_copy(gb_root(header), METADATA_KEY, metadata);
    uint64_t span[2] = {0};
    for (const gb_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        span[0] = span[1];
        span[1] += gb_tensor_bytes(tensor);
        const gb_node entry = gb_put_map(gb_root(header), tensor->name);
        gb_put_str(entry, "dtype", dtype_names[tensor->dtype]);
        gb_put_plain_array(entry, "shape", (gb_array){GB_UINT64, tensor->rank, tensor->shape});
        gb_put_plain_array(entry, "data_offsets", (gb_array){GB_UINT64, 2, span});
    }
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(header));
    const size_t size = strlen(text);
    const uint64_t padded_size = (size + 7) / 8 * 8;
    gb_output_write(output, &padded_size, sizeof padded_size);
    gb_output_write(output, text, size);
    gb_output_write(output, "       ", padded_size - size);
}

struct gb_safetensors {
    char *path;
    int fd;
    gb_msg *header;
    uint64_t data_offset, data_bytes;
};

bool gb_safetensors_recognise(const char *head, size_t size)
{
    /* The upper half of the header's length, and its first byte. */
    return size > 8 && memcmp(head + 4, "\0\0\0\0{", 5) == 0;
}

static gb_status read_header(gb_safetensors *file, gb_error *err)
{
    struct stat info;
    uint64_t size = 0;
    if (fstat(file->fd, &info) != 0)
        return gb_fail_errno(err, "can't read %s", file->path);
    GB_TRY(gb_read_at(file->fd, file->path, &size, sizeof size, 0, err));
    if (size == 0 || size > MAX_HEADER_BYTES)
        return gb_fail(err, GB_MALFORMED, "%s is not a safetensors file, or it is compressed",
                       file->path);
    GB_AUTO(gb_free) char *text = gb_alloc(size, 1);
    GB_TRY(gb_read_at(file->fd, file->path, text, size, sizeof size, err));
    if (gb_json_parse(text, size, &file->header, err) != GB_OK)
        return gb_explain(err, "%s has a damaged header", file->path);
    file->data_offset = sizeof size + size;
    file->data_bytes = (uint64_t)info.st_size - file->data_offset;
    return GB_OK;
}

/* Where a tensor's bytes begin and end, counted from the end of the header. */
static bool read_span(gb_node entry, uint64_t span[2])
{
    gb_error ignored;
    gb_array offsets;
    if (gb_node_array(gb_field(entry, "data_offsets"), GB_UINT64, &offsets, &ignored) != GB_OK ||
        offsets.count != 2)
        return false;
    memcpy(span, offsets.data, 2 * sizeof *span);
    return span[0] <= span[1];
}

static gb_status check_length(const gb_safetensors *file, gb_error *err)
{
    const gb_node entries = gb_root(file->header);
    uint64_t end = 0;
    for (size_t i = 0; i < gb_length(entries); i++) {
        uint64_t span[2];
        if (read_span(gb_item(entries, i), span))
            end = GB_MAX(end, span[1]);
    }
    if (end == file->data_bytes)
        return GB_OK;
    return gb_fail(err, GB_MALFORMED,
                   "%s is %s: its header lists %" PRIu64 " bytes of tensors, and it has %" PRIu64,
                   file->path, end > file->data_bytes ? "truncated" : "damaged", end,
                   file->data_bytes);
}

gb_status gb_safetensors_open(const char *path, gb_safetensors **file, gb_error *err)
{
    GB_TRY(gb_model_check_path(path, err));
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *fresh = gb_alloc(1, sizeof *fresh);
    fresh->path = gb_strdup(path);
    fresh->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO fails, and doesn't hang */
    if (fresh->fd < 0)
        return gb_fail_errno(err, "can't read %s", path);
    GB_TRY(read_header(fresh, err));
    GB_TRY(check_length(fresh, err));
    *file = GB_MOVE(fresh);
    return GB_OK;
}

void gb_safetensors_destroy(gb_safetensors **filep)
{
    gb_safetensors *file = *filep;
    if (!file)
        return;
    if (file->fd >= 0)
        close(file->fd);
    gb_msg_destroy(&file->header);
    free(file->path);
    gb_free(filep);
}

gb_node gb_safetensors_metadata(const gb_safetensors *file)
{
    return gb_field(gb_root(file->header), METADATA_KEY);
}

gb_status gb_safetensors_expect(const gb_safetensors *file, const char *format, const char *version,
                                gb_error *err)
{
    gb_reader in = gb_read(gb_safetensors_metadata(file), err);
    const char *its_format = gb_need_str(&in, "format");
    const char *its_version = gb_need_str(&in, "format_version");
    if (strcmp(its_format, format) != 0)
        return gb_fail(err, GB_UNSUPPORTED, "%s has the format '%.40s', and not '%s'", file->path,
                       its_format, format);
    if (strlen(its_version) != 1 || *its_version < '1' || *its_version > *version)
        return gb_fail(err, GB_UNSUPPORTED_VERSION,
                       "%s has format version '%.20s', and this gradbus reads %s%s", file->path,
                       its_version, *version > '1' ? "1 to " : "", version);
    return GB_OK;
}

static gb_status read_entry(gb_node entry, uint64_t data_offset, gb_tensor *tensor, gb_error *err)
{
    gb_reader in = gb_read(entry, err);
    const char *dtype_name = gb_need_str(&in, "dtype");
    const gb_array shape = gb_need_array(&in, "shape", GB_UINT64);
    GB_TRY(in.status);
    size_t dtype = 0;
    while (dtype < GB_COUNT(dtype_names) && strcmp(dtype_names[dtype], dtype_name) != 0)
        dtype++;
    if (dtype == GB_COUNT(dtype_names))
        return gb_fail(err, GB_UNSUPPORTED, "gradbus can't read the type %s", dtype_name);
    if (shape.count > GB_MAX_RANK)
        return gb_fail(err, GB_UNSUPPORTED, "it has more than %d axes", GB_MAX_RANK);
    tensor->dtype = (gb_dtype)dtype;
    tensor->rank = shape.count;
    memcpy(tensor->shape, shape.data, shape.count * sizeof *tensor->shape);
    uint64_t span[2];
    if (!read_span(entry, span) || span[1] - span[0] != gb_tensor_bytes(tensor))
        return gb_fail(err, GB_MALFORMED, "its offsets do not fit its shape");
    tensor->offset = data_offset + span[0];
    return GB_OK;
}

static gb_status fail_absent(const gb_safetensors *file, const char *name, gb_error *err)
{
    enum { MOST_LISTED = 6 };
    const gb_node entries = gb_root(file->header);
    GB_AUTO(gb_free) char *names = gb_strdup("");
    for (size_t i = 0, listed = 0; i < gb_length(entries) && listed <= MOST_LISTED; i++) {
        const char *other;
        if (gb_node_str(gb_key(entries, i), &other, err) != GB_OK ||
            strcmp(other, METADATA_KEY) == 0)
            continue;
        GB_AUTO(gb_free) char *before = names;
        names = gb_format("%s%s%.40s", before, listed ? ", " : "; it has ",
                          listed < MOST_LISTED ? other : "...");
        listed++;
    }
    return gb_fail(err, GB_NOT_FOUND, "%s has no tensor '%s'%s", file->path, name, names);
}

gb_status gb_safetensors_find(const gb_safetensors *file, const char *name, gb_tensor *tensor,
                              gb_error *err)
{
    const gb_node entry = gb_field(gb_root(file->header), name);
    *tensor = (gb_tensor){.name = name};
    if (!gb_is_map(entry))
        return fail_absent(file, name, err);
    if (read_entry(entry, file->data_offset, tensor, err) != GB_OK)
        return gb_explain(err, "%s, tensor '%s'", file->path, name);
    return GB_OK;
}

gb_status gb_safetensors_read(const gb_safetensors *file, const gb_tensor *tensor, uint64_t first,
                              size_t count, void *elements, gb_error *err)
{
    return gb_tensor_read(file->fd, file->path, tensor, first, count, elements, err);
}
