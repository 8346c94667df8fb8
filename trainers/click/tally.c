#include "trainers/click/tally.h"

#include "formats/tabular/row_values.h"
#include "protocol/reader.h"

#include <stdlib.h>

enum { TARGET_NUMBERS = sizeof(gb_target_moments) / sizeof(double) };

void gb_click_tally_clear(gb_click_tally *tally)
{
    gb_value_tally_clear(&tally->values);
    for (size_t i = 0; i < tally->columns; i++)
        gb_categories_clear(&tally->words[i]);
    free(tally->words);
    free(tally->numbers);
    *tally = (gb_click_tally){0};
}

static void set_up(gb_click_tally *tally, size_t columns)
{
    if (tally->words)
        return;
    tally->words = gb_alloc(columns + 1, sizeof *tally->words);
    tally->numbers = gb_alloc(columns + 1, sizeof *tally->numbers);
    tally->columns = columns;
    tally->values.absent_is_zero = columns == 0;
}

void gb_click_tally_begin(gb_click_tally *tally, gb_click_log *log)
{
    set_up(tally, gb_row_reader_column_count(gb_click_log_reader(log)));
    gb_click_log_count_words(log, tally->words);
    gb_click_log_count_numbers(log, tally->numbers);
}

static void add_targets(gb_target_moments *own, gb_target_moments more)
{
    if (more.weight == 0)
        return;
    const double gap = more.mean - own->mean, share = more.weight / (own->weight + more.weight);
    own->squares += more.squares + gap * gap * own->weight * share;
    own->mean += gap * share;
    own->weight += more.weight;
    own->unlike_classes += more.unlike_classes;
}

gb_status gb_click_tally_add(gb_click_tally *tally, const gb_example *example, gb_error *err)
{
    tally->rows[example->label]++;
    tally->weights[example->label] += example->weight;
    tally->features += example->count;
    const double target = example->target;
    add_targets(&tally->targets,
                (gb_target_moments){example->weight, target, 0, target != 0 && fabs(target) != 1});
    return gb_value_tally_add(&tally->values, example, err);
}

void gb_click_tally_write(const gb_click_tally *tally, const gb_click_schema *schema, gb_node map)
{
    gb_classes_write(schema->classes, map);
    gb_put_plain_array(map, "rows", (gb_array){GB_UINT64, 2, tally->rows});
    gb_put_plain_array(map, "weights", (gb_array){GB_FLOAT64, 2, tally->weights});
    gb_put_plain_array(map, "targets", (gb_array){GB_FLOAT64, TARGET_NUMBERS, &tally->targets});
    gb_put_bool(map, "has_yielded", tally->has_yielded);
    gb_put_u64(map, "features", tally->features);
    gb_value_tally_write(&tally->values, gb_put_map(map, "values"));
    if (schema->task == GB_CLICK_REGRESS && tally->columns > 0)
        gb_put_array(map, "numbers",
                     (gb_array){GB_UINT8, tally->columns * sizeof(gb_distinct), tally->numbers});
    const gb_node words = gb_put_list(map, "words");
    for (size_t i = 0; i < tally->columns; i++)
        gb_categories_write_counts(&tally->words[i], gb_put_map(words, NULL));
}

static gb_status merge_classes(gb_click_tally *tally, gb_click_schema *schema, gb_node map,
                               bool *swapped, gb_error *err)
{
    GB_AUTO(gb_classes_destroy) gb_classes *own = NULL;
    GB_TRY(gb_classes_read(map, &own, err));
    *swapped = false;
    for (uint32_t id = 0; id < gb_classes_count(own); id++) {
        const char *name = gb_classes_name(own, id);
        const gb_view label = {(char *)name, strlen(name)};
        const uint32_t merged =
            gb_classes_add(schema->classes, label, gb_label_match(&schema->columns));
        if ((tally->has_yielded = merged > 1 && gb_click_schema_yields_to(schema, label)))
            return GB_OK;
        if (merged > 1)
            return gb_fail(err, GB_MALFORMED,
                           "the label %.60s would be a third class, after %.60s and %.60s; there "
                           "must be two",
                           name, gb_classes_name(schema->classes, 0),
                           gb_classes_name(schema->classes, 1));
        *swapped = merged != id;
    }
    return GB_OK;
}

gb_status gb_click_tally_merge(gb_click_tally *tally, gb_click_schema *schema, gb_node map,
                               bool *swapped, gb_error *err)
{
    set_up(tally, schema->columns.count);
    tally->has_yielded |= gb_field_is_true(map, "has_yielded");
    if (tally->has_yielded)
        return GB_OK;
    GB_TRY(merge_classes(tally, schema, map, swapped, err));
    gb_reader in = gb_read(map, err);
    const gb_array rows = gb_need_array(&in, "rows", GB_UINT64);
    const gb_array weights = gb_need_array(&in, "weights", GB_FLOAT64);
    const gb_array targets = gb_need_array(&in, "targets", GB_FLOAT64);
    const gb_array numbers =
        gb_has(map, "numbers") ? gb_need_array(&in, "numbers", GB_UINT8) : (gb_array){0};
    const gb_node words = gb_need_list(&in, "words");
    tally->features += gb_need_u64(&in, "features", 0, INT64_MAX);
    GB_TRY(in.status);
    if (rows.count != 2 || weights.count != 2 || targets.count != TARGET_NUMBERS ||
        gb_length(words) != tally->columns)
        return gb_fail(err, GB_MALFORMED, "a part's tally does not fit the job's columns");
    add_targets(&tally->targets, *(const gb_target_moments *)targets.data);
    for (size_t i = 0; i < GB_MIN(numbers.count / sizeof(gb_distinct), tally->columns); i++)
        gb_distinct_merge(&tally->numbers[i], (const gb_distinct *)numbers.data + i);
    for (size_t id = 0; id < 2; id++) {
        tally->rows[id ^ *swapped] += ((const uint64_t *)rows.data)[id];
        tally->weights[id ^ *swapped] += ((const double *)weights.data)[id];
    }
    for (size_t i = 0; i < tally->columns; i++)
        if (tally->words[i].in_order.count <= GB_CLICK_MOST_WORDS)
            GB_TRY(gb_categories_merge_counts(&tally->words[i], gb_item(words, i), err));
    return gb_value_tally_merge(&tally->values, gb_field(map, "values"), err);
}

double gb_click_tally_mean_weight(const gb_click_tally *tally)
{
    /* Rounded, since the last bits of the sums depend on where the input was cut. */
    return (float)((tally->weights[0] + tally->weights[1]) / (double)gb_click_tally_rows(tally));
}
