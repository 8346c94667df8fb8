#include "trainers/click/shard_scorer.h"

#include "trainers/click/named.h"
#include "trainers/click/scorer.h"

#include <stdlib.h>

typedef struct {
    gb_client *client;
    gb_click_named named; /* whose model has moved to the scorer */
} shard_source;

gb_status click_pull_features(gb_table *const *tables, const uint64_t *keys, size_t count,
                              float *const *values, gb_error *err)
{
    const size_t parts = tables[GB_FACTORS] ? 2 : 1;
    GB_AUTO(gb_free) bool *found = gb_alloc(parts * count, sizeof *found);
    gb_pull pulls[GB_CLICK_PARTS];
    for (size_t part = 0; part < parts; part++)
        pulls[part] = (gb_pull){tables[part], keys, count, values[part], found + part * count};
    GB_TRY(gb_table_start_pull(pulls, parts, err));
    gb_status status = GB_OK;
    for (size_t part = 0; part < parts; part++)
        status = gb_table_wait(tables[part], err) == GB_OK ? status : err->code;
    GB_TRY(status);
    /* The shards give an absent key its initial value, which for factors is random. */
    for (size_t part = 0; part < parts; part++) {
        const size_t width = gb_table_dim(tables[part]);
        for (size_t i = 0; i < count; i++)
            if (!pulls[part].found[i])
                memset(values[part] + i * width, 0, width * sizeof(float));
    }
    return GB_OK;
}

static gb_status fetch(void *source, const uint64_t *keys, size_t count, float *const *values,
                       gb_error *err)
{
    return click_pull_features(((shard_source *)source)->named.tables, keys, count, values, err);
}

/* A young stream may find that a column of whole numbers has fractions or words too. */
static bool may_become(gb_column_role before, gb_column_role after)
{
    return before == after || (before & GB_COLUMN_BOTH && after <= GB_COLUMN_BOTH);
}

static bool reads_alike(const gb_click_schema *one, const gb_click_schema *other)
{
    const uint32_t classes = gb_classes_count(one->classes);
    bool alike = one->task == other->task && one->columns.count == other->columns.count &&
                 classes == gb_classes_count(other->classes);
    for (size_t i = 0; alike && i < one->columns.count; i++)
        alike = may_become(one->columns.items[i].role, other->columns.items[i].role) &&
                strcmp(one->columns.items[i].name, other->columns.items[i].name) == 0;
    for (uint32_t id = 0; alike && id < classes; id++)
        alike = strcmp(gb_classes_name(one->classes, id), gb_classes_name(other->classes, id)) == 0;
    return alike;
}

static gb_status take_named(click_scorer *scorer, const char *name, gb_error *err)
{
    shard_source *source = scorer->context;
    GB_AUTO(gb_click_named_close) gb_click_named named = {0};
    GB_TRY(gb_click_named_open(source->client, name, &named, err));
    if (source->named.name && !reads_alike(&scorer->model.schema, &named.model.schema))
        return gb_fail(err, GB_FAILED,
                       "'%s' has been replaced by a model with other columns or classes", name);
    const gb_click_named former = source->named;
    const gb_click_model former_model = scorer->model;
    source->named = named;
    scorer->model = named.model;
    source->named.model = (gb_click_model){0};
    named = former;
    named.model = former_model;
    return GB_OK;
}

static gb_status renew(click_scorer *scorer, bool *is_new, gb_error *err)
{
    shard_source *source = scorer->context;
    bool is_current = true;
    GB_TRY(gb_click_named_is_current(source->client, &source->named, &is_current, err));
    *is_new = !is_current;
    return is_current ? GB_OK : take_named(scorer, source->named.name, err);
}

static void release(void *source)
{
    gb_click_named_close(&((shard_source *)source)->named);
    free(source);
}

gb_status click_shard_scorer_open(gb_client *client, const char *name, void **model, gb_error *err)
{
    shard_source *source = gb_alloc(1, sizeof *source);
    *source = (shard_source){client};
    click_scorer *scorer = *model = gb_alloc(1, sizeof *scorer);
    *scorer = (click_scorer){.fetch = fetch, renew, release, source};
    return take_named(scorer, name, err);
}
