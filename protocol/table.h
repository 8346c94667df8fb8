/* What a table is, and the requests that name its keys, as merger, shards and clients read them. */
#pragma once

#include "protocol/layout.h"
#include "protocol/optimizer.h"

#define GB_MAX_DIM 65536
/* In one pull or push. */
#define GB_MAX_TABLES 1024
#define GB_MAX_NEAREST 65536
/* Ages are counted on a 32-bit clock that wraps. */
#define GB_MAX_AGE (UINT32_C(1) << 31)

typedef enum { GB_INIT_ZEROS, GB_INIT_UNIFORM, GB_INIT_NORMAL } gb_init;

typedef struct {
    size_t dim;
    gb_optimizer optimizer;
    double first_lr; /* what `optimizer.lr` was before any set_lr */
    gb_init init;
    double init_scale;
    uint64_t seed;
    uint64_t admit_after, max_candidates;
    uint64_t max_age, max_keys; /* 0 for no limit */
} gb_table_settings;

/* The fields of `create_table`, which a description has too. */
gb_status gb_table_settings_read(gb_node map, gb_table_settings *settings, gb_error *err);
void gb_table_settings_write(const gb_table_settings *settings, gb_node map);
/* Also refuses a field that is no setting, which a service would ignore. */
gb_status gb_table_settings_check(gb_node map, gb_error *err);

/* The floats of optimizer state that each key has. */
size_t gb_table_state_floats(const gb_table_settings *settings);

/* A table is split like a sparse matrix of this shape. */
#define GB_TABLE_SHAPE ((gb_shape){GB_FLOAT32, true, 1})

/* A description's settings, object and map. */
gb_status gb_table_description_read(gb_node map, gb_table_settings *settings, gb_layout *layout,
                                    gb_error *err);
void gb_table_description_write(const gb_table_settings *settings, const gb_layout *layout,
                                gb_node map);

typedef enum { GB_PULL, GB_PUSH, GB_SET_KEYS, GB_DELETE_KEYS } gb_table_op;

const char *gb_table_op_name(gb_table_op op);
gb_table_op gb_table_op_from_name(const char *name);

/* What a request wants of one table. The arrays are borrowed. */
typedef struct {
    gb_table_op op;
    const uint64_t *keys;
    size_t count;
    const float *values;  /* the gradients of a push, or the values of a set */
    const float *state;   /* of a set, or NULL */
    const uint32_t *ages; /* of a set, or NULL */
    gb_dtype wire;        /* of a pull's values or a push's gradients */
    bool create, found;   /* of a pull */
    bool whole_rows;      /* a pull whose values are each followed by their optimizer's state */
    bool state_only;      /* a set that leaves the values */
    bool more;            /* of a change whose call goes on, so it evicts nothing */
    bool has_lr;          /* of a push */
    double lr;
    uint64_t counted; /* of the rest of a push: how many steps were counted from its own on */
    bool legacy;      /* a push from a journal of 1.0.0 */
} gb_table_access;

/* The items of a request's `tables`, or else the request alone. */
gb_status gb_table_items_count(gb_node request, size_t *count, gb_error *err);
gb_node gb_table_item(gb_node request_or_reply, size_t index);
/* The next item of `tables` if `listed`, or else the message's own map. */
gb_node gb_table_item_add(gb_node request_or_reply, bool listed);
/* Whether the request is a change, which that field of any of its items `says`. */
bool gb_table_items_change(gb_node request, bool (*says)(gb_node, const char *), const char *field);
/* Whether a pull creates keys in any of its tables, and so is a change. */
bool gb_pull_creates(void *unused, gb_node request);

gb_status gb_table_access_read(gb_node item, gb_table_op op, const gb_table_settings *settings,
                               gb_table_access *access, gb_error *err);
/* The floats of each key in the reply to a pull. */
size_t gb_pulled_width(const gb_table_access *access, const gb_table_settings *settings);

/* Adds the access's values to the `bytes` of its message, and refuses too many. */
gb_status gb_table_access_tally(const gb_table_access *access, size_t dim, uint64_t *bytes,
                                gb_error *err);

gb_status gb_wire_check(gb_dtype dtype, gb_error *err);
/* Names the first key whose row has a value that is not finite, or would not be as `wire`. */
gb_status gb_gradients_check(const uint64_t *keys, size_t count, const float *gradients, size_t dim,
                             gb_dtype wire, gb_error *err);
