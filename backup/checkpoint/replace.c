#include "backup/checkpoint/replace.h"

#include "backup/checkpoint/directory.h"
#include "client/client.h"
#include "common/storage/stream_file.h"
#include "protocol/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void checkpoint_skip_replaced(const saved_checkpoint *old, const saved_checkpoint *fresh)
{
    for (size_t i = 0; i < old->objects.count; i++) {
        saved_object *object = old->objects.items[i];
        object->skipped = checkpoint_find(fresh, object->name) != NULL;
    }
}

static int compare_origin(const void *left, const void *right)
{
    const gb_origin *a = left, *b = right;
    return a->checkpoint != b->checkpoint ? gb_compare_id(&a->checkpoint, &b->checkpoint)
                                          : gb_compare_id(&a->object, &b->object);
}

static void add_origin(gb_list *set, gb_origin origin)
{
    if (!gb_list_find(set, &origin, compare_origin))
        gb_list_insert_sorted(set, &origin, compare_origin,
                              memcpy(gb_alloc(1, sizeof origin), &origin, sizeof origin));
}

/* The `index`th object that the set has of that checkpoint, or NULL. */
static const gb_origin *origin_at(const gb_list *set, uint64_t checkpoint, size_t index)
{
    index += gb_list_position(set, &(gb_origin){checkpoint}, compare_origin);
    const gb_origin *found = index < set->count ? set->items[index] : NULL;
    return found && found->checkpoint == checkpoint ? found : NULL;
}

/* All that descend from `start`. A loss or a replacement ends a descendant, unless `end` is NULL.
 * `*end` is set to the kind of the last link that did. */
static gb_list descendants_of(gb_lineage lineage, gb_origin start, uint64_t *end)
{
    gb_list descendants = {0};
    add_origin(&descendants, start);
    for (size_t i = 0; i < lineage.count; i++) {
        const gb_lineage_link *link = &lineage.links[i];
        const gb_origin *found;
        if (link->child.checkpoint == start.checkpoint)
            continue;
        if (link->kind == GB_FOLLOWS) {
            for (size_t k = 0; (found = origin_at(&descendants, link->parent.checkpoint, k)); k++)
                add_origin(&descendants, (gb_origin){link->child.checkpoint, found->object});
        } else if (link->kind == GB_RESTORED) {
            if (gb_list_find(&descendants, &link->parent, compare_origin))
                add_origin(&descendants, link->child);
        } else if (end && gb_list_find(&descendants, &link->child, compare_origin)) {
            free(gb_list_remove_at(&descendants,
                                   gb_list_position(&descendants, &link->child, compare_origin)));
            *end = link->kind;
        }
    }
    return descendants;
}

uint64_t *checkpoint_heirs(gb_lineage lineage, gb_origin start, size_t *count)
{
    gb_list descendants = descendants_of(lineage, start, NULL);
    uint64_t *ids = gb_alloc(descendants.count, sizeof *ids);
    const gb_origin *found;
    for (*count = 0; (found = origin_at(&descendants, GB_PRESENT, *count)); ++*count)
        ids[*count] = found->object;
    gb_list_clear(&descendants, free);
    return ids;
}

/* Whether an object of the present, or one that was dropped on purpose, descends from `start`. */
static bool has_descendant(gb_lineage lineage, gb_origin start, uint64_t *end)
{
    gb_list descendants = descendants_of(lineage, start, end);
    const bool reached = origin_at(&descendants, GB_PRESENT, 0) != NULL;
    gb_list_clear(&descendants, free);
    return reached;
}

/* A checkpoint of 1.0.0 doesn't name its cluster, so an object is known by its id and name. */
static bool is_from_before_upgrade(const saved_object *object, const saved_checkpoint *fresh)
{
    const saved_object *now = checkpoint_find(fresh, object->name);
    return !object->cluster && fresh->upgraded && now && now->id == object->origin.object &&
           now->kind == object->kind;
}

/* Why the cluster can't stand in for the saved object, or NULL if it can. */
static const char *objection_to(const saved_object *object, const saved_checkpoint *fresh)
{
    uint64_t end = GB_FOLLOWS;
    if (has_descendant(fresh->lineage, object->origin, &end) ||
        (is_from_before_upgrade(object, fresh) &&
         has_descendant(fresh->lineage, (gb_origin){fresh->cluster, object->origin.object}, &end)))
        return NULL;
    if (end == GB_LOST)
        return "a readmit has cost the cluster data of";
    if (end == GB_REPLACED)
        return "the cluster has restored another checkpoint's version of";
    return object->cluster == fresh->cluster
               ? "the cluster has gone back to a time before"
               : "this is another cluster, or one that has lost its data, and never had";
}

gb_status checkpoint_check_replace(const saved_checkpoint *old, const saved_checkpoint *fresh,
                                   bool keeps_others, gb_error *err)
{
    static const char way_on[] = "Restore that, name another directory, or give it up with --force";
    for (size_t i = 0; i < old->objects.count; i++) {
        const saved_object *object = old->objects.items[i];
        const char *objection =
            object->skipped || !keeps_others ? objection_to(object, fresh) : NULL;
        if (objection)
            return gb_fail(err, GB_DATA_LOST, "the old checkpoint stays: %s its '%.60s'. %s",
                           objection, object->name, way_on);
    }
    if (old->objects.count && !fresh->objects.count)
        return gb_fail(err, GB_DATA_LOST,
                       "the old checkpoint stays: the cluster has no objects at all. %s", way_on);
    return GB_OK;
}

typedef struct {
    char *path;
    int fd;
    gb_file_sink *file;
    gb_sink *sink;
} new_file;

static void release_file(new_file *made)
{
    gb_file_sink_destroy(&made->file);
    if (made->fd >= 0)
        close(made->fd);
    free(made->path);
}

static gb_status begin_file(new_file *made, gb_msg *head, gb_error *err)
{
    GB_TRY(checkpoint_file_create(made->path, &made->fd, err));
    made->file = gb_file_sink_over(made->fd, made->path);
    made->sink = gb_file_sink_stream(made->file);
    made->sink->message(made->sink, head);
    return GB_OK;
}

static gb_status end_file(new_file *made, gb_error *err)
{
    GB_AUTO_MSG *end = gb_msg_new();
    made->sink->message(made->sink, end);
    GB_TRY(gb_file_sink_finish(made->file, err));
    return fsync(made->fd) == 0 ? GB_OK : gb_fail_errno(err, "can't write %s", made->path);
}

typedef struct {
    gb_sink *catalog, *data;
    const saved_checkpoint *fresh;
    uint64_t shift; /* past all ids of both checkpoints */
} copier;

static gb_msg *copy_under_free_id(const copier *copy, const saved_object *object, gb_node fields)
{
    gb_msg *message = gb_msg_from(fields);
    if (gb_list_find(&copy->fresh->by_id, &object->id, gb_compare_id))
        gb_put_u64(gb_root(message), "object", object->id + copy->shift);
    return message;
}

static gb_status copy_new_object(void *context, const saved_object *object, gb_node fields,
                                 gb_error *err)
{
    (void)object, (void)err;
    const copier *copy = context;
    copy->catalog->message(copy->catalog, fields.msg);
    return GB_OK;
}

static gb_status copy_old_object(void *context, const saved_object *object, gb_node fields,
                                 gb_error *err)
{
    (void)err;
    const copier *copy = context;
    GB_AUTO_MSG *message = copy_under_free_id(copy, object, fields);
    gb_encode(gb_put_map(gb_root(message), "kept"), checkpoint_kept_schema, object);
    copy->catalog->message(copy->catalog, message);
    return GB_OK;
}

static void copy_piece(void *context, const saved_object *object, gb_node fields, const void *block,
                       size_t bytes)
{
    const copier *copy = context;
    GB_AUTO_MSG *message = copy_under_free_id(copy, object, fields);
    copy->data->message(copy->data, message);
    if (block)
        copy->data->block(copy->data, block, bytes);
}

static uint64_t last_id(const saved_checkpoint *saved)
{
    const gb_list *all = &saved->by_id;
    return all->count ? ((saved_object *)all->items[all->count - 1])->id : 0;
}

static gb_status find_free_shard(const saved_checkpoint *saved, uint32_t *shard, gb_error *err)
{
    bool used[GB_MAX_SHARDS] = {0};
    for (size_t i = 0; i < saved->shard_count; i++)
        used[saved->shards[i]] = true;
    for (*shard = 0; *shard < GB_MAX_SHARDS; ++*shard)
        if (!used[*shard])
            return GB_OK;
    return gb_fail(err, GB_LIMIT_EXCEEDED,
                   "a checkpoint of %d shards has no room for kept objects; leave out --only",
                   GB_MAX_SHARDS);
}

/* A shard's file doesn't depend on the partition map, so one more holds all the kept data. */
gb_status checkpoint_keep_others(const saved_checkpoint *old, const saved_checkpoint *fresh,
                                 gb_error *err)
{
    uint32_t spare;
    GB_TRY(find_free_shard(fresh, &spare, err));
    GB_AUTO_MSG *catalog_head = gb_msg_from(gb_root(fresh->head));
    const gb_node shards = gb_put_list(gb_root(catalog_head), "shards");
    for (size_t i = 0; i < fresh->shard_count; i++)
        gb_put_u64(shards, NULL, fresh->shards[i]);
    gb_put_u64(shards, NULL, spare);
    GB_AUTO_MSG *data_head = gb_checkpoint_head(fresh->id);
    gb_put_u64(gb_root(data_head), "shard", spare);

    GB_AUTO(gb_free) char *catalog_path = checkpoint_file_path(fresh->directory, GB_TO_MERGER);
    GB_AUTO(release_file) new_file catalog = {gb_format("%s.next", catalog_path), -1};
    GB_AUTO(release_file) new_file data = {checkpoint_file_path(fresh->directory, (int)spare), -1};
    GB_TRY(begin_file(&catalog, catalog_head, err));
    GB_TRY(begin_file(&data, data_head, err));
    copier copy = {catalog.sink, data.sink, fresh, GB_MAX(last_id(old), last_id(fresh))};
    GB_TRY(checkpoint_visit_catalog(fresh, &(checkpoint_visitor){&copy, copy_new_object}, err));
    GB_TRY(checkpoint_visit(old, &(checkpoint_visitor){&copy, copy_old_object, .piece = copy_piece},
                            err));
    GB_TRY(end_file(&data, err));
    GB_TRY(end_file(&catalog, err));
    return rename(catalog.path, catalog_path) == 0
               ? GB_OK
               : gb_fail_errno(err, "can't write %s", catalog_path);
}
