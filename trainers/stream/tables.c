#include "trainers/stream/tables.h"

#include "common/base/clock.h"
#include "common/system/process.h"
#include "engine/optimizer/optimizer.h"
#include "formats/tensors/safetensors.h"
#include "trainers/click/model_file.h"
#include "trainers/click/schedule.h"
#include "trainers/click/trainer.h"

#include <inttypes.h>

enum { SILENCE_MS = 4 * TABLES_BEAT_MS, LOOK_MS = 50 };

void tables_close(stream_tables *tables)
{
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_table_destroy(&tables->items[part]);
}

static uint64_t id_of(const gb_table *table)
{
    return gb_table_layout(table)->object;
}

static gb_status fail_taken(const training *run, gb_error *err)
{
    return gb_fail(err, GB_ALREADY_EXISTS,
                   "another stream is training '%s'; stop that one first, or choose another --name",
                   run->name);
}

static uint64_t revision_in(gb_msg *reply)
{
    gb_reader in = gb_read(gb_field(gb_root(reply), "notes"), &(gb_error){0});
    return gb_opt_u64(&in, "revision", 0, INT64_MAX, 0);
}

/* A stream that was killed has not let go of the name, but has fallen silent. */
static gb_status await_silence(const training *run, const gb_click_named *named, gb_error *err)
{
    if (!gb_field_is_u64(gb_field(gb_root(named->reply), "notes"), "streaming", 1))
        return GB_OK;
    for (int waited_ms = 0; waited_ms < SILENCE_MS; waited_ms += LOOK_MS) {
        GB_TRY(gb_pause(LOOK_MS, err));
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(gb_client_read(run->client, gb_request_named("notes", run->name), &reply, err));
        if (revision_in(reply) != revision_in(named->reply))
            return fail_taken(run, err);
    }
    return GB_OK;
}

static gb_status check_no_job(const training *run, gb_error *err)
{
    GB_AUTO_MSG *status = NULL;
    GB_TRY(gb_client_read(run->client, gb_request_new("status"), &status, err));
    const gb_node jobs = gb_field(gb_root(status), "jobs");
    for (size_t i = 0; i < gb_length(jobs); i++)
        if (gb_field_is_str(gb_item(jobs, i), "state", "running") &&
            gb_field_is_str(gb_field(gb_item(jobs, i), "settings"), "name", run->name))
            return gb_fail(err, GB_ALREADY_EXISTS, "a job is still training '%s'", run->name);
    return GB_OK;
}

gb_status tables_open(stream_tables *tables, gb_click_named *named, gb_error *err)
{
    const training *run = tables->run;
    GB_TRY(check_no_job(run, err));
    if (gb_click_named_open(run->client, run->name, named, err) != GB_OK)
        return err->code == GB_NOT_FOUND ? GB_OK : err->code;
    GB_TRY(await_silence(run, named, err));
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        tables->items[part] = GB_MOVE(named->tables[part]);
    tables->revision = revision_in(named->reply);
    if (tables_write_notes(tables, (gb_node){0}, (gb_node){0}, false, err) == GB_OK)
        return GB_OK;
    tables_close(tables);
    return err->code;
}

gb_status tables_write_notes(stream_tables *tables, gb_node notes, gb_node report, bool is_last,
                             gb_error *err)
{
    gb_msg *request = gb_request_about("write_notes", id_of(tables->items[GB_WEIGHTS]));
    gb_put_str(gb_root(request), "name", tables->run->name);
    gb_put_u64(gb_root(request), "revision", tables->revision);
    gb_put_fields(gb_root(request), report);
    const gb_node all = gb_put_map(gb_root(request), "notes");
    gb_put_fields(all, notes);
    gb_put_u64(all, "streaming", !is_last);
    if (gb_client_change(tables->run->client, request, NULL, err) != GB_OK)
        return err->code == GB_ALREADY_EXISTS ? fail_taken(tables->run, err) : err->code;
    tables->revision++;
    tables->written_ms = gb_now_ms();
    return GB_OK;
}

gb_status tables_count_keys(const stream_tables *tables, uint64_t *count, gb_error *err)
{
    return gb_table_size(tables->items[GB_WEIGHTS], count, err);
}

/* A model is made under other names, and gets its own once it is whole. */
typedef struct {
    gb_table *items[GB_CLICK_PARTS];
    int parts;
} draft;

static void end_draft(draft *made)
{
    for (int part = 0; part < GB_CLICK_PARTS; part++)
        gb_table_destroy(&made->items[part]);
}

static gb_status create_part(const stream_tables *tables, gb_node fields, uint64_t max_keys,
                             gb_table **table, gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_format("stream-%016" PRIx64, gb_entropy());
    gb_msg *request = gb_request_named("create_table", name);
    gb_put_fields(gb_root(request), fields);
    gb_put_u64(gb_root(request), "max_keys", max_keys);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(training_create(tables->run, request, &(uint64_t){0}, &reply, err));
    return gb_table_adopt(tables->run->client, gb_root(reply), table, err);
}

static gb_status rename_part(const training *run, const draft *made, int part, bool replace,
                             gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_click_table_name(run->name, part);
    gb_msg *request = gb_request_about("rename", id_of(made->items[part]));
    gb_put_str(gb_root(request), "to", name);
    gb_put_bool(gb_root(request), "replace", replace);
    return gb_client_change(run->client, request, NULL, err);
}

/* Factors whose weights were dropped, or never got their name, are of use to nobody. */
static bool has_stray_factors(const training *run)
{
    GB_AUTO(gb_free) char *name = gb_click_table_name(run->name, GB_FACTORS);
    GB_AUTO_MSG *reply = NULL;
    return gb_client_read(run->client, gb_request_named("notes", name), &reply, &(gb_error){0}) ==
               GB_OK &&
           gb_has(gb_field(gb_root(reply), "notes"), "streamed_factors");
}

/* Readers find a model by its weights, so those come last. */
static gb_status publish(stream_tables *tables, draft *made, bool replace, gb_error *err)
{
    const training *run = tables->run;
    for (int part = 0; part < made->parts; part++)
        GB_TRY(gb_table_wait(made->items[part], err));
    if (replace)
        GB_TRY(tables_write_notes(tables, (gb_node){0}, (gb_node){0}, false, err));
    else if (gb_client_check_name_is_free(run->client, run->name, err) != GB_OK)
        return err->code == GB_ALREADY_EXISTS ? fail_taken(run, err) : err->code;
    const bool replaces_factors = made->parts > 1 && (replace || has_stray_factors(run));
    if (made->parts > 1 && !replaces_factors) {
        GB_AUTO(gb_free) char *name = gb_click_table_name(run->name, GB_FACTORS);
        GB_TRY(gb_client_check_name_is_free(run->client, name, err));
    }
    tables->options->keep_objects(tables->options->host);
    if (made->parts > 1)
        GB_TRY(rename_part(run, made, GB_FACTORS, replaces_factors, err));
    GB_TRY(rename_part(run, made, GB_WEIGHTS, replace, err));
    tables_close(tables);
    for (int part = 0; part < made->parts; part++)
        tables->items[part] = GB_MOVE(made->items[part]);
    return GB_OK;
}

static void put_notes(gb_node fields, int part, gb_node notes)
{
    const gb_node own = gb_put_map(fields, "notes");
    gb_put_fields(own, part == GB_WEIGHTS ? notes : (gb_node){0});
    gb_put_u64(own, part == GB_WEIGHTS ? "streaming" : "streamed_factors", 1);
}

/* A model that is carried on has room for its features, and as many again. */
static uint64_t max_keys_for(const stream_tables *tables, uint64_t features)
{
    return tables->options->max_keys ? tables->options->max_keys
                                     : GB_MAX(STREAM_MAX_KEYS, 2 * features);
}

static gb_status count_features(const char *path, uint64_t *count, gb_error *err)
{
    GB_AUTO(gb_safetensors_destroy) gb_safetensors *file = NULL;
    gb_tensor keys;
    GB_TRY(gb_safetensors_open(path, &file, err));
    GB_TRY(gb_safetensors_find(file, "keys", &keys, err));
    *count = keys.shape[0];
    return GB_OK;
}

gb_status tables_create(stream_tables *tables, const gb_click_model *model, double row_features,
                        const char *path, gb_node notes, gb_error *err)
{
    uint64_t features = 0;
    if (path)
        GB_TRY(count_features(path, &features, err));
    GB_AUTO(end_draft) draft made = {.parts = gb_click_parts(&model->recipe)};
    for (int part = 0; part < made.parts; part++) {
        GB_AUTO_MSG *fields = click_table_fields(model, part, row_features, tables->run->seed);
        put_notes(gb_root(fields), part, notes);
        GB_TRY(create_part(tables, gb_root(fields), max_keys_for(tables, features),
                           &made.items[part], err));
    }
    if (path)
        GB_TRY(click_fill_tables(made.items, model, path, gb_click_rows_seen(&model->recipe), err));
    tables->written_ms = gb_now_ms();
    return publish(tables, &made, false, err);
}

typedef struct {
    stream_tables *tables;
    gb_table *to;
} copying;

static gb_status copy_page(void *context, const gb_table_access *page, gb_error *err)
{
    const copying *copy = context;
    if (gb_now_ms() - copy->tables->written_ms >= TABLES_BEAT_MS)
        GB_TRY(tables_write_notes(copy->tables, (gb_node){0}, (gb_node){0}, false, err));
    GB_TRY(gb_table_wait(copy->to, err));
    return gb_table_start(copy->to, page, err);
}

/* As the last, since a lower bound evicts the keys that came first. */
static gb_status copy_bias(gb_table *from, gb_table *to, gb_error *err)
{
    const uint64_t key = GB_BIAS_KEY;
    float row[1 + GB_MAX_STATES];
    GB_TRY(gb_table_start_pull_rows(from, &key, 1, row, NULL, err));
    GB_TRY(gb_table_wait(from, err));
    const bool has_state = gb_table_state_floats(gb_table_settings_of(to)) > 0;
    return gb_table_start(
        to, &(gb_table_access){GB_SET_KEYS, &key, 1, row, has_state ? row + 1 : NULL}, err);
}

gb_status tables_bound(stream_tables *tables, const gb_click_named *named, gb_error *err)
{
    const uint64_t wanted = tables->options->max_keys;
    GB_AUTO(end_draft) draft made = {.parts = tables->items[GB_FACTORS] ? GB_CLICK_PARTS : 1};
    bool fits = true;
    for (int part = 0; part < made.parts; part++) {
        const uint64_t bound = gb_table_settings_of(tables->items[part])->max_keys;
        fits &= bound && (!wanted || wanted == bound);
    }
    if (fits)
        return GB_OK;
    uint64_t features = 0;
    GB_TRY(tables_count_keys(tables, &features, err));
    const uint64_t max_keys = max_keys_for(tables, features);
    training_note(tables->run, "Copying '%s' into tables of at most %" PRIu64 " keys",
                  tables->run->name, max_keys);
    for (int part = 0; part < made.parts; part++) {
        GB_AUTO_MSG *fields = gb_msg_new();
        gb_table_settings_write(gb_table_settings_of(tables->items[part]), gb_root(fields));
        put_notes(gb_root(fields), part, gb_field(gb_root(named->reply), "notes"));
        if (part == GB_WEIGHTS)
            gb_put_f64(gb_put_map(gb_root(fields), "settings"), "bias", named->model.bias);
        GB_TRY(create_part(tables, gb_root(fields), max_keys, &made.items[part], err));
        GB_TRY(gb_table_scan_pages(tables->items[part], copy_page,
                                   &(copying){tables, made.items[part]}, err));
    }
    GB_TRY(copy_bias(tables->items[GB_WEIGHTS], made.items[GB_WEIGHTS], err));
    GB_TRY(publish(tables, &made, true, err));
    tables->revision = revision_in(named->reply);
    return GB_OK;
}
