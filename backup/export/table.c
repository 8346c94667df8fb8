#include "backup/export/table.h"

#include "common/base/list.h"
#include "common/system/json.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LOADED_FLOATS = 1 << 20, NAME_BYTES = 40 };

/* Every tensor but `keys` is a range of each key's record: its values, its states and its age. */
typedef struct {
    size_t count, record_words;
    gb_tensor tensors[3 + GB_MAX_STATES];
    char names[GB_MAX_STATES][NAME_BYTES];
} file_plan;

static bool evicts(const gb_table_settings *settings)
{
    return settings->max_age || settings->max_keys;
}

static void plan_file(const gb_table_settings *settings, uint64_t keys, file_plan *plan)
{
    const gb_optimizer_states states = gb_optimizer_states_of(&settings->optimizer, settings->dim);
    *plan = (file_plan){
        2,
        settings->dim + states.count * states.width + evicts(settings),
        {{"keys", GB_UINT64, 1, {keys}}, {"values", GB_FLOAT32, 2, {keys, settings->dim}}}};
    for (size_t i = 0; i < states.count; i++) {
        snprintf(plan->names[i], NAME_BYTES, "state.%s", states.names[i]);
        plan->tensors[plan->count++] =
            (gb_tensor){plan->names[i], GB_FLOAT32, 2, {keys, states.width}};
    }
    if (evicts(settings))
        plan->tensors[plan->count++] = (gb_tensor){"ages", GB_UINT32, 1, {keys}};
}

typedef struct {
    uint64_t key; /* first, for gb_compare_id */
    uint64_t record;
} found_key;

/* The header needs the number of keys, and a table may be larger than this machine's memory. So the
 * records wait in a file without a name. */
typedef struct {
    const gb_table_settings *settings;
    const char *path;
    int fd;
    size_t record_bytes;
    found_key *keys;
    size_t count, room;
    uint64_t step; /* the highest on any shard */
    char *mapped;
    /* Only with changes. */
    gb_cursor *reached;
    uint64_t *deleted;
    size_t deleted_count;
} spool;

static void release_spool(spool *rows)
{
    if (rows->mapped)
        munmap(rows->mapped, rows->count * rows->record_bytes);
    if (rows->fd >= 0)
        close(rows->fd);
    free(rows->keys);
    free(rows->deleted);
}

static gb_status spool_page(spool *rows, const gb_table_access *page, gb_error *err)
{
    const size_t total = rows->count + page->count;
    if (!gb_try_grow(&rows->keys, &rows->room, total, sizeof *rows->keys))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu keys", total);
    const size_t dim = rows->settings->dim;
    const size_t state = gb_table_state_floats(rows->settings);
    GB_AUTO(gb_free) float *records = gb_alloc(page->count, rows->record_bytes);
    for (size_t i = 0; i < page->count; i++) {
        float *record = records + i * rows->record_bytes / sizeof *records;
        memcpy(record, page->values + i * dim, dim * sizeof *record);
        if (page->state)
            memcpy(record + dim, page->state + i * state, state * sizeof *record);
        if (page->ages && evicts(rows->settings))
            memcpy(record + dim + state, page->ages + i, sizeof *page->ages);
        rows->keys[rows->count + i] = (found_key){page->keys[i], rows->count + i};
    }
    GB_TRY(gb_write_at(rows->fd, rows->path, records, page->count * rows->record_bytes,
                       rows->count * rows->record_bytes, err));
    rows->count += page->count;
    return GB_OK;
}

static gb_status note_changes(spool *rows, gb_node page, gb_error *err)
{
    gb_reader in = gb_read(page, err);
    const uint64_t era = gb_need_u64(&in, "era", 1, UINT64_MAX);
    const uint64_t version = gb_need_u64(&in, "version", 1, UINT64_MAX);
    const gb_array deleted = gb_need_array(&in, "deleted", GB_UINT64);
    GB_TRY(in.status);
    gb_cursor *reached = rows->reached;
    const bool is_new_part = !reached->count || reached->parts[reached->count - 1].era != era;
    if (is_new_part && reached->count < GB_MAX_SHARDS)
        reached->parts[reached->count++] = (gb_cursor_part){era, version, version};
    if (!deleted.count)
        return GB_OK;
    const size_t total = rows->deleted_count + deleted.count;
    if (!gb_try_resize(&rows->deleted, total, sizeof *rows->deleted))
        return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %zu deleted keys", total);
    memcpy(rows->deleted + rows->deleted_count, deleted.data, deleted.count * sizeof(uint64_t));
    rows->deleted_count = total;
    return GB_OK;
}

/* A key may have been removed several times. */
static void sort_deleted(spool *rows)
{
    if (!rows->deleted)
        return;
    qsort(rows->deleted, rows->deleted_count, sizeof *rows->deleted, gb_compare_id);
    size_t distinct = 1;
    for (size_t i = 1; i < rows->deleted_count; i++)
        if (rows->deleted[i] != rows->deleted[distinct - 1])
            rows->deleted[distinct++] = rows->deleted[i];
    rows->deleted_count = distinct;
}

static gb_status fill_spool(spool *rows, export_reader *reader, gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_format("%s.XXXXXX", rows->path);
    rows->fd = mkostemp(name, O_CLOEXEC);
    if (rows->fd < 0 || unlink(name) != 0)
        return gb_fail_errno(err, "can't write beside %s", rows->path);
    GB_AUTO_MSG *message = NULL;
    GB_TRY(export_reader_next(reader, &message, err));
    while (message) {
        gb_reader in = gb_read(gb_root(message), err);
        const uint64_t step = gb_need_u64(&in, "step", 0, UINT64_MAX);
        GB_TRY(in.status);
        rows->step = GB_MAX(rows->step, step);
        if (rows->reached)
            GB_TRY(note_changes(rows, in.map, err));
        gb_table_access page;
        GB_TRY(gb_table_access_read(in.map, GB_SET_KEYS, rows->settings, &page, err));
        if (page.count)
            GB_TRY(spool_page(rows, &page, err));
        GB_TRY(export_reader_next(reader, &message, err));
    }
    sort_deleted(rows);
    if (rows->count == 0)
        return GB_OK;
    void *mapped = mmap(NULL, rows->count * rows->record_bytes, PROT_READ, MAP_SHARED, rows->fd, 0);
    if (mapped == MAP_FAILED)
        return gb_fail_errno(err, "can't read back the rows for %s", rows->path);
    rows->mapped = mapped;
    qsort(rows->keys, rows->count, sizeof *rows->keys, gb_compare_id);
    return GB_OK;
}

static void put_settings(const gb_table_settings *settings, uint64_t step, gb_node map)
{
    gb_table_settings_write(settings, map);
    gb_put_u64(map, "step", step);
}

/* A delta's first tensor is `deleted`, which this writes too. */
static void write_head(const spool *rows, const file_plan *plan, gb_node description,
                       const export_delta *delta, gb_output *output)
{
    const bool is_delta = delta && delta->since.count;
    GB_AUTO(gb_free) char *since = is_delta ? gb_cursor_text(&delta->since) : NULL;
    GB_AUTO(gb_free) char *cursor = delta ? gb_cursor_text(&delta->reached) : NULL;
    gb_tensor tensors[1 + GB_COUNT(plan->tensors)] = {
        {"deleted", GB_UINT64, 1, {rows->deleted_count}}};
    memcpy(tensors + is_delta, plan->tensors, sizeof plan->tensors);
    GB_AUTO_MSG *fields = gb_msg_new();
    put_settings(rows->settings, rows->step, gb_root(fields));
    const export_metadata metadata = {is_delta ? DELTA_FILE_FORMAT : TABLE_FILE_FORMAT,
                                      .since = since, .cursor = cursor};
    export_write_header(output, metadata, description, gb_root(fields), tensors,
                        plan->count + is_delta);
    if (rows->deleted)
        gb_output_write(output, rows->deleted, rows->deleted_count * sizeof *rows->deleted);
}

gb_status table_file_write(export_reader *reader, gb_node description, const char *path,
                           export_delta *delta, gb_output *output, gb_error *err)
{
    gb_table_settings described;
    GB_TRY(gb_table_settings_read(description, &described, err));
    const gb_table_settings *settings = &described;
    file_plan plan;
    plan_file(settings, 0, &plan);
    GB_AUTO(release_spool) spool rows = {settings, path, -1, plan.record_words * sizeof(float)};
    if (delta) {
        delta->reached.count = 0;
        rows.reached = &delta->reached;
    }
    GB_TRY(fill_spool(&rows, reader, err));
    const size_t count = rows.count;
    if (delta) {
        delta->keys = count;
        delta->deleted = rows.deleted_count;
    }
    plan_file(settings, count, &plan);
    write_head(&rows, &plan, description, delta, output);
    for (size_t i = 0; i < count; i++)
        gb_output_write(output, &rows.keys[i].key, sizeof(uint64_t));
    for (size_t t = 1, offset = 0; count && t < plan.count; t++) {
        const size_t bytes = gb_tensor_bytes(&plan.tensors[t]) / count;
        for (size_t i = 0; i < count; i++)
            gb_output_write(output, rows.mapped + rows.keys[i].record * rows.record_bytes + offset,
                            bytes);
        offset += bytes;
    }
    return GB_OK;
}

static gb_status read_settings(table_file *table, const char *text, gb_error *err)
{
    GB_AUTO_MSG *fields = NULL;
    GB_TRY(gb_json_parse(text, strlen(text), &fields, err));
    gb_reader in = gb_read(gb_root(fields), err);
    table->step = gb_opt_u64(&in, "step", 0, INT64_MAX, 0);
    GB_TRY(in.status);
    return gb_table_settings_read(in.map, &table->settings, err);
}

/* Signed integers will do, since not every tool has unsigned ones. */
static gb_status find_like(const table_file *table, const char *path, const gb_tensor *wanted,
                           gb_tensor *found, gb_error *err)
{
    GB_TRY(gb_safetensors_find(table->file, wanted->name, found, err));
    found->name = NULL;
    gb_tensor_widen(found);
    const bool typed = found->dtype == wanted->dtype ||
                       (found->dtype == GB_INT64 && wanted->dtype == GB_UINT64) ||
                       (found->dtype == GB_INT32 && wanted->dtype == GB_UINT32);
    if (typed && found->rank == wanted->rank &&
        memcmp(found->shape, wanted->shape, wanted->rank * sizeof *wanted->shape) == 0)
        return GB_OK;
    GB_AUTO(gb_free) char *width = gb_format(" by %" PRIu64, wanted->shape[1]);
    return gb_fail(err, GB_SHAPE_MISMATCH, "%s: tensor '%s' must be %" PRIu64 "%s of %s", path,
                   wanted->name, wanted->shape[0], wanted->rank == 2 ? width : "",
                   gb_dtype_name(wanted->dtype));
}

static bool has_tensor(const table_file *table, const char *name)
{
    gb_tensor tensor;
    gb_error ignored;
    return gb_safetensors_find(table->file, name, &tensor, &ignored) != GB_NOT_FOUND;
}

static gb_status open_changes(table_file *table, const export_metadata *metadata, const char *path,
                              bool is_delta, gb_error *err)
{
    if (is_delta && (!metadata->cursor || !metadata->since))
        return gb_fail(err, GB_MALFORMED, "%s lacks the metadata 'since' or 'cursor'", path);
    if (metadata->cursor && gb_cursor_parse(metadata->cursor, &table->reached, err) != GB_OK)
        return gb_explain(err, "%s, metadata 'cursor'", path);
    if (!is_delta)
        return GB_OK;
    if (gb_cursor_parse(metadata->since, &table->since, err) != GB_OK)
        return gb_explain(err, "%s, metadata 'since'", path);
    GB_TRY(gb_safetensors_find(table->file, "deleted", &table->deleted, err));
    const gb_tensor wanted = {"deleted", GB_UINT64, 1, {table->deleted.shape[0]}};
    return find_like(table, path, &wanted, &table->deleted, err);
}

gb_status table_file_open(table_file *table, const gb_safetensors *file,
                          const export_metadata *metadata, const char *path, gb_error *err)
{
    *table = (table_file){file};
    GB_TRY(gb_safetensors_expect(file, metadata->format, EXPORT_FILE_VERSION, err));
    GB_TRY(
        open_changes(table, metadata, path, strcmp(metadata->format, DELTA_FILE_FORMAT) == 0, err));
    if (read_settings(table, metadata->table ? metadata->table : "", err) != GB_OK)
        return gb_explain(err, "%s, metadata 'table'", path);
    GB_TRY(gb_safetensors_find(file, "keys", &table->keys, err));
    table->count = table->keys.shape[0];
    file_plan plan;
    plan_file(&table->settings, table->count, &plan);
    GB_TRY(find_like(table, path, &plan.tensors[0], &table->keys, err));
    GB_TRY(find_like(table, path, &plan.tensors[1], &table->values, err));
    if (check_ids_differ(file, &table->keys, 0, table->count, err) != GB_OK)
        return gb_explain(err, "%s, the keys", path);
    const size_t states = plan.count - 2 - evicts(&table->settings);
    /* A delta without them would leave its keys at odds with the table's others. */
    const bool needs_all = table->since.count > 0;
    for (size_t i = 0; i < states; i++)
        table->has_state |= needs_all || has_tensor(table, plan.names[i]);
    for (size_t i = 0; table->has_state && i < states; i++)
        GB_TRY(find_like(table, path, &plan.tensors[2 + i], &table->states[i], err));
    table->has_ages = evicts(&table->settings) && (needs_all || has_tensor(table, "ages"));
    return table->has_ages ? find_like(table, path, &plan.tensors[2 + states], &table->ages, err)
                           : GB_OK;
}

/* Adam's correction belongs to its state, and would be wrong for a fresh one. */
static uint64_t step_of(const table_file *table)
{
    return !table->has_state && gb_table_state_floats(&table->settings) > 0 ? 0 : table->step;
}

void table_file_describe(const table_file *table, gb_node request)
{
    put_settings(&table->settings, step_of(table), request);
}

gb_status table_file_put_spread(const table_file *table, gb_node request, gb_error *err)
{
    enum { KEYS_AT_ONCE = 1 << 16 };
    if (!table->settings.max_keys)
        return GB_OK;
    uint64_t counts[GB_SLOTS] = {0};
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, KEYS_AT_ONCE, sizeof *keys);
    for (uint64_t first = 0; first < table->count; first += KEYS_AT_ONCE) {
        const size_t count = GB_MIN(KEYS_AT_ONCE, table->count - first);
        GB_TRY(gb_safetensors_read(table->file, &table->keys, first, count, keys, err));
        for (size_t i = 0; i < count; i++)
            counts[gb_slot_of(keys[i])]++;
    }
    gb_put_array(request, "slot_keys", (gb_array){GB_UINT64, GB_SLOTS, counts});
    return GB_OK;
}

/* Puts each key's states side by side, as a table has them. */
static gb_status read_state(const table_file *table, uint64_t first, size_t count, float *state,
                            gb_error *err)
{
    const gb_optimizer_states states =
        gb_optimizer_states_of(&table->settings.optimizer, table->settings.dim);
    const size_t width = states.width;
    GB_AUTO(gb_free) float *one = gb_resize(NULL, count * width, sizeof *one);
    for (size_t s = 0; s < states.count; s++) {
        GB_TRY(gb_safetensors_read(table->file, &table->states[s], first * width, count * width,
                                   one, err));
        for (size_t i = 0; i < count; i++)
            memcpy(state + (i * states.count + s) * width, one + i * width, width * sizeof *one);
    }
    return GB_OK;
}

gb_status table_file_set_rows(const table_file *table, gb_table *target, gb_error *err)
{
    const size_t dim = table->settings.dim;
    const size_t step = LOADED_FLOATS / dim;
    GB_AUTO(gb_free) uint64_t *keys = gb_resize(NULL, step, sizeof *keys);
    GB_AUTO(gb_free) uint32_t *ages = gb_resize(NULL, step, sizeof *ages);
    GB_AUTO(gb_free) float *values = gb_resize(NULL, LOADED_FLOATS, sizeof *values);
    GB_AUTO(gb_free) float *state = gb_resize(NULL, LOADED_FLOATS, GB_MAX_STATES * sizeof *state);
    for (uint64_t first = 0; first < table->count; first += step) {
        const size_t count = GB_MIN(step, table->count - first);
        GB_TRY(gb_safetensors_read(table->file, &table->keys, first, count, keys, err));
        GB_TRY(gb_safetensors_read(table->file, &table->values, first * dim, count * dim, values,
                                   err));
        if (table->has_state)
            GB_TRY(read_state(table, first, count, state, err));
        if (table->has_ages)
            GB_TRY(gb_safetensors_read(table->file, &table->ages, first, count, ages, err));
        const gb_table_access set = {GB_SET_KEYS,
                                     keys,
                                     count,
                                     values,
                                     table->has_state ? state : NULL,
                                     table->has_ages ? ages : NULL,
                                     .more = table->since.count > 0};
        GB_TRY(gb_table_start(target, &set, err));
    }
    return gb_table_wait(target, err);
}

gb_status table_file_note_cursor(const table_file *table, gb_client *client, uint64_t object,
                                 gb_error *err)
{
    const uint64_t imported[] = {table->reached.table, gb_cursor_digest(&table->reached)};
    gb_msg *request = gb_request_about("set_step", object);
    gb_step_change_put(&(gb_step_change){step_of(table), .imported = imported}, gb_root(request));
    return gb_client_change_relayed(client, request, NULL, err);
}

gb_status table_file_load(const table_file *table, gb_client *client, gb_node description,
                          gb_error *err)
{
    GB_AUTO(gb_table_destroy) gb_table *made = NULL;
    GB_TRY(gb_table_adopt(client, description, &made, err));
    GB_TRY(table_file_set_rows(table, made, err));
    return table->reached.count
               ? table_file_note_cursor(table, client, gb_table_layout(made)->object, err)
               : GB_OK;
}
