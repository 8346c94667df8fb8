#include "common/system/json.h"

#include "common/base/decimal.h"
#include "common/base/text.h"
#include "protocol/constants.h"
#include "protocol/reader.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <yajl/yajl_parse.h>

static void print_string(msgpack_object_str text, FILE *out)
{
    const bool is_utf8 = gb_text_is_utf8(text.ptr, text.size);
    putc('"', out);
    for (size_t i = 0; i < text.size; i++) {
        const unsigned char byte = (unsigned char)text.ptr[i];
        if (byte == '"' || byte == '\\')
            fprintf(out, "\\%c", byte);
        else if (byte < ' ' || byte == 0x7F)
            fprintf(out, "\\u%04x", byte);
        else if (byte > 0x7F && !is_utf8)
            fputs("\\ufffd", out);
        else
            putc(byte, out);
    }
    putc('"', out);
}

void gb_json_print_string(const char *text, FILE *out)
{
    print_string((msgpack_object_str){(uint32_t)strlen(text), text}, out);
}

static void print_number(gb_number number, bool is_single, FILE *out)
{
    char text[GB_DECIMAL_BYTES];
    if (number.is_integer && number.integer < 0)
        fprintf(out, "%" PRId64, (int64_t)number.integer);
    else if (number.is_integer)
        fprintf(out, "%" PRIu64, (uint64_t)number.integer);
    else if (isnan(number.real))
        fputs("\"NaN\"", out);
    else if (isinf(number.real))
        fputs(number.real < 0 ? "\"-Infinity\"" : "\"Infinity\"", out);
    else if (is_single)
        fwrite(text, 1, gb_decimal_from_float((float)number.real, text), out);
    else
        fwrite(text, 1, gb_decimal_from_double(number.real, text), out);
}

void gb_json_print_array(gb_array array, FILE *out)
{
    putc('[', out);
    for (size_t i = 0; i < array.count; i++) {
        if (i > 0)
            fputs(", ", out);
        print_number(gb_array_at(array, i), array.dtype != GB_FLOAT64, out);
    }
    putc(']', out);
}

static void print_value(gb_node node, FILE *out);

static void print_container(gb_node node, FILE *out)
{
    const bool is_map = gb_is_map(node);
    const char *separator = "";
    putc(is_map ? '{' : '[', out);
    for (size_t i = 0; i < gb_length(node); i++) {
        if (is_map && gb_key(node, i).value->type != MSGPACK_OBJECT_STR)
            continue;
        fputs(separator, out);
        separator = ", ";
        if (is_map) {
            print_value(gb_key(node, i), out);
            fputs(": ", out);
        }
        print_value(gb_item(node, i), out);
    }
    putc(is_map ? '}' : ']', out);
}

static void print_value(gb_node node, FILE *out)
{
    const msgpack_object value = node.value ? *node.value : (msgpack_object){0};
    gb_error ignored;
    gb_array array;
    gb_number number;
    if (value.type == MSGPACK_OBJECT_STR)
        print_string(value.via.str, out);
    else if (value.type == MSGPACK_OBJECT_BOOLEAN)
        fputs(value.via.boolean ? "true" : "false", out);
    else if (value.type == MSGPACK_OBJECT_BIN)
        gb_json_print_array((gb_array){GB_UINT8, value.via.bin.size, value.via.bin.ptr}, out);
    else if (gb_has(node, "frame") && gb_node_raw_array(node, &array, &ignored) == GB_OK)
        gb_json_print_array(array, out);
    else if (gb_is_map(node) || gb_is_list(node))
        print_container(node, out);
    else if (gb_node_number(node, &number, &ignored) == GB_OK)
        print_number(number, value.type == MSGPACK_OBJECT_FLOAT32, out);
    else
        fputs("null", out);
}

void gb_json_print(gb_node value, FILE *out)
{
    print_value(value, out);
    putc('\n', out);
}

char *gb_json_text(gb_node value)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = gb_allocated(open_memstream(&text, &size));
    print_value(value, out);
    fclose(out);
    return gb_allocated(text);
}

/* yajl hands over numbers as text. json-c would clamp them, and jansson stops at 2^63-1. */
typedef struct {
    gb_msg *msg;
    gb_node open[GB_MAX_NESTING]; /* the containers that have begun and not ended */
    size_t depth;
    uint64_t values;
    char *key; /* the last one seen */
    gb_error *err;
} builder;

/* Where the next value goes. */
typedef struct {
    gb_node parent;
    const char *key;
} place;

/* Like yajl's callbacks, this and the functions below return false to stop the parser. */
#define refuse(build, ...) (gb_error_set((build)->err, __VA_ARGS__), false)

static bool next_place(builder *build, place *at)
{
    if (build->depth == 0)
        return refuse(build, GB_MALFORMED, "expected a JSON object, in braces");
    if (++build->values > GB_MAX_HEADER_VALUES)
        return refuse(build, GB_LIMIT_EXCEEDED, "the JSON has more than %" PRIu64 " values",
                      GB_MAX_HEADER_VALUES);
    at->parent = build->open[build->depth - 1];
    at->key = gb_is_map(at->parent) ? build->key : NULL;
    return true;
}

static int on_null(void *context)
{
    place at;
    if (!next_place(context, &at))
        return false;
    gb_put_nil(at.parent, at.key);
    return true;
}

static int on_boolean(void *context, int value)
{
    place at;
    if (!next_place(context, &at))
        return false;
    gb_put_bool(at.parent, at.key, value);
    return true;
}

static int on_number(void *context, const char *digits, size_t size)
{
    builder *build = context;
    GB_AUTO(gb_free) char *text = gb_allocated(strndup(digits, size));
    place at;
    gb_number number;
    if (!next_place(build, &at) || gb_number_parse(text, &number, build->err) != GB_OK)
        return false;
    if (isinf(number.real))
        return refuse(build, GB_OUT_OF_RANGE, "%.40s does not fit in a float64", text);
    gb_put_number(at.parent, at.key, number);
    return true;
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    builder *build = context;
    place at;
    if (!next_place(build, &at))
        return false;
    if (!gb_text_is_utf8((const char *)text, size))
        return refuse(build, GB_MALFORMED, "a JSON string is not UTF-8");
    gb_put_text(at.parent, at.key, (const char *)text, size);
    return true;
}

static int on_key(void *context, const unsigned char *text, size_t size)
{
    builder *build = context;
    free(build->key);
    build->key = gb_allocated(strndup((const char *)text, size));
    if (strlen(build->key) != size || !gb_text_is_utf8(build->key, size))
        return refuse(build, GB_MALFORMED, "a JSON key is not UTF-8 without NUL");
    return true;
}

static bool begin(builder *build, gb_node (*put)(gb_node parent, const char *key))
{
    place at;
    if (build->depth == GB_MAX_NESTING)
        return refuse(build, GB_LIMIT_EXCEEDED, "the JSON is nested more than %d deep",
                      GB_MAX_NESTING);
    if (!next_place(build, &at))
        return false;
    build->open[build->depth++] = put(at.parent, at.key);
    return true;
}

static int on_map(void *context)
{
    builder *build = context;
    if (build->depth > 0)
        return begin(build, gb_put_map);
    build->open[build->depth++] = gb_root(build->msg);
    return true;
}

static int on_list(void *context)
{
    return begin(context, gb_put_list);
}

static int on_end(void *context)
{
    ((builder *)context)->depth--;
    return true;
}

static void describe_syntax_error(yajl_handle parser, size_t offset, gb_error *err)
{
    char *text = (char *)yajl_get_error(parser, false, NULL, 0);
    gb_error_set(err, GB_MALFORMED, "bad JSON near byte %zu: %.*s", offset,
                 (int)strcspn(text, "\n"), text);
    yajl_free_error(parser, (unsigned char *)text);
}

gb_status gb_json_parse(const char *text, size_t size, gb_msg **msg, gb_error *err)
{
    static const yajl_callbacks callbacks = {
        .yajl_null = on_null,
        .yajl_boolean = on_boolean,
        .yajl_number = on_number,
        .yajl_string = on_string,
        .yajl_map_key = on_key,
        .yajl_start_map = on_map,
        .yajl_start_array = on_list,
        .yajl_end_map = on_end,
        .yajl_end_array = on_end,
    };
    GB_AUTO_MSG *fresh = gb_msg_new();
    builder build = {.msg = fresh, .err = err};
    yajl_handle parser = gb_allocated(yajl_alloc(&callbacks, NULL, &build));
    yajl_status outcome = yajl_parse(parser, (const unsigned char *)text, size);
    const size_t offset = yajl_get_bytes_consumed(parser);
    if (outcome == yajl_status_ok)
        outcome = yajl_complete_parse(parser);
    if (outcome == yajl_status_error)
        describe_syntax_error(parser, offset, err);
    yajl_free(parser);
    free(build.key);
    if (outcome != yajl_status_ok)
        return err->code;
    *msg = GB_MOVE(fresh);
    return GB_OK;
}
