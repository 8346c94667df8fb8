#include "protocol/reader.h"

#include "common/base/text.h"
#include "protocol/constants.h"
#include "protocol/message_private.h"

#include <inttypes.h>
#include <math.h>

static bool is(gb_node node, msgpack_object_type type)
{
    return node.value && node.value->type == type;
}

bool gb_is_map(gb_node node)
{
    return is(node, MSGPACK_OBJECT_MAP);
}

bool gb_is_list(gb_node node)
{
    return is(node, MSGPACK_OBJECT_ARRAY);
}

gb_node gb_field(gb_node map, const char *key)
{
    gb_node field = {map.msg, gb_is_map(map) ? gb_map_find(map.value, key, strlen(key)) : NULL};
    if (is(field, MSGPACK_OBJECT_NIL))
        field.value = NULL;
    return field;
}

bool gb_has(gb_node map, const char *key)
{
    return gb_field(map, key).value != NULL;
}

size_t gb_length(gb_node node)
{
    if (gb_is_map(node))
        return node.value->via.map.size;
    return gb_is_list(node) ? node.value->via.array.size : 0;
}

gb_node gb_item(gb_node list_or_map, size_t index)
{
    if (index >= gb_length(list_or_map))
        return (gb_node){list_or_map.msg, NULL};
    msgpack_object *value = list_or_map.value;
    return (gb_node){list_or_map.msg, gb_is_map(list_or_map) ? &value->via.map.ptr[index].val
                                                             : &value->via.array.ptr[index]};
}

gb_node gb_key(gb_node map, size_t index)
{
    const bool present = gb_is_map(map) && index < gb_length(map);
    return (gb_node){map.msg, present ? &map.value->via.map.ptr[index].key : NULL};
}

static gb_node counterpart(gb_node of, size_t index, gb_node in)
{
    if (gb_is_list(of))
        return gb_item(in, index);
    const gb_node key = gb_key(of, index);
    if (!is(key, MSGPACK_OBJECT_STR))
        return (gb_node){0};
    return (gb_node){in.msg,
                     gb_map_find(in.value, key.value->via.str.ptr, key.value->via.str.size)};
}

bool gb_node_equal(gb_node a, gb_node b)
{
    if (!a.value || !b.value)
        return a.value == b.value;
    if (a.value->type != b.value->type || gb_length(a) != gb_length(b))
        return false;
    if (!gb_is_map(a) && !gb_is_list(a))
        return msgpack_object_equal(*a.value, *b.value);
    zmq_msg_t *first = gb_node_frame(a);
    zmq_msg_t *second = gb_node_frame(b);
    if (first && second)
        return gb_node_equal(gb_field(a, "dtype"), gb_field(b, "dtype")) &&
               zmq_msg_size(first) == zmq_msg_size(second) &&
               memcmp(zmq_msg_data(first), zmq_msg_data(second), zmq_msg_size(first)) == 0;
    for (size_t i = 0; i < gb_length(a); i++)
        if (!gb_node_equal(gb_item(a, i), counterpart(a, i, b)))
            return false;
    return true;
}

bool gb_field_is_true(gb_node map, const char *key)
{
    const gb_node field = gb_field(map, key);
    return is(field, MSGPACK_OBJECT_BOOLEAN) && field.value->via.boolean;
}

bool gb_field_is_u64(gb_node map, const char *key, uint64_t value)
{
    const gb_node field = gb_field(map, key);
    return is(field, MSGPACK_OBJECT_POSITIVE_INTEGER) && field.value->via.u64 == value;
}

bool gb_field_is_str(gb_node map, const char *key, const char *text)
{
    const gb_node field = gb_field(map, key);
    return is(field, MSGPACK_OBJECT_STR) && field.value->via.str.size == strlen(text) &&
           memcmp(field.value->via.str.ptr, text, strlen(text)) == 0;
}

static gb_status wrong_kind(gb_node node, const char *expected, gb_error *err)
{
    static const char *const kinds[] = {
        [MSGPACK_OBJECT_NIL] = "nil",
        [MSGPACK_OBJECT_BOOLEAN] = "a boolean",
        [MSGPACK_OBJECT_POSITIVE_INTEGER] = "an integer",
        [MSGPACK_OBJECT_NEGATIVE_INTEGER] = "an integer",
        [MSGPACK_OBJECT_FLOAT32] = "a float",
        [MSGPACK_OBJECT_FLOAT64] = "a float",
        [MSGPACK_OBJECT_STR] = "a string",
        [MSGPACK_OBJECT_ARRAY] = "a list",
        [MSGPACK_OBJECT_MAP] = "a map",
        [MSGPACK_OBJECT_BIN] = "bytes",
        [MSGPACK_OBJECT_EXT] = "an extension",
    };
    return gb_fail(err, GB_INVALID_ARGUMENT, "expected %s, got %s", expected,
                   node.value ? kinds[node.value->type] : "nothing");
}

gb_status gb_node_number(gb_node node, gb_number *number, gb_error *err)
{
    *number = gb_real(0);
    if (is(node, MSGPACK_OBJECT_POSITIVE_INTEGER))
        *number = gb_integer(node.value->via.u64);
    else if (is(node, MSGPACK_OBJECT_NEGATIVE_INTEGER))
        *number = gb_integer(node.value->via.i64);
    else if (is(node, MSGPACK_OBJECT_FLOAT64) || is(node, MSGPACK_OBJECT_FLOAT32))
        *number = gb_real(node.value->via.f64);
    else
        return wrong_kind(node, "a number", err);
    return GB_OK;
}

gb_status gb_node_str(gb_node node, const char **text, gb_error *err)
{
    *text = "";
    if (!is(node, MSGPACK_OBJECT_STR))
        return wrong_kind(node, "a string", err);
    const msgpack_object_str bytes = node.value->via.str;
    if (bytes.size == 0)
        return GB_OK;
    if (memchr(bytes.ptr, '\0', bytes.size) || !gb_text_is_utf8(bytes.ptr, bytes.size))
        return gb_fail(err, GB_INVALID_ARGUMENT, "expected UTF-8 without NUL");
    /* The terminated copy replaces the original, so reading a kept message again costs nothing. */
    if (!gb_msg_owns_text(node.msg, bytes.ptr)) {
        char *copy = memcpy(gb_msg_scratch(node.msg, bytes.size + 1), bytes.ptr, bytes.size);
        copy[bytes.size] = '\0';
        node.value->via.str.ptr = copy;
    }
    *text = node.value->via.str.ptr;
    return GB_OK;
}

zmq_msg_t *gb_node_frame(gb_node node)
{
    const gb_node number = gb_field(node, "frame");
    const uint64_t frame = is(number, MSGPACK_OBJECT_POSITIVE_INTEGER) ? number.value->via.u64 : 0;
    const bool valid = frame >= 1 && frame <= node.msg->frame_count && gb_has(node, "dtype");
    return valid ? node.msg->frames[frame - 1] : NULL;
}

gb_status gb_node_raw_array(gb_node node, gb_array *array, gb_error *err)
{
    *array = (gb_array){.data = ""};
    if (!gb_is_map(node))
        return wrong_kind(node, "an array", err);
    zmq_msg_t *frame = gb_node_frame(node);
    if (!frame)
        return gb_fail(
            err, GB_MALFORMED,
            "an array needs a 'dtype' and the number of a 'frame'; %zu follow the header",
            node.msg->frame_count);
    const char *dtype;
    gb_node_str(gb_field(node, "dtype"), &dtype, err); /* "" is refused next */
    GB_TRY(gb_dtype_from_name(dtype, &array->dtype, err));
    const size_t bytes = zmq_msg_size(frame);
    const size_t element = gb_dtype_size(array->dtype);
    if (bytes % element)
        return gb_fail(err, GB_MALFORMED, "a frame of %zu bytes is no whole number of %s", bytes,
                       gb_dtype_name(array->dtype));
    array->count = bytes / element;
    array->data = zmq_msg_data(frame);
    /* libzmq leaves small frames wherever they fell in its receive buffer. */
    if ((uintptr_t)array->data % element)
        array->data = memcpy(gb_msg_scratch(node.msg, bytes), array->data, bytes);
    return GB_OK;
}

gb_status gb_node_array(gb_node node, gb_dtype dtype, gb_array *array, gb_error *err)
{
    const bool plain = gb_is_list(node);
    gb_array sent = {.count = gb_length(node)};
    *array = (gb_array){dtype, 0, ""};
    if (!plain)
        GB_TRY(gb_node_raw_array(node, &sent, err));
    if (!plain && sent.dtype == dtype) {
        *array = sent;
        return GB_OK;
    }
    if (sent.count > GB_MAX_MESSAGE_BYTES / gb_dtype_size(dtype))
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "%zu values of %s are over the limit of %" PRIu64 " bytes", sent.count,
                       gb_dtype_name(dtype), GB_MAX_MESSAGE_BYTES);
    void *data = gb_msg_scratch(node.msg, sent.count * gb_dtype_size(dtype));
    if (!plain)
        GB_TRY(gb_array_convert(sent, dtype, data, err));
    for (size_t i = 0; plain && i < sent.count; i++) {
        gb_number number;
        if (gb_node_number(gb_item(node, i), &number, err) != GB_OK ||
            gb_number_store(number, dtype, data, i, err) != GB_OK)
            return gb_explain(err, "element %zu", i);
    }
    *array = (gb_array){dtype, sent.count, data};
    return GB_OK;
}

gb_status gb_reply_status(gb_msg *reply, gb_error *err)
{
    const gb_node error = gb_field(gb_root(reply), "error");
    if (!gb_is_map(error))
        return GB_OK;
    gb_reader in = gb_read(error, err);
    const gb_status code = gb_status_from_name(gb_need_str(&in, "code"));
    const char *message = gb_opt_str(&in, "message", "");
    return gb_fail(err, code, "%s", message);
}

gb_reader gb_read(gb_node map, gb_error *err)
{
    return (gb_reader){map, err, gb_is_map(map) ? GB_OK : wrong_kind(map, "a map", err)};
}

/* Whether to go on with the field: no fault so far, and it is there. */
static bool need(gb_reader *in, const char *key, gb_node *field)
{
    *field = gb_field(in->map, key);
    if (in->status == GB_OK && !field->value)
        in->status = gb_fail(in->err, GB_INVALID_ARGUMENT, "field '%s' is missing", key);
    return in->status == GB_OK;
}

static bool passed(gb_reader *in, const char *key, gb_status status)
{
    if (status != GB_OK)
        in->status = gb_explain(in->err, "field '%s'", key);
    return status == GB_OK;
}

static gb_status check_u64(gb_node node, uint64_t least, uint64_t most, gb_error *err)
{
    if (is(node, MSGPACK_OBJECT_NEGATIVE_INTEGER))
        return gb_fail(err, GB_OUT_OF_RANGE, "%" PRId64 " is not in %" PRIu64 "..%" PRIu64,
                       node.value->via.i64, least, most);
    if (!is(node, MSGPACK_OBJECT_POSITIVE_INTEGER))
        return wrong_kind(node, "an integer", err);
    if (node.value->via.u64 < least || node.value->via.u64 > most)
        return gb_fail(err, GB_OUT_OF_RANGE, "%" PRIu64 " is not in %" PRIu64 "..%" PRIu64,
                       node.value->via.u64, least, most);
    return GB_OK;
}

uint64_t gb_need_u64(gb_reader *in, const char *key, uint64_t least, uint64_t most)
{
    gb_node field;
    const bool valid =
        need(in, key, &field) && passed(in, key, check_u64(field, least, most, in->err));
    return valid ? field.value->via.u64 : least;
}

double gb_need_f64(gb_reader *in, const char *key)
{
    gb_node field;
    gb_number number = {0};
    if (need(in, key, &field) && passed(in, key, gb_node_number(field, &number, in->err)) &&
        !isfinite(number.real))
        passed(in, key, gb_fail(in->err, GB_INVALID_ARGUMENT, "%g is not finite", number.real));
    return in->status == GB_OK ? number.real : 0;
}

const char *gb_need_str(gb_reader *in, const char *key)
{
    gb_node field;
    const char *text = "";
    if (need(in, key, &field))
        passed(in, key, gb_node_str(field, &text, in->err));
    return text;
}

gb_status gb_name_check(const char *name, gb_error *err)
{
    const size_t size = strlen(name);
    if (size == 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a name can't be empty");
    if (size > GB_MAX_NAME_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "a name of %zu bytes is over the limit of %d", size,
                       GB_MAX_NAME_BYTES);
    if (!gb_text_is_printable(name))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "the name '%s' has a control character or is not UTF-8", name);
    return GB_OK;
}

const char *gb_need_name(gb_reader *in, const char *key)
{
    const char *name = gb_need_str(in, key);
    return in->status == GB_OK && passed(in, key, gb_name_check(name, in->err)) ? name : "";
}

gb_array gb_need_array(gb_reader *in, const char *key, gb_dtype dtype)
{
    gb_node field;
    gb_array array = {dtype, 0, ""};
    if (need(in, key, &field))
        passed(in, key, gb_node_array(field, dtype, &array, in->err));
    return array;
}

static gb_node need_kind(gb_reader *in, const char *key, msgpack_object_type type, const char *kind)
{
    gb_node field;
    if (need(in, key, &field) && !is(field, type))
        passed(in, key, wrong_kind(field, kind, in->err));
    return in->status == GB_OK ? field : (gb_node){field.msg, NULL};
}

bool gb_need_bool(gb_reader *in, const char *key)
{
    const gb_node field = need_kind(in, key, MSGPACK_OBJECT_BOOLEAN, "a boolean");
    return field.value && field.value->via.boolean;
}

gb_node gb_need_list(gb_reader *in, const char *key)
{
    return need_kind(in, key, MSGPACK_OBJECT_ARRAY, "a list");
}

gb_node gb_need_map(gb_reader *in, const char *key)
{
    return need_kind(in, key, MSGPACK_OBJECT_MAP, "a map");
}

uint64_t gb_opt_u64(gb_reader *in, const char *key, uint64_t least, uint64_t most, uint64_t absent)
{
    return gb_has(in->map, key) ? gb_need_u64(in, key, least, most) : absent;
}

uint64_t gb_field_u64(gb_node map, const char *key)
{
    gb_error ignored;
    gb_reader in = gb_read(map, &ignored);
    return gb_opt_u64(&in, key, 0, UINT64_MAX, 0);
}

double gb_opt_f64(gb_reader *in, const char *key, double absent)
{
    return gb_has(in->map, key) ? gb_need_f64(in, key) : absent;
}

bool gb_opt_bool(gb_reader *in, const char *key)
{
    if (gb_has(in->map, key))
        need_kind(in, key, MSGPACK_OBJECT_BOOLEAN, "a boolean");
    return gb_field_is_true(in->map, key);
}

const char *gb_opt_str(gb_reader *in, const char *key, const char *absent)
{
    return gb_has(in->map, key) ? gb_need_str(in, key) : absent;
}

gb_node gb_opt_map(gb_reader *in, const char *key)
{
    return gb_has(in->map, key) ? gb_need_map(in, key) : (gb_node){in->map.msg, NULL};
}

gb_dtype gb_opt_dtype(gb_reader *in, const char *key, gb_dtype absent)
{
    const char *name = gb_opt_str(in, key, NULL);
    if (name && in->status == GB_OK)
        passed(in, key, gb_dtype_from_name(name, &absent, in->err));
    return absent;
}
