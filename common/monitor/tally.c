#include "common/monitor/tally.h"

#include "protocol/reader.h"

#include <math.h>
#include <stdlib.h>

static const struct {
    double seconds;
    const char *label;
} bounds[] = {
    {1e-5, "1e-05"},    {2.5e-5, "2.5e-05"}, {1e-4, "0.0001"}, {2.5e-4, "0.00025"}, {1e-3, "0.001"},
    {2.5e-3, "0.0025"}, {0.01, "0.01"},      {0.025, "0.025"}, {0.1, "0.1"},        {0.25, "0.25"},
    {1, "1"},           {2.5, "2.5"},        {10, "10"},       {INFINITY, "+Inf"},
};

/* More than gb_status has. */
enum { MOST_CODES = 64 };

typedef struct {
    char *op;
    uint64_t outcomes[MOST_CODES];
    uint64_t buckets[GB_COUNT(bounds)];
    double seconds;
} op_counts;

struct gb_tally {
    op_counts *rows;
    uint32_t count;
};

gb_tally *gb_tally_new(void)
{
    return gb_alloc(1, sizeof(gb_tally));
}

void gb_tally_destroy(gb_tally **tallyp)
{
    gb_tally *tally = *tallyp;
    if (!tally)
        return;
    for (uint32_t row = 0; row < tally->count; row++)
        free(tally->rows[row].op);
    free(tally->rows);
    gb_free(tallyp);
}

uint32_t gb_tally_row(gb_tally *tally, const char *op)
{
    for (uint32_t row = 0; row < tally->count; row++)
        if (strcmp(tally->rows[row].op, op) == 0)
            return row;
    tally->rows = gb_resize(tally->rows, tally->count + 1, sizeof *tally->rows);
    tally->rows[tally->count] = (op_counts){gb_strdup(op)};
    return tally->count++;
}

void gb_tally_count(gb_tally *tally, uint32_t row, gb_msg *reply, double seconds)
{
    gb_error ignored;
    gb_tally_count_code(tally, row, gb_reply_status(reply, &ignored), seconds);
}

void gb_tally_count_code(gb_tally *tally, uint32_t row, gb_status status, double seconds)
{
    op_counts *counts = &tally->rows[row];
    const unsigned code = status;
    size_t bucket = 0;
    while (seconds > bounds[bucket].seconds)
        bucket++;
    counts->outcomes[code < MOST_CODES ? code : GB_FAILED]++;
    counts->buckets[bucket]++;
    counts->seconds += seconds;
}

void gb_tally_expose_counts(const gb_tally *tally, gb_exposition *text)
{
    for (uint32_t row = 0; row < tally->count; row++) {
        const op_counts *counts = &tally->rows[row];
        for (int code = GB_OK; code < MOST_CODES; code++)
            if (code == GB_OK || counts->outcomes[code])
                gb_expose_sample(text, GB_LABELS("op", counts->op, "code", gb_status_name(code)),
                                 (double)counts->outcomes[code]);
    }
}

void gb_tally_expose_durations(const gb_tally *tally, gb_exposition *text)
{
    for (uint32_t row = 0; row < tally->count; row++) {
        const op_counts *counts = &tally->rows[row];
        double total = 0;
        for (size_t i = 0; i < GB_COUNT(bounds); i++) {
            total += (double)counts->buckets[i];
            gb_expose_part(text, "_bucket", GB_LABELS("op", counts->op, "le", bounds[i].label),
                           total);
        }
        gb_expose_part(text, "_sum", GB_LABELS("op", counts->op), counts->seconds);
        gb_expose_part(text, "_count", GB_LABELS("op", counts->op), total);
    }
}
