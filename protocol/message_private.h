/* What the files that build, copy, read and send messages share. */
#pragma once

#include "common/base/error.h"
#include "protocol/array.h"
#include "protocol/node.h"

#include <zmq.h>

struct gb_msg {
    msgpack_zone zone;
    msgpack_object root;
    zmq_msg_t *header;  /* the bytes that a decoded tree points into, or NULL */
    zmq_msg_t **frames; /* frame 1 on the wire is frames[0] */
    size_t frame_count;
    unsigned other_owners;
    size_t wire_bytes, wire_frames; /* if it was received */
};

/* A new, empty frame at the end of the message. */
zmq_msg_t *gb_msg_add_frame(gb_msg *msg);

/* Puts an array whose elements are in that frame. */
void gb_refer_to_last_frame(gb_node parent, const char *key, gb_dtype dtype);

/* Makes the tree from `header`, once the other frames are there. */
gb_status gb_msg_parse_header(gb_msg *msg, gb_error *err);

/* Makes a decoded map the root, with room to be added to. */
void gb_msg_set_root(gb_msg *msg, msgpack_object_map map);

/* The frame that `node` refers to, or NULL if it is no {"dtype": ..., "frame": ...} of one. */
zmq_msg_t *gb_node_frame(gb_node node);

/* Where the map keeps the value of `key`, or NULL. */
msgpack_object *gb_map_find(const msgpack_object *map, const char *key, size_t size);

/* Where a put writes its value: in a new field, in the field of that key whether new or not, or
 * either there or, with `key` NULL, in a new item of a list. */
msgpack_object *gb_map_append(gb_node parent, const char *key, size_t size);
msgpack_object *gb_map_slot(gb_node parent, const char *key, size_t size);
msgpack_object *gb_node_slot(gb_node parent, const char *key);

/* Makes the node a list of so many items, which the caller must fill in. */
msgpack_object *gb_node_make_list(gb_node node, size_t count);
msgpack_object gb_number_object(gb_number value);

/* A string that the message owns. */
msgpack_object gb_msg_text(gb_msg *msg, const char *bytes, size_t size);

/* Whether a string of the tree is our own copy, which ends in NUL, and not part of `header`. */
bool gb_msg_owns_text(const gb_msg *msg, const char *text);
