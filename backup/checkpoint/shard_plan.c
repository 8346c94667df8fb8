#include "backup/checkpoint/shard_plan.h"

#include "backup/checkpoint/replace.h"

#include <stdlib.h>

static void destroy_target(void *target)
{
    free(((shard_target *)target)->name);
    free(target);
}

void shard_plan_release(gb_list *targets)
{
    gb_list_clear(targets, destroy_target);
}

static gb_status add_target(gb_client *client, gb_node item, gb_list *targets, gb_error *err)
{
    gb_reader in = gb_read(item, err);
    shard_target *target = gb_alloc(1, sizeof *target);
    target->id = gb_need_u64(&in, "object", 1, UINT64_MAX);
    target->name = gb_strdup(gb_need_name(&in, "name"));
    target->pending = gb_opt_bool(&in, "pending");
    gb_list_insert_sorted(targets, target, gb_compare_id, target);
    if (in.status != GB_OK || target->pending)
        return in.status;
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_about("lookup", target->id), &reply, err));
    const gb_node description = gb_root(reply);
    target->kind = gb_field_is_str(description, "kind", "table") ? OBJECT_TABLE : OBJECT_MATRIX;
    return target->kind == OBJECT_TABLE
               ? gb_table_description_read(description, &target->table, &target->layout, err)
               : gb_layout_read(description, &target->layout, err);
}

static bool fits(const saved_object *object, const shard_target *target)
{
    if (target->pending || object->kind != target->kind)
        return false;
    if (object->kind == OBJECT_TABLE)
        return object->table.dim == target->table.dim &&
               object->table.optimizer.rule == target->table.optimizer.rule &&
               gb_table_state_floats(&object->table) == gb_table_state_floats(&target->table);
    const gb_shape *a = &object->shape, *b = &target->layout.shape;
    return a->dtype == b->dtype && a->sparse == b->sparse && a->rows == b->rows &&
           a->cols == b->cols;
}

static void offer(const gb_list *targets, uint64_t id, saved_object *object)
{
    shard_target *target = gb_list_find(targets, &id, gb_compare_id);
    if (target && !target->source && fits(object, target)) {
        target->source = object;
        object->skipped = false;
    }
}

/* A name proves nothing, since another object may have taken it. But it is all that there is beside
 * the id in a checkpoint of 1.0.0, which doesn't name its cluster. */
static bool is_of_cluster(const saved_object *object, uint64_t cluster, const gb_list *targets)
{
    const shard_target *same = gb_list_find(targets, &object->origin.object, gb_compare_id);
    return object->cluster ? object->cluster == cluster
                           : same && strcmp(same->name, object->name) == 0;
}

static void match(const saved_checkpoint *saved, uint64_t cluster, gb_lineage lineage,
                  bool upgraded, const gb_list *targets)
{
    saved_object *const *objects = (saved_object **)saved->objects.items;
    for (size_t i = 0; i < saved->objects.count; i++) {
        objects[i]->skipped = true;
        if ((objects[i]->cluster || upgraded) && is_of_cluster(objects[i], cluster, targets))
            offer(targets, objects[i]->origin.object, objects[i]);
    }
    for (size_t i = 0; i < saved->objects.count; i++) {
        size_t count;
        GB_AUTO(gb_free) uint64_t *ids = checkpoint_heirs(lineage, objects[i]->origin, &count);
        for (size_t k = 0; k < count; k++)
            offer(targets, ids[k], objects[i]);
    }
}

gb_status shard_plan_make(gb_client *client, const saved_checkpoint *saved, uint32_t shard,
                          gb_list *targets, gb_error *err)
{
    gb_msg *request = gb_request_new("plan_shard_restore");
    gb_put_u64(gb_root(request), "shard", shard);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, request, &reply, err));
    gb_reader in = gb_read(gb_root(reply), err);
    const gb_node objects = gb_need_list(&in, "objects");
    const uint64_t cluster = gb_need_u64(&in, "cluster", 1, UINT64_MAX);
    const bool upgraded = gb_opt_bool(&in, "upgraded");
    const gb_lineage lineage = gb_opt_lineage(&in);
    GB_TRY(in.status);
    for (size_t i = 0; i < gb_length(objects); i++)
        GB_TRY(add_target(client, gb_item(objects, i), targets, err));
    match(saved, cluster, lineage, upgraded, targets);
    return GB_OK;
}
