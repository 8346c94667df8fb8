#include "formats/tensors/npy.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, ALIGNMENT = 64, MOST_HEADER_BYTES = 1 << 16 };

static const char *const type_codes[] = {[GB_FLOAT32] = "f4",
                                         [GB_FLOAT64] = "f8",
                                         [GB_INT32] = "i4",
                                         [GB_INT64] = "i8",
                                         [GB_FLOAT16] = "f2"};

void gb_npy_write_header(gb_output *output, const gb_tensor *tensor)
{
    GB_AUTO(gb_free)
    char *dict =
        gb_format("{'descr': '<%s', 'fortran_order': False, 'shape': (%" PRIu64 ", %" PRIu64 "), }",
                  type_codes[tensor->dtype], tensor->shape[0], tensor->shape[1]);
    const uint8_t version[] = {1, 0};
    const size_t before = MAGIC_BYTES + sizeof version + sizeof(uint16_t);
    const uint16_t size =
        (uint16_t)((before + strlen(dict) + ALIGNMENT) / ALIGNMENT * ALIGNMENT - before);
    GB_AUTO(gb_free) char *padded = gb_format("%-*s\n", size - 1, dict);
    gb_output_write(output, magic, MAGIC_BYTES);
    gb_output_write(output, version, sizeof version);
    gb_output_write(output, &size, sizeof size);
    gb_output_write(output, padded, size);
}

bool gb_npy_recognise(const char *head, size_t size)
{
    return size >= MAGIC_BYTES && memcmp(head, magic, MAGIC_BYTES) == 0;
}

/* The text of a key's value, to the end of the dict; "" if there is none. */
static const char *value_of(const char *dict, const char *key)
{
    const char *at = strstr(dict, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static gb_status parse_type(const char *descr, gb_npy *npy, gb_error *err)
{
    const int length = (int)strcspn(descr, "'\"");
    npy->big_endian = descr[0] == '>';
    for (size_t i = 0; length == 3 && strchr("<>", descr[0]) && i < GB_COUNT(type_codes); i++) {
        if (type_codes[i] && strncmp(descr + 1, type_codes[i], 2) == 0) {
            npy->tensor.dtype = (gb_dtype)i;
            /* Widening puts these in order. */
            npy->tensor.stored.big_endian = npy->big_endian && i == GB_FLOAT16;
            npy->big_endian &= i != GB_FLOAT16;
            return GB_OK;
        }
    }
    if (descr[0] == '[')
        return gb_fail(err, GB_UNSUPPORTED, "it has named fields; save one plain array");
    return gb_fail(err, GB_UNSUPPORTED,
                   "its dtype is '%.*s'; save it as float32, float64, int32 or int64",
                   GB_MIN(length, 20), descr);
}

static gb_status parse_shape(const char *text, gb_tensor *tensor, gb_error *err)
{
    if (*text++ != '(')
        return gb_fail(err, GB_MALFORMED, "its header has no shape");
    for (text += strspn(text, " "); *text != ')'; text += strspn(text, "L, ")) {
        if (*text < '0' || *text > '9')
            return gb_fail(err, GB_MALFORMED, "its header has a damaged shape");
        if (tensor->rank == GB_MAX_RANK)
            return gb_fail(err, GB_UNSUPPORTED, "it has more than %d axes", GB_MAX_RANK);
        char *end;
        tensor->shape[tensor->rank++] = strtoull(text, &end, 10);
        text = end;
    }
    return GB_OK;
}

gb_status gb_npy_read_header(int fd, const char *path, gb_npy *npy, gb_error *err)
{
    uint8_t version = 0;
    uint32_t size = 0;
    GB_TRY(gb_read_at(fd, path, &version, 1, MAGIC_BYTES, err));
    const size_t size_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    GB_TRY(gb_read_at(fd, path, &size, size_bytes, MAGIC_BYTES + 2, err));
    if (version < 1 || version > 3 || size > MOST_HEADER_BYTES)
        return gb_fail(err, GB_MALFORMED, "%s has a damaged header, or is of a newer .npy format",
                       path);
    const size_t start = MAGIC_BYTES + 2 + size_bytes;
    GB_AUTO(gb_free) char *dict = gb_alloc(size + 1, 1);
    GB_TRY(gb_read_at(fd, path, dict, size, start, err));
    const char *order = value_of(dict, "fortran_order");
    *npy = (gb_npy){{.offset = start + size}, strncmp(order, "True", 4) == 0};
    if (!npy->column_major && strncmp(order, "False", 5) != 0)
        return gb_fail(err, GB_MALFORMED, "%s has a damaged header", path);
    if (parse_type(value_of(dict, "descr"), npy, err) != GB_OK ||
        parse_shape(value_of(dict, "shape"), &npy->tensor, err) != GB_OK)
        return gb_explain(err, "%s", path);
    struct stat info;
    if (fstat(fd, &info) != 0)
        return gb_fail_errno(err, "can't read %s", path);
    const uint64_t has = (uint64_t)info.st_size - npy->tensor.offset;
    const uint64_t needs = gb_tensor_bytes(&npy->tensor);
    if (has != needs)
        return gb_fail(err, GB_MALFORMED,
                       "%s is %s: its header lists %" PRIu64
                       " bytes of values, and it has %" PRIu64,
                       path, has < needs ? "truncated" : "damaged", needs, has);
    return GB_OK;
}
