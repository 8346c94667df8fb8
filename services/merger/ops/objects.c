#include "services/merger/ops/objects.h"

#include "services/merger/mechanisms/catalog.h"
#include "services/merger/mechanisms/labels.h"
#include "services/merger/mechanisms/relays.h"
#include "services/merger/mechanisms/rounds.h"

gb_status admit_named(void *state, gb_call *call, gb_error *err)
{
    /* The object of a request that is waiting may have left the catalog, as in a drop. */
    const relay *waiting = relays_find(state, call->ticket);
    if (waiting)
        return relays_admit(state, &waiting->layout, call->now_ms, err);
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    return entry->layout ? relays_admit(state, entry->layout, call->now_ms, err) : GB_OK;
}

gb_status op_drop(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    catalog_drop(state, entry, call);
    return GB_OK;
}

gb_status op_rename(void *state, gb_call *call, gb_error *err)
{
    merger_state *merger = state;
    catalog_entry *entry;
    GB_TRY(catalog_need(merger, call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const char *name = gb_need_name(&in, "to");
    const bool replace = gb_opt_bool(&in, "replace");
    GB_TRY(in.status);
    GB_TRY(catalog_check_complete(entry, err));
    if (!replace && strcmp(name, entry->name) != 0)
        GB_TRY(catalog_check_unused(merger, name, err));
    catalog_rename(merger, entry, name);
    labels_rename(merger, &(gb_list){(void *[]){entry}, 1}, call);
    return GB_OK;
}

gb_status op_lookup(void *state, gb_call *call, gb_error *err)
{
    catalog_entry *entry;
    GB_TRY(catalog_need(state, call->request, &entry, err));
    gb_reader in = gb_read(call->request, err);
    const bool contents = gb_opt_bool(&in, "contents");
    GB_TRY(in.status);
    GB_TRY(catalog_check_complete(entry, err));
    catalog_describe(entry, call->reply);
    rounds_report(entry, call->reply);
    if (entry->table)
        gb_put_u64(call->reply, "state_width", gb_table_state_floats(entry->table));
    if (contents) {
        gb_put_copy(call->reply, "row_names", gb_field(gb_root(entry->metadata), "row_names"));
        if (entry->model)
            weights_put(entry->model->values, call->reply);
    }
    return GB_OK;
}

gb_status op_list(void *state, gb_call *call, gb_error *err)
{
    (void)err;
    const merger_state *merger = state;
    const gb_node objects = gb_put_list(call->reply, "objects");
    for (size_t i = 0; i < merger->catalog.count; i++) {
        const catalog_entry *entry = merger->catalog.items[i];
        const gb_node item = gb_put_map(objects, NULL);
        catalog_describe(entry, item);
        /* A thousand numbers for each sparse matrix would swamp the list. */
        if (entry->layout && entry->layout->shape.sparse)
            gb_put_nil(gb_field(item, "map"), "slots");
    }
    return GB_OK;
}
