/* The different values of a column, as the user wrote them, numbered by their first appearance. */
#pragma once

#include "trainers/click/key_set.h"
#include "trainers/click/log.h"

/* All zeros is an empty one. */
typedef struct {
    gb_key_set keys; /* of the values' features */
    uint64_t *ends;  /* of each in the text */
    char *text;
    size_t bytes, capacity;
    gb_datum_type type; /* that all have, or else text; GB_DATUM_MISSING while there are none */
} gb_value_list;

void gb_value_list_clear(gb_value_list *list);

/* A key that it has already keeps its text. */
gb_status gb_value_list_add(gb_value_list *list, gb_click_cell cell, gb_error *err);

/* Values as files store them: their ends count on from `start`, which is where `text` begins. */
typedef struct {
    const uint64_t *keys, *ends;
    size_t count;
    const char *text;
    uint64_t start, bytes;
    gb_datum_type type;
} gb_stored_values;

gb_status gb_value_list_add_stored(gb_value_list *list, gb_stored_values stored, gb_error *err);

/* Neither padded nor ended with NUL. */
gb_view gb_value_list_text(const gb_value_list *list, size_t number);
/* Appends a value to a message's list, in the type that it had. */
void gb_value_list_put(const gb_value_list *list, size_t number, gb_node items);
