#include "trainers/line/edge_shuffle.h"

#include "common/base/memory.h"

#include <math.h>

enum { HAND_ROUNDS = 1024, SMALLEST_PILE = 1 << 16 };

void gb_edge_shuffle_begin(gb_edge_shuffle *shuffle, const gb_id_file *file, uint64_t start,
                           uint64_t length, gb_random random)
{
    /* At this size a pile takes as much memory as the hand. */
    const double pile = fmax(sqrt((double)length * HAND_ROUNDS), SMALLEST_PILE);
    const uint64_t piles = (uint64_t)ceil((double)length / pile);
    *shuffle = (gb_edge_shuffle){
        file, random, start, length, piles, gb_alloc(piles * HAND_ROUNDS, sizeof *shuffle->hand)};
}

/* The last round may be short, and then reaches only the first piles. */
static uint64_t pile_start(const gb_edge_shuffle *shuffle, uint64_t pile)
{
    return shuffle->start + pile * (shuffle->length / shuffle->piles) +
           GB_MIN(pile, shuffle->length % shuffle->piles);
}

static gb_status lay_down(gb_edge_shuffle *shuffle, gb_error *err)
{
    const size_t size = sizeof *shuffle->hand;
    for (uint64_t pile = 0; pile < shuffle->piles; pile++) {
        const uint64_t at = pile_start(shuffle, pile) + shuffle->written_rounds;
        const size_t count = GB_MIN(HAND_ROUNDS, pile_start(shuffle, pile + 1) - at);
        GB_TRY(gb_id_file_write(shuffle->file, at * size, shuffle->hand + pile * HAND_ROUNDS,
                                count * size, err));
    }
    shuffle->written_rounds += HAND_ROUNDS;
    return GB_OK;
}

gb_status gb_edge_shuffle_deal(gb_edge_shuffle *shuffle, gb_edge_record record, gb_error *err)
{
    const uint64_t piles = shuffle->piles;
    const uint64_t pile = (shuffle->first_pile + shuffle->dealt++) % piles;
    shuffle->hand[pile * HAND_ROUNDS + shuffle->round % HAND_ROUNDS] = record;
    if (shuffle->round * piles + shuffle->dealt == shuffle->length)
        return lay_down(shuffle, err);
    if (shuffle->dealt < piles)
        return GB_OK;
    /* Each whole round starts at a random pile, or a pattern in the input could match the deal. */
    shuffle->dealt = 0;
    const bool whole = (++shuffle->round + 1) * piles <= shuffle->length;
    shuffle->first_pile = whole ? gb_random_next(&shuffle->random) % piles : 0;
    return shuffle->round % HAND_ROUNDS == 0 ? lay_down(shuffle, err) : GB_OK;
}

void gb_shuffle_records(gb_edge_record *records, size_t count, gb_random *random)
{
    gb_random local = *random;
    for (; count > 1; count--) {
        const uint32_t chosen = gb_random_below((uint32_t)gb_random_next(&local), (uint32_t)count);
        const gb_edge_record last = records[count - 1];
        records[count - 1] = records[chosen];
        records[chosen] = last;
    }
    *random = local;
}

gb_status gb_edge_shuffle_pile(gb_edge_shuffle *shuffle, uint64_t pile, gb_error *err)
{
    const uint64_t first = pile_start(shuffle, pile);
    const size_t count = pile_start(shuffle, pile + 1) - first;
    const size_t size = sizeof *shuffle->hand;
    GB_AUTO(gb_free) gb_edge_record *records = gb_resize(NULL, count, size);
    GB_TRY(gb_id_file_read(shuffle->file, first * size, records, count * size, err));
    gb_shuffle_records(records, count, &shuffle->random);
    return gb_id_file_write(shuffle->file, first * size, records, count * size, err);
}

void gb_edge_shuffle_release(gb_edge_shuffle *shuffle)
{
    gb_free(&shuffle->hand);
}
