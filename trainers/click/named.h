/* A click model that lives in a cluster under a name. The table NAME has its weights, NAME.factors
 * its factors, and the notes of NAME all else that scoring takes: its head. An absent key counts as
 * zeros, also for factors. docs/reference/formats.md has the layout. */
#pragma once

#include "client/table.h"
#include "trainers/click/model.h"

/* Start with zeros. */
typedef struct {
    char *name;
    gb_click_model model; /* without features; the weight of GB_BIAS_KEY adds to its bias */
    gb_table *tables[GB_CLICK_PARTS];
    uint64_t objects[GB_CLICK_PARTS]; /* the tables' ids */
    uint64_t head;                    /* differs for each head that the name has had */
    gb_msg *reply;                    /* with the `notes` that it was read from */
} gb_click_named;

/* Fails with GB_NOT_FOUND only if nothing has the name. */
gb_status gb_click_named_open(gb_client *client, const char *name, gb_click_named *named,
                              gb_error *err);
void gb_click_named_close(gb_click_named *named);

/* Whether the name still stands for this head and these tables, at the cost of one small read. If
 * not, open it again. It fails with GB_NOT_FOUND once the model has been dropped. */
gb_status gb_click_named_is_current(gb_client *client, const gb_click_named *named,
                                    bool *is_current, gb_error *err);

/* Of one part's table. The caller frees it. */
char *gb_click_table_name(const char *name, int part);

/* Puts the model's head among the `notes` of a request. */
void gb_click_head_write(const gb_click_model *model, gb_node notes);
