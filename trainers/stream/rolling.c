#include "trainers/stream/rolling.h"

#include "trainers/click/loss.h"

#include <string.h>

static void add_sums(rolling_sums *sums, const rolling_sums *more)
{
    sums->rows += more->rows;
    sums->weight += more->weight;
    sums->loss += more->loss;
    for (size_t label = 0; label < 2; label++)
        for (size_t bin = 0; bin < ROLLING_BINS; bin++)
            sums->bins[label][bin] += more->bins[label][bin];
}

static size_t bin_of(float logit)
{
    const float widest = 12;
    return (size_t)((fminf(fmaxf(logit / widest, -1), 1) + 1) / 2 * (ROLLING_BINS - 1));
}

void rolling_add(rolling_scores *scores, const gb_click_batch *batch)
{
    const float most_loss = 36.04F; /* as in `eval` */
    const double scale = batch->scaling->target.scale;
    scores->regresses = gb_scaling_regresses(batch->scaling);
    rolling_sums *sums = &scores->present;
    for (const gb_batch_row *row = batch->rows; row < batch->rows + batch->row_count; row++) {
        if (sums->rows == ROLLING_RECENT_ROWS) {
            add_sums(&scores->earlier, &scores->last);
            scores->last = *sums;
            memset(sums, 0, sizeof *sums);
        }
        sums->rows++;
        sums->weight += row->weight;
        if (scores->regresses) {
            sums->loss += row->weight * pow((row->logit - row->target) * scale, 2);
            continue;
        }
        const float loss = gb_click_loss_at(false, row->logit, row->target).value;
        sums->loss += row->weight * GB_MIN(loss, most_loss);
        sums->bins[row->target > 0][bin_of(row->logit)] += row->weight;
    }
}

uint64_t rolling_rows(const rolling_scores *scores)
{
    return scores->earlier.rows + scores->last.rows + scores->present.rows;
}

/* Rows that share a bin count as ties. */
static void put_auc(const rolling_sums *sums, gb_node map, const char *name)
{
    double pairs = 0, negative = 0, positive = 0;
    for (size_t bin = 0; bin < ROLLING_BINS; bin++) {
        pairs += sums->bins[1][bin] * (negative + sums->bins[0][bin] / 2);
        negative += sums->bins[0][bin];
        positive += sums->bins[1][bin];
    }
    if (negative > 0 && positive > 0)
        gb_put_f64(map, name, pairs / negative / positive);
}

double rolling_put(const rolling_scores *scores, gb_node map)
{
    static const char *const names[][3] = {{"logloss", "rmse", "auc"},
                                           {"recent_logloss", "recent_rmse", "recent_auc"}};
    GB_AUTO(gb_free) rolling_sums *sums = gb_alloc(2, sizeof *sums);
    add_sums(&sums[1], &scores->last);
    add_sums(&sums[1], &scores->present);
    sums[0] = scores->earlier;
    add_sums(&sums[0], &sums[1]);
    double loss = NAN;
    for (size_t i = 0; i < 2 && sums[i].weight > 0; i++) {
        loss = sums[i].loss / sums[i].weight;
        loss = scores->regresses ? sqrt(loss) : loss;
        gb_put_f64(map, names[i][scores->regresses], loss);
        put_auc(&sums[i], map, names[i][2]);
    }
    return loss;
}
