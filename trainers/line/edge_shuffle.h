/* Writes records to a file in random order, with memory for only a few of them. They are dealt to
 * piles, which lie one after another in the file, and then each pile is shuffled. */
#pragma once

#include "common/base/random.h"
#include "trainers/line/graph.h"

typedef struct {
    const gb_id_file *file;
    gb_random random;
    uint64_t start, length, piles;
    gb_edge_record *hand; /* the last few rounds of the deal, by pile */
    uint64_t round, written_rounds;
    uint64_t dealt, first_pile; /* in this round */
} gb_edge_shuffle;

/* Exactly `length` records must follow, which go to the file from the record `start` on. */
void gb_edge_shuffle_begin(gb_edge_shuffle *shuffle, const gb_id_file *file, uint64_t start,
                           uint64_t length, gb_random random);
gb_status gb_edge_shuffle_deal(gb_edge_shuffle *shuffle, gb_edge_record record, gb_error *err);
/* Call it for each pile, after the last record. */
gb_status gb_edge_shuffle_pile(gb_edge_shuffle *shuffle, uint64_t pile, gb_error *err);
void gb_edge_shuffle_release(gb_edge_shuffle *shuffle);

void gb_shuffle_records(gb_edge_record *records, size_t count, gb_random *random);
