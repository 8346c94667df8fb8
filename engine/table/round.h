/* The open rounds of a table's part: for each row that a round has touched, the sums Σd and Σ|d|²
 * of the changes d that workers have pushed in it.
 *
 * A push takes effect at once. It moves each row by as much as it alters the round's combined
 * change (protocol/exchange.h), so the rows are always whole, and closing a round only forgets its
 * sums. A push belongs to the round after the one that was newest when its rows were pulled, so the
 * pushes of a round come from workers that could not see each other's. The first to arrive opens
 * that round, and closes the last but one. Nothing waits for a slow worker.
 *
 * A push is late if its round has closed. It joins the older open round, and its change to a row is
 * averaged with as many as the row is likely to have taken in the rounds that it has missed. */
#pragma once

#include "common/storage/stream.h"
#include "common/system/cpu.h"
#include "engine/memory/index.h"
#include "protocol/exchange.h"

enum { GB_OPEN_ROUNDS = 2 };

typedef struct {
    float *entries; /* one for each row that was touched */
    size_t entry_bytes;
    uint32_t count;
    /* By a row's position. Its entry is number `serial - closed - 1`, if that is below the count,
     * so closing the round needs no pass over them. */
    uint32_t *serials;
    size_t serial_bytes;
    uint32_t closed;
} gb_round_sums;

/* All zeros has had no round. */
typedef struct {
    uint64_t newest;
    gb_row_runs runs;                   /* of the entries */
    gb_round_sums open[GB_OPEN_ROUNDS]; /* by the remainder of a round's number */
} gb_rounds;

/* Closes them all, and frees their memory. */
void gb_rounds_close(gb_rounds *rounds);
size_t gb_rounds_bytes(const gb_rounds *rounds);

/* The least memory (pages.h) that the push would add, when the part has that many rows. */
size_t gb_rounds_growth(const gb_rounds *rounds, const gb_exchange *push, size_t rows);
/* Takes that memory, and changes nothing that is saved. */
gb_status gb_rounds_reserve(gb_rounds *rounds, const gb_exchange *push, size_t rows, gb_error *err);

/* `positions` are those of the push's keys. The result is the same on any CPU. */
void gb_rounds_apply(gb_rounds *rounds, gb_isa isa, const gb_exchange *push,
                     const uint64_t *positions, const gb_index *rows);

/* Just before the row is removed, and the `last` takes its position. */
void gb_rounds_remove(gb_rounds *rounds, size_t position, size_t last);

/* A row's sums move to another part as an entry of this many floats, or NULL if it has none. */
size_t gb_rounds_entry_floats(const gb_row_runs *runs);
const float *gb_rounds_entry(const gb_rounds *rounds, uint64_t round, size_t position);
/* Opens rounds up to that one, if it is later than the newest. */
void gb_rounds_advance(gb_rounds *rounds, uint64_t newest);
/* Whether that round is open here, for such runs. If so, the others take its entries. */
bool gb_rounds_can_adopt(const gb_rounds *rounds, uint64_t round, const gb_row_runs *runs);
gb_status gb_rounds_reserve_entries(gb_rounds *rounds, uint64_t round, const gb_row_runs *runs,
                                    size_t entries, size_t rows, gb_error *err);
void gb_rounds_adopt(gb_rounds *rounds, uint64_t round, size_t position, const float *entry);

/* The first adds fields to a table's head, and the second writes what follows its rows. */
void gb_rounds_describe(const gb_rounds *rounds, gb_node head);
void gb_rounds_save(const gb_rounds *rounds, gb_sink *sink);
gb_status gb_rounds_load(gb_rounds *rounds, gb_node head, const gb_table_settings *settings,
                         size_t rows, gb_source *source, gb_error *err);
