/* The tables of a stream's model, and the stream's hold on their name.
 *
 * Each write of the notes names the one before it. So a stream that writes twice a second shows
 * that it is alive, and one that has been replaced finds out at its next write. */
#pragma once

#include "trainers/click/named.h"
#include "trainers/stream/options.h"
#include "trainers/trainer.h"

enum { TABLES_BEAT_MS = 500 };

/* Start with the first two. */
typedef struct {
    training *run;
    const stream_options *options;
    gb_table *items[GB_CLICK_PARTS]; /* NULL until there is a model */
    uint64_t revision;
    int64_t written_ms;
} stream_tables;

void tables_close(stream_tables *tables);

/* Takes hold of the model of the run's name, and leaves its head in `named`. Without one, it leaves
 * the tables NULL. */
gb_status tables_open(stream_tables *tables, gb_click_named *named, gb_error *err);
/* Then gives its tables the bound that the stream is to have, by copying them if need be. */
gb_status tables_bound(stream_tables *tables, const gb_click_named *named, gb_error *err);

/* Makes a model with these notes, and with the features of the file `path` unless that is NULL. */
gb_status tables_create(stream_tables *tables, const gb_click_model *model, double row_features,
                        const char *path, gb_node notes, gb_error *err);

gb_status tables_count_keys(const stream_tables *tables, uint64_t *count, gb_error *err);

/* Both maps may be absent. `report` has the `error` and the `metrics` of an event. With `is_last`
 * it lets go of the name. */
gb_status tables_write_notes(stream_tables *tables, gb_node notes, gb_node report, bool is_last,
                             gb_error *err);
