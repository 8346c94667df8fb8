#include "backup/export/update.h"

enum { KEYS_AT_ONCE = 1 << 18 };

static gb_status check_settings(const table_file *delta, const gb_table *target, const char *name,
                                gb_error *err)
{
    gb_table_settings own = *gb_table_settings_of(target);
    own.optimizer.lr = delta->settings.optimizer.lr;
    own.first_lr = delta->settings.first_lr;
    GB_AUTO_MSG *wanted = gb_msg_new();
    GB_AUTO_MSG *found = gb_msg_new();
    gb_table_settings_write(&delta->settings, gb_root(wanted));
    gb_table_settings_write(&own, gb_root(found));
    for (size_t i = 0; i < gb_length(gb_root(wanted)); i++) {
        const char *setting;
        GB_TRY(gb_node_str(gb_key(gb_root(wanted), i), &setting, err));
        if (!gb_node_equal(gb_item(gb_root(wanted), i), gb_field(gb_root(found), setting)))
            return gb_fail(err, GB_INVALID_ARGUMENT,
                           "it is a delta of a table whose '%s' differs from that of '%s'", setting,
                           name);
    }
    return GB_OK;
}

/* A table that was not imported with a cursor, or has been restored since, can't tell. */
static gb_status check_order(const table_file *delta, gb_node counted, const char *name,
                             gb_error *err)
{
    if (!gb_has(counted, "imported"))
        return GB_OK;
    gb_reader in = gb_read(counted, err);
    const gb_array imported = gb_need_array(&in, "imported", GB_UINT64);
    GB_TRY(in.status);
    const uint64_t *at = imported.data;
    if (imported.count != 2 || at[0] != delta->since.table)
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "it is a delta of another table than the one that '%s' is a copy of", name);
    if (at[1] == gb_cursor_digest(&delta->since))
        return GB_OK;
    if (at[1] == gb_cursor_digest(&delta->reached))
        return gb_fail(err, GB_ALREADY_EXISTS, "'%s' has this delta already", name);
    return gb_fail(err, GB_INVALID_ARGUMENT,
                   "it is out of order: it doesn't begin at the cursor of the last file that '%s' "
                   "was given",
                   name);
}

/* The keys that the delta lacks have aged by the pushes in between. Without `max_age` other changes
 * count too, and those keys are at least as old as any that it has. */
static gb_status find_ageing(const table_file *delta, uint64_t step, uint32_t *aged, gb_error *err)
{
    uint64_t most = delta->step - GB_MIN(delta->step, step);
    GB_AUTO(gb_free) uint32_t *ages = gb_resize(NULL, KEYS_AT_ONCE, sizeof *ages);
    for (uint64_t first = 0; delta->has_ages && !delta->settings.max_age && first < delta->count;
         first += KEYS_AT_ONCE) {
        const size_t count = GB_MIN(KEYS_AT_ONCE, delta->count - first);
        GB_TRY(gb_safetensors_read(delta->file, &delta->ages, first, count, ages, err));
        for (size_t i = 0; i < count; i++)
            most = GB_MAX(most, ages[i]);
    }
    *aged = (uint32_t)GB_MIN(most, GB_MAX_AGE);
    return GB_OK;
}

static gb_status delete_keys(const table_file *delta, gb_table *target, gb_error *err)
{
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, KEYS_AT_ONCE, sizeof *keys);
    const uint64_t total = delta->deleted.shape[0];
    for (uint64_t first = 0; first < total; first += KEYS_AT_ONCE) {
        const size_t count = GB_MIN(KEYS_AT_ONCE, total - first);
        GB_TRY(gb_safetensors_read(delta->file, &delta->deleted, first, count, keys, err));
        GB_TRY(gb_table_start(target, &(gb_table_access){GB_DELETE_KEYS, keys, count, .more = true},
                              err));
    }
    return gb_table_wait(target, err);
}

/* The cursor comes last, so the same delta is still in order after a failure. */
static gb_status apply(const table_file *delta, gb_client *client, gb_table *target, uint32_t aged,
                       gb_error *err)
{
    const uint64_t object = gb_table_layout(target)->object;
    gb_msg *request = gb_request_about("set_step", object);
    gb_step_change_put(&(gb_step_change){delta->step, aged}, gb_root(request));
    GB_TRY(gb_client_change_relayed(client, request, NULL, err));
    if (gb_table_settings_of(target)->optimizer.lr != delta->settings.optimizer.lr)
        GB_TRY(gb_table_set_lr(target, delta->settings.optimizer.lr, err));
    GB_TRY(delete_keys(delta, target, err));
    GB_TRY(table_file_set_rows(delta, target, err));
    return table_file_note_cursor(delta, client, object, err);
}

gb_status table_update(const table_file *delta, gb_client *client, const char *name, gb_error *err)
{
    GB_AUTO(gb_table_destroy) gb_table *target = NULL;
    GB_TRY(gb_table_open(client, name, &target, err));
    const uint64_t object = gb_table_layout(target)->object;
    if (delta->since.table == gb_cursor_table(gb_client_cluster(client), object))
        return gb_fail(err, GB_INVALID_ARGUMENT,
                       "it was exported from '%s' itself, and would undo later changes", name);
    GB_TRY(check_settings(delta, target, name, err));
    GB_AUTO_MSG *counted = NULL;
    GB_TRY(gb_client_read(client, gb_request_about("count_keys", object), &counted, err));
    GB_TRY(check_order(delta, gb_root(counted), name, err));
    gb_reader in = gb_read(gb_root(counted), err);
    const uint64_t step = gb_need_u64(&in, "step", 0, UINT64_MAX);
    GB_TRY(in.status);
    uint32_t aged;
    GB_TRY(find_ageing(delta, step, &aged, err));
    if (apply(delta, client, target, aged, err) == GB_OK)
        return GB_OK;
    return gb_explain(err, "'%s' may have a part of it, so apply it again", name);
}
