#include "learn/safetensors.h"

#include "common/json.h"

static const char *const dtype_names[] = {
    [GB_FLOAT32] = "F32", [GB_FLOAT64] = "F64", [GB_INT32] = "I32",  [GB_INT64] = "I64",
    [GB_UINT8] = "U8",    [GB_UINT32] = "U32",  [GB_UINT64] = "U64", [GB_BFLOAT16] = "BF16",
};

/* UINT64_MAX if it overflows. */
static uint64_t tensor_bytes(const gb_tensor *tensor)
{
    uint64_t bytes = gb_dtype_size(tensor->dtype);
    for (size_t i = 0; i < tensor->rank; i++)
        if (__builtin_mul_overflow(bytes, tensor->shape[i], &bytes))
            return UINT64_MAX;
    return bytes;
}

void gb_safetensors_write_header(gb_output *output, const gb_tensor *tensors, size_t count,
                                 gb_node metadata)
{
    GB_AUTO_MSG *header = gb_msg_new();
    gb_put_copy(gb_root(header), "__metadata__", metadata);
    uint64_t span[2] = {0};
    for (const gb_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        span[0] = span[1];
        span[1] += tensor_bytes(tensor);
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
