/* The functions of message.h that read values in order to write them again. */
#include "protocol/constants.h"
#include "protocol/message_private.h"
#include "protocol/reader.h"

#include <inttypes.h>

typedef msgpack_object *slot_finder(gb_node parent, const char *key, size_t size);
static void copy_value(gb_node target, gb_node source);

static void copy_fields(gb_node target, gb_node source, slot_finder *find_slot)
{
    for (uint32_t i = 0; i < source.value->via.map.size; i++) {
        msgpack_object_kv *field = &source.value->via.map.ptr[i];
        const msgpack_object_str key = field->key.via.str;
        if (field->key.type == MSGPACK_OBJECT_STR)
            copy_value((gb_node){target.msg, find_slot(target, key.ptr, key.size)},
                       (gb_node){source.msg, &field->val});
    }
}

static void copy_value(gb_node target, gb_node source)
{
    const msgpack_object value = *source.value;
    if (value.type == MSGPACK_OBJECT_MAP) {
        *target.value = (msgpack_object){.type = value.type, .via.map = {0}};
        zmq_msg_t *frame = gb_node_frame(source);
        if (frame) {
            /* Other fields of an array are unchecked, so they must not travel on or be saved. */
            const char *dtype;
            gb_error ignored; /* whoever reads the copy finds the fault */
            gb_node_str(gb_field(source, "dtype"), &dtype, &ignored);
            gb_put_str(target, "dtype", dtype);
            zmq_msg_copy(gb_msg_add_frame(target.msg), frame);
            gb_put_u64(target, "frame", target.msg->frame_count);
        } else {
            copy_fields(target, source, gb_map_append);
        }
    } else if (value.type == MSGPACK_OBJECT_ARRAY) {
        msgpack_object *items = gb_node_make_list(target, value.via.array.size);
        for (size_t i = 0; i < value.via.array.size; i++)
            copy_value((gb_node){target.msg, &items[i]},
                       (gb_node){source.msg, &value.via.array.ptr[i]});
    } else if (value.type == MSGPACK_OBJECT_STR || value.type == MSGPACK_OBJECT_BIN) {
        *target.value = gb_msg_text(target.msg, value.via.str.ptr, value.via.str.size);
        target.value->type = value.type;
    } else {
        *target.value = value;
    }
}

void gb_put_copy(gb_node parent, const char *key, gb_node source)
{
    if (source.value)
        copy_value((gb_node){parent.msg, gb_node_slot(parent, key)}, source);
}

void gb_put_fields(gb_node parent, gb_node source)
{
    if (gb_is_map(source))
        copy_fields(parent, source, gb_length(parent) ? gb_map_slot : gb_map_append);
}

gb_msg *gb_msg_from(gb_node map)
{
    gb_msg *msg = gb_msg_new();
    gb_put_fields(gb_root(msg), map);
    return msg;
}

static void write_plain(gb_node list, gb_array array)
{
    msgpack_object *items = gb_node_make_list(list, array.count);
    for (size_t i = 0; i < array.count; i++)
        items[i] = gb_number_object(gb_array_at(array, i));
}

void gb_put_plain_array(gb_node parent, const char *key, gb_array array)
{
    write_plain(gb_put_list(parent, key), array);
}

static gb_status make_plain(gb_node node, size_t *values, gb_error *err)
{
    if (!node.value || !gb_node_frame(node)) {
        for (size_t i = 0; i < gb_length(node); i++)
            GB_TRY(make_plain(gb_item(node, i), values, err));
        return GB_OK;
    }
    gb_array array;
    GB_TRY(gb_node_raw_array(node, &array, err));
    *values += array.count;
    if (*values > GB_MAX_HEADER_VALUES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "a plain reply holds at most %" PRIu64 " values; ask for fewer, or raw",
                       GB_MAX_HEADER_VALUES);
    write_plain(node, array);
    return GB_OK;
}

gb_status gb_msg_make_plain(gb_msg *msg, gb_error *err)
{
    size_t values = 0;
    GB_TRY(make_plain(gb_root(msg), &values, err));
    while (msg->frame_count)
        zmq_msg_close(msg->frames[--msg->frame_count]);
    return GB_OK;
}
