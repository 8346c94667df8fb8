#include "trainers/stream/design.h"

#include "trainers/click/named.h"
#include "trainers/show_input.h"

#include <xxhash.h>

void design_clear(stream_design *design)
{
    gb_click_model_clear(&design->model);
    gb_value_tally_clear(&design->values);
}

static click_options options_of(const stream_design *design)
{
    click_options options = ((const click_run_options *)design->run->options)->recipe;
    options.lr = design->run->lr > 0 ? design->run->lr : -1;
    options.l1 /= design->mean_weight;
    options.l2 /= design->mean_weight;
    options.regresses = design->model.schema.task == GB_CLICK_REGRESS;
    return options;
}

static void begin_tally(stream_design *design)
{
    gb_value_tally_clear(&design->values);
    design->values = (gb_value_tally){.absent_is_zero = design->model.schema.columns.count == 0};
}

gb_status design_inherit(stream_design *design, gb_click_model *model, gb_node notes,
                         const char *origin, gb_error *err)
{
    GB_TRY(click_check_earlier(design->run, model, origin, err));
    design->model = *model;
    *model = (gb_click_model){0};
    design->exists = true;
    design->sampled = SAMPLE_ROWS;
    design->mean_weight = 1;
    if (gb_has(notes, "sampled")) {
        gb_reader in = gb_read(notes, err);
        design->sampled = gb_need_u64(&in, "sampled", 1, UINT64_MAX);
        design->unseen_class = gb_need_u64(&in, "unseen_class", 0, 2);
        design->mean_weight = gb_need_f64(&in, "mean_weight");
        design->row_features = gb_has(notes, "row_features") ? gb_need_f64(&in, "row_features") : 0;
        if (in.status != GB_OK || !(design->mean_weight > 0) || !(design->row_features >= 0) ||
            (design->unseen_class && design->model.schema.task != GB_CLICK_CLASSIFY))
            return gb_fail(err, GB_MALFORMED, "%s has damaged notes of its stream", origin);
    }
    begin_tally(design);
    const gb_click_recipe *recipe = &design->model.recipe;
    const click_options options = options_of(design);
    const gb_optimizer *weights = &recipe->optimizers[GB_WEIGHTS];
    if (options.optimizer && options.optimizer->rule != weights->rule)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "%s has --optimizer %s, which a stream can't change", origin,
                       gb_optimizer_name(weights));
    const char *named = ((const click_run_options *)design->run->options)->choices.positive;
    uint32_t positive = 1;
    GB_TRY(click_find_positive(&design->model.schema, named, &positive, err));
    if (positive != 1)
        return gb_fail(err, GB_INVALID_ARGUMENT, "the positive class of %s is '%.60s'", origin,
                       gb_classes_name(design->model.schema.classes, 1));
    click_recipe_carry_on(&design->model.recipe, options);
    return GB_OK;
}

/* Tells the user how the rows are read, unless that is as before. */
static gb_status show(stream_design *design, stream_sample sample, const gb_column_choices *choices,
                      gb_error *err)
{
    gb_click_schema *schema = &design->model.schema;
    GB_AUTO(gb_click_log_destroy) gb_click_log *log = NULL;
    sample.like.options.max_bad_rows = UINT64_MAX;
    sample.like.chooses_roles = choices;
    GB_TRY(sample.open(sample.context, &sample.like, err));
    GB_TRY(gb_click_log_open(sample.like, choices, schema, &log, err));
    const char *positive =
        schema->task == GB_CLICK_CLASSIFY ? gb_classes_name(schema->classes, 1) : "";
    uint64_t hash = XXH3_64bits(positive, strlen(positive));
    for (size_t i = 0; i < schema->columns.count; i++) {
        const gb_column *column = &schema->columns.items[i];
        hash = XXH3_64bits_withSeed(column->name, strlen(column->name), hash + column->role);
    }
    if (hash == design->shown)
        return GB_OK;
    if (design->shown)
        training_note(design->run, "With more rows to go by, the model starts over");
    design->shown = hash;
    gb_put_nil(design->run->result, "input");
    training_show_rows(design->run, gb_click_log_reader(log));
    if (*positive)
        training_note(design->run, "The positive label is %s", positive);
    else
        training_note(design->run, "The task is to regress the labels");
    return GB_OK;
}

gb_status design_adopt(stream_design *design, stream_sample sample, gb_error *err)
{
    gb_column_choices choices = ((const click_run_options *)design->run->options)->choices;
    choices.adds_new = true;
    design->has_changed = true;
    return show(design, sample, &choices, err);
}

gb_status design_choose(stream_design *design, stream_sample sample, gb_error *err)
{
    const click_run_options *own = design->run->options;
    GB_AUTO(gb_click_model_clear) gb_click_model fresh = {0};
    sample_facts facts;
    GB_TRY(sample_choose(design->run, sample, &fresh, &facts, err));
    gb_click_model_clear(&design->model);
    design->model = fresh;
    fresh = (gb_click_model){0};
    design->exists = design->has_changed = true;
    design->sampled = facts.rows;
    design->unseen_class = facts.unseen_class;
    design->mean_weight = facts.mean_weight;
    design->row_features = facts.row_features;
    design->model.recipe = click_recipe_for_stream(own->dim ? own->dim : own->default_dim,
                                                   options_of(design), facts.row_features);
    begin_tally(design);
    return show(design, sample, NULL, err);
}

gb_status design_find_class(stream_design *design, gb_row_source source, gb_error *err)
{
    GB_TRY(sample_find_class(source, &design->model.schema, &design->unseen_class, err));
    design->has_changed |= !design->unseen_class;
    return GB_OK;
}

/* The weights stay, since they are young enough to follow. */
static gb_status rescale(stream_design *design, gb_error *err)
{
    GB_AUTO_MSG *written = gb_msg_new();
    gb_value_tally_write(&design->values, gb_root(written));
    GB_AUTO(gb_value_tally_clear) gb_value_tally copy = {design->values.absent_is_zero};
    GB_TRY(gb_value_tally_merge(&copy, gb_root(written), err));
    gb_scaling *scaling = &design->model.scaling;
    design->has_changed |= copy.keys.count > 0 || scaling->keys.count > 0;
    gb_scaling_clear(scaling);
    design->sampled = design->values.rows;
    if (design->sampled >= SAMPLE_ROWS)
        begin_tally(design);
    return gb_value_tally_set_scales(&copy, &design->model.keys, scaling, err);
}

/* A number that the first rows lacked has no scale, and a large one would swamp the model. */
static gb_status scale_late(stream_design *design, uint64_t key, double size, gb_error *err)
{
    enum { MOST_SCALES = 1 << 16 };
    gb_scaling *scaling = &design->model.scaling;
    if (gb_key_set_find(&scaling->keys, key) != GB_NO_KEY || scaling->keys.count >= MOST_SCALES)
        return GB_OK;
    design->has_changed = true;
    return gb_scaling_add(scaling, key, (gb_scale){0, (float)(1 / size)}, err);
}

gb_status design_observe(stream_design *design, gb_example *example, gb_error *err)
{
    const double largest_unscaled = 16;
    if (design->sampled < SAMPLE_ROWS) {
        GB_TRY(gb_value_tally_add(&design->values, example, err));
        if (design->values.rows >= GB_MIN(2 * design->sampled, SAMPLE_ROWS))
            GB_TRY(rescale(design, err));
    }
    for (size_t i = 0; i < example->valued; i++)
        if (fabs(example->values[i]) > largest_unscaled)
            GB_TRY(scale_late(design, example->keys[i], fabs(example->values[i]), err));
    example->weight /= design->mean_weight;
    return GB_OK;
}

void design_write(stream_design *design, bool head, gb_node notes)
{
    gb_put_u64(notes, "sampled", design->sampled);
    gb_put_u64(notes, "unseen_class", design->unseen_class);
    gb_put_f64(notes, "mean_weight", design->mean_weight);
    gb_put_f64(notes, "row_features", design->row_features);
    if (head)
        gb_click_head_write(&design->model, notes);
    design->has_changed &= !head;
}
