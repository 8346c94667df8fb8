/* From the tally of a job's rows to the model that it starts with. */

#include "formats/tabular/row_values.h"
#include "trainers/click/loss.h"
#include "trainers/click/trainer.h"

#include <inttypes.h>

/* Sets `swap` if the class that has had the id 0 is the positive one. */
static gb_status order_classes(const training *run, gb_click_schema *schema, bool *swap,
                               gb_error *err)
{
    const char *named = ((const click_run_options *)run->options)->choices.positive;
    gb_classes *classes = schema->classes;
    uint32_t ids[2] = {0, 1}, positive = 1;
    if (!run->init_from)
        gb_classes_sort(classes, ids);
    if (!run->init_from || named)
        GB_TRY(
            gb_classes_positive(classes, named, gb_label_match(&schema->columns), &positive, err));
    if (run->init_from && positive != 1)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--init-from keeps the model's positive class, '%.60s'; give --positive to "
                       "'gradbus predict' instead",
                       gb_classes_name(classes, 1));
    if (positive != 1)
        gb_classes_swap(classes);
    *swap = ids[0] == positive;
    return GB_OK;
}

void click_learn_spellings(const training *run, gb_columns *columns, gb_click_tally *tally)
{
    for (size_t i = 0; i < columns->count; i++) {
        if (tally->words[i].in_order.count > GB_CLICK_MOST_WORDS) /* free text, or ids */
            continue;
        const gb_variants variants =
            gb_spelling_learn(&columns->items[i].spelling, &tally->words[i]);
        if (!variants.first)
            continue;
        GB_AUTO(gb_free) char *advice = gb_variants_advice(variants, columns->items[i].name);
        training_note(run, "%s", advice);
    }
}

bool click_find_quantities(const training *run, gb_columns *columns, const gb_click_tally *tally)
{
    enum { LEAST_ROWS = 100, LEAST_USES = 3, USER_AND_ITEM = 2 };
    const double rows = (double)gb_click_tally_rows(tally);
    size_t categories = 0, found = 0;
    for (size_t i = 0; i < columns->count; i++)
        categories += (columns->items[i].role & GB_COLUMN_CATEGORICAL) != 0;
    for (size_t i = columns->count;
         i-- > 0 && rows >= LEAST_ROWS && categories - found > USER_AND_ITEM;) {
        gb_column *column = &columns->items[i];
        if (column->role != GB_COLUMN_BOTH ||
            LEAST_USES * gb_distinct_count(&tally->numbers[i]) < rows)
            continue;
        column->role = GB_COLUMN_NUMERIC;
        column->has_placeholders = true; /* a text in it is still a category */
        found++;
        training_note(run,
                      "The numbers in '%.60s' hardly recur, so they are only quantities; if they "
                      "are ids, name it in --categorical",
                      column->name);
    }
    return found > 0;
}

static gb_status conclude_classes(const training *run, gb_click_model *model,
                                  const gb_click_tally *tally, bool *swap, gb_error *err)
{
    const gb_classes *classes = model->schema.classes;
    if (!run->init_from && (tally->rows[0] == 0 || tally->rows[1] == 0))
        return gb_fail(err, GB_MALFORMED,
                       "every row%s has the label %s, so there is nothing to learn",
                       gb_classes_count(classes) == 2 ? " with a weight above 0" : "",
                       gb_classes_name(classes, tally->rows[0] == 0));
    GB_TRY(order_classes(run, &model->schema, swap, err));
    if (!run->init_from)
        model->bias = (float)log(tally->weights[!*swap] / tally->weights[*swap]);
    training_note(run, "Read %" PRIu64 " rows; %" PRIu64 " have the positive label, %s",
                  gb_click_tally_rows(tally), tally->rows[!*swap], gb_classes_name(classes, 1));
    return GB_OK;
}

static gb_status conclude_targets(const training *run, gb_click_model *model,
                                  const gb_click_tally *tally, gb_error *err)
{
    enum { ROWS_FOR_A_STRAY = 200, KEPT_BITS = 12 };
    const click_run_options *own = run->options;
    const gb_target_moments targets = tally->targets;
    const uint64_t rows = gb_click_tally_rows(tally);
    const double deviation = sqrt(targets.squares / targets.weight);
    if (own->choices.positive)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "--positive names a class, but the task is to regress");
    if (!run->init_from && !isnormal(deviation))
        return gb_fail(err, GB_MALFORMED,
                       "every row has the label %g, so there is nothing to learn", targets.mean);
    if (!run->init_from && own->task == GB_CLICK_UNDECIDED && targets.unlike_classes > 0 &&
        targets.unlike_classes * ROWS_FOR_A_STRAY <= (double)rows)
        return gb_fail(err, GB_MALFORMED,
                       "all but %.0f of the %" PRIu64
                       " labels are 0, 1 or -1; pass --task classify to "
                       "find those rows, or --task regress if the labels are quantities",
                       targets.unlike_classes, rows);
    training_note(
        run,
        "Read %" PRIu64
        " rows; the task is to regress their labels, which have the mean %g and the deviation %.3g",
        rows, targets.mean, deviation);
    if (run->init_from)
        return GB_OK;
    /* Rounded, since the last bits of the sums depend on where the input was cut. */
    const double unit = ldexp(1, ilogb(deviation) - KEPT_BITS);
    model->scaling.target = (gb_target_scale){round(targets.mean / unit) * unit,
                                              round(deviation / unit) * unit / GB_TARGET_DEVIATION};
    return GB_OK;
}

gb_status click_conclude(training *run, gb_click_model *model, gb_click_tally *tally, bool *swap,
                         gb_error *err)
{
    click_run_options *own = run->options;
    const gb_classes *classes = model->schema.classes;
    if (gb_click_tally_rows(tally) == 0)
        return gb_fail(
            err, GB_MALFORMED, "%s has no rows of data%s", gb_input_name_of(run->inputs.items[0]),
            gb_classes_count(classes) && !run->init_from ? " with a weight above 0" : "");
    GB_TRY(model->schema.task == GB_CLICK_REGRESS ? conclude_targets(run, model, tally, err)
                                                  : conclude_classes(run, model, tally, swap, err));
    /* Training sees weights with a mean of 1, and the penalties must keep their proportion. */
    own->mean_weight = gb_click_tally_mean_weight(tally);
    own->recipe.l1 /= own->mean_weight;
    own->recipe.l2 /= own->mean_weight;
    click_learn_spellings(run, &model->schema.columns, tally);
    return gb_value_tally_set_scales(&tally->values, &model->keys, &model->scaling, err);
}
