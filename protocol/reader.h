/* Reading a message that anyone may have sent. All that is returned lives as long as the message.
 * A field that is nil counts as absent. */
#pragma once

#include "protocol/message.h"

bool gb_is_map(gb_node node);
bool gb_is_list(gb_node node);
/* Absent if `map` is no map or lacks the key, so calls can be chained. */
gb_node gb_field(gb_node map, const char *key);
bool gb_has(gb_node map, const char *key);
/* The items of a list or the fields of a map; 0 for anything else. */
size_t gb_length(gb_node node);
gb_node gb_item(gb_node list_or_map, size_t index);
gb_node gb_key(gb_node map, size_t index);
/* The same types and values, with maps in any order. Raw arrays are compared by their bytes. */
bool gb_node_equal(gb_node a, gb_node b);

/* Whether the field is there with just this value. They can't tell a missing field from a wrong
 * one, so they are for choosing a path before a message is checked, and never for loading state. */
bool gb_field_is_true(gb_node map, const char *key);
bool gb_field_is_u64(gb_node map, const char *key, uint64_t value);
bool gb_field_is_str(gb_node map, const char *key, const char *text);
/* Likewise, its value, or 0 if it is missing or wrong. */
uint64_t gb_field_u64(gb_node map, const char *key);

gb_status gb_node_number(gb_node node, gb_number *number, gb_error *err);
/* UTF-8 without NUL. */
gb_status gb_node_str(gb_node node, const char **text, gb_error *err);
/* A raw array or a plain list, converted to `dtype` by the rule of gb_number_store. */
gb_status gb_node_array(gb_node node, gb_dtype dtype, gb_array *array, gb_error *err);
/* A raw array, in the type that it was sent in. */
gb_status gb_node_raw_array(gb_node node, gb_array *array, gb_error *err);

/* The rule for names of objects and workers: 1 to GB_MAX_NAME_BYTES of printable UTF-8. */
gb_status gb_name_check(const char *name, gb_error *err);

/* GB_OK, or the error that a reply reports. */
gb_status gb_reply_status(gb_msg *reply, gb_error *err);

/* Reads the fields of a map and remembers the first fault, so that a caller checks once:
 *
 *     gb_reader in = gb_read(gb_root(request), err);
 *     const char *name = gb_need_str(&in, "name");
 *     uint64_t rows = gb_need_u64(&in, "rows", 1, UINT32_MAX);
 *     GB_TRY(in.status);
 *
 * After a fault the results are harmless: the least allowed value, "" or an empty array. */
typedef struct {
    gb_node map;
    gb_error *err;
    gb_status status;
} gb_reader;

gb_reader gb_read(gb_node map, gb_error *err);

uint64_t gb_need_u64(gb_reader *in, const char *key, uint64_t least, uint64_t most);
/* Any kind of number, which must be finite. */
double gb_need_f64(gb_reader *in, const char *key);
bool gb_need_bool(gb_reader *in, const char *key);
const char *gb_need_str(gb_reader *in, const char *key);
/* A string that passes gb_name_check. */
const char *gb_need_name(gb_reader *in, const char *key);
gb_array gb_need_array(gb_reader *in, const char *key, gb_dtype dtype);
gb_node gb_need_list(gb_reader *in, const char *key);
gb_node gb_need_map(gb_reader *in, const char *key);

uint64_t gb_opt_u64(gb_reader *in, const char *key, uint64_t least, uint64_t most, uint64_t absent);
double gb_opt_f64(gb_reader *in, const char *key, double absent);
bool gb_opt_bool(gb_reader *in, const char *key);
const char *gb_opt_str(gb_reader *in, const char *key, const char *absent);
gb_node gb_opt_map(gb_reader *in, const char *key);
gb_dtype gb_opt_dtype(gb_reader *in, const char *key, gb_dtype absent);
