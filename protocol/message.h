/* A message: a tree of msgpack values whose root is a map, and the raw frames that the tree refers
 * to as arrays. This file builds messages; reader.h reads them and wire.h sends them. */
#pragma once

#include "common/base/memory.h"
#include "protocol/array.h"
#include "protocol/node.h"

#include <stdatomic.h>

#define GB_AUTO_MSG GB_AUTO(gb_msg_destroy) gb_msg

gb_msg *gb_msg_new(void);
/* A new message with the protocol version and the name of an operation. */
gb_msg *gb_request_new(const char *op);
/* A new reply that reports `err`. */
gb_msg *gb_refusal_new(const gb_error *err);
/* A new message with a copy of `map` as its root. Frames are shared, not copied. */
gb_msg *gb_msg_from(gb_node map);
/* The same message for one more owner in this thread. It lasts until each has destroyed it. */
gb_msg *gb_msg_share(gb_msg *msg);
void gb_msg_destroy(gb_msg **msgp);
/* The same for one that was an item of a list. */
void gb_msg_destroy_item(void *item);

gb_node gb_root(gb_msg *msg);

/* Memory that lives as long as the message, aligned for any element. Not zeroed. */
void *gb_msg_scratch(gb_msg *msg, size_t bytes);

/* The bytes in the message's raw frames. */
size_t gb_msg_payload_bytes(const gb_msg *msg);

/* Each put sets the field `key` of a map or, with `key` NULL, appends to a list. */
void gb_put_nil(gb_node parent, const char *key);
void gb_put_bool(gb_node parent, const char *key, bool value);
void gb_put_u64(gb_node parent, const char *key, uint64_t value);
void gb_put_f64(gb_node parent, const char *key, double value);
/* An integer must fit int64_t or uint64_t. */
void gb_put_number(gb_node parent, const char *key, gb_number value);
void gb_put_str(gb_node parent, const char *key, const char *value);
/* Nothing if `value` is NULL. */
void gb_put_opt_str(gb_node parent, const char *key, const char *value);
void gb_put_text(gb_node parent, const char *key, const char *bytes, size_t size);
gb_node gb_put_map(gb_node parent, const char *key);
gb_node gb_put_list(gb_node parent, const char *key);

/* A deep copy of `source`, which may belong to another message. Nothing if it is absent. */
void gb_put_copy(gb_node parent, const char *key, gb_node source);
/* Copies every field of the map `source` into the map `parent`. */
void gb_put_fields(gb_node parent, gb_node source);

/* Adds an array in a raw frame, and returns its elements for the caller to fill before the message
 * is sent or copied. The caller keeps the size within GB_MAX_MESSAGE_BYTES. */
void *gb_put_new_array(gb_node parent, const char *key, gb_dtype dtype, size_t count);
void gb_put_array(gb_node parent, const char *key, gb_array array);
/* The same without a copy. The elements must stay as they are while the frame counts in `*loans`,
 * which is until every message and socket has let go of it, in any thread. */
void gb_put_lent_array(gb_node parent, const char *key, gb_array array, atomic_size_t *loans);
/* An array as a plain msgpack list, for short arrays that people read. */
void gb_put_plain_array(gb_node parent, const char *key, gb_array array);

/* Turns every raw array into a plain list. */
gb_status gb_msg_make_plain(gb_msg *msg, gb_error *err);
