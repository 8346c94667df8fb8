#include "trainers/embedding/method.h"

#include <math.h>

/* Every shard sees every pair of columns' examples, so more machines than this gain little. */
static const double useful_column_workers = 2;
/* A job with fewer examples takes seconds either way. */
static const double least_to_matter = 2e7;

gb_status embedding_method_check(const char *method, gb_error *err)
{
    if (method && strcmp(method, "rows") != 0 && strcmp(method, "columns") != 0)
        return gb_fail(err, GB_INVALID_ARGUMENT, "--method is rows or columns, not '%.20s'",
                       method);
    return GB_OK;
}

/* A worker with fewer examples would have too few rounds, or rounds too short to be worth it. */
void embedding_limit_workers(training *run, gb_node settings)
{
    enum { LEAST_EXAMPLES = 250000, ALWAYS = 2 };
    const char *given = *training_flag(run, "method")->text;
    gb_reader in = gb_read(settings, &(gb_error){0});
    const double most = fmax(gb_need_f64(&in, "examples") / LEAST_EXAMPLES, ALWAYS);
    if (!given || strcmp(given, "rows") == 0)
        training_limit_workers(run, (uint64_t)fmin(most, UINT32_MAX), settings);
}

bool embedding_method_choose(const training *run, row_costs costs, gb_node settings)
{
    const char *given = *training_flag(run, "method")->text;
    gb_reader in = gb_read(settings, &(gb_error){0});
    const double advantage = fmax((double)run->workers / useful_column_workers, 1);
    const bool by_rows = given ? strcmp(given, "rows") == 0
                               : gb_need_f64(&in, "examples") < least_to_matter ||
                                     costs.rows / costs.round <= costs.breakeven * advantage;
    gb_put_str(settings, "method", by_rows ? "rows" : "columns");
    gb_put_u64(settings, "round", (uint64_t)costs.round);
    gb_put_u64(settings, "planned_workers", run->workers);
    if (by_rows)
        training_note(run, "Training with --method rows, in rounds of about %.0f %s", costs.round,
                      run->kind->unit);
    else
        training_note(run, "Training with --method columns%s",
                      given ? "" : ", since a round would use most of its rows only once");
    return by_rows;
}

bool embedding_is_by_rows(gb_node settings)
{
    gb_reader in = gb_read(settings, &(gb_error){0});
    return strcmp(gb_opt_str(&in, "method", "columns"), "rows") == 0;
}

/* A name stands for a few of those after it. */
static uint64_t stride_at(const gb_lexicon *names, uint64_t row)
{
    return GB_MIN(row / 16 + 1, names->count - row);
}

double gb_expected_distinct(const gb_lexicon *names, double power, double draws)
{
    double total = 0, distinct = 0;
    for (uint64_t row = 0; row < names->count; row += stride_at(names, row))
        total += (double)stride_at(names, row) * pow((double)names->counts[row], power);
    for (uint64_t row = 0; row < names->count; row += stride_at(names, row))
        distinct -= (double)stride_at(names, row) *
                    expm1(-draws * pow((double)names->counts[row], power) / fmax(total, 1));
    return distinct;
}
