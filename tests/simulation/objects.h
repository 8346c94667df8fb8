/* The kinds of object that clients use, and how the real client reads and changes each. */
#pragma once

#include "client/client.h"
#include "tests/simulation/ledger.h"

#include <gradbus/table.h>

typedef enum { DENSE, SPARSE, TABLE, OPTIMIZER_STATE, MODEL, KINDS } object_kind;

typedef struct {
    object_kind kind;
    uint64_t id; /* once it is known to exist */
    uint64_t keys[ITEMS];
    ledger book;
} object;

/* One client's hold on an object. */
typedef struct {
    object *target;
    gb_client *client;
    gb_matrix *matrix;
    gb_table *table;
} handle;

/* What a read found. */
typedef struct {
    unsigned items;
    double lanes[ITEMS][LANES];
} sample;

void object_init(object *fresh, object_kind kind);

/* Creates the object, unless it is known to exist. */
gb_status handle_open(handle *hold, gb_error *err);
void handle_close(handle *hold);

typedef enum {
    DIRECT,
    PIPELINED, /* direct, and it ends only with handle_wait */
    RELAYED,
    FUNCTION, /* which changes every item of a dense matrix */
} route;

/* The nearest to `wanted` that there is for this kind. */
route route_for(object_kind kind, route wanted, bool changes);

/* Some changes also read, and then fill in `found`. */
gb_status handle_change(handle *hold, route way, const change *made, sample *found, gb_error *err);
gb_status handle_wait(handle *hold, gb_error *err);
/* Reads at least `found->items`. */
gb_status handle_read(handle *hold, route way, sample *found, gb_error *err);
/* Of a table. */
gb_status handle_count_steps(handle *hold, uint64_t *steps, gb_error *err);
