/* Follows a name in the cluster, through the merger. live_tables.c follows the shards on a thread
 * of its own, so that either may be down without holding up the other. */
#include "common/base/clock.h"
#include "common/system/process.h"
#include "serve/client_pool.h"
#include "serve/cluster_vectors.h"
#include "serve/follower.h"
#include "serve/live_tables.h"
#include "trainers/click/scorer.h"
#include "trainers/registry.h"

/* A successor whose copy takes longer than this starts by reading from the shards. */
enum { COPY_PATIENCE_MS = 300 };

typedef struct {
    follower base;
    gb_client *client;
    gb_click_named named; /* of the model in the slot, which has taken its head */
    live_tables *tables;
    uint64_t other_object; /* that the name stood for at the last look, if not a click model */
    gb_error other_outcome;
} cluster_follower;

static void disconnect(cluster_follower *own)
{
    gb_click_named_close(&own->named);
    gb_client_destroy(&own->client);
    own->other_object = 0;
}

static gb_status check_current(cluster_follower *own, bool *is_current, gb_error *err)
{
    const gb_click_named *named = &own->named;
    *is_current = false;
    if (!named->name || !live_tables_are_of(own->tables, gb_client_cluster(own->client), named))
        return GB_OK;
    GB_TRY(gb_click_named_is_current(own->client, named, is_current, err));
    if (!*is_current || !named->tables[GB_FACTORS])
        return GB_OK;
    /* The two tables of a model get their names one after the other. */
    GB_AUTO(gb_free) char *name = gb_click_table_name(named->name, GB_FACTORS);
    GB_AUTO_MSG *factors = NULL;
    GB_TRY(gb_client_read(own->client, gb_request_named("lookup", name), &factors, err));
    *is_current = gb_field_is_u64(gb_root(factors), "object", named->objects[GB_FACTORS]);
    return GB_OK;
}

static gb_status await_copy(const model_slot *slot, live_tables *tables, gb_error *err)
{
    const int64_t until_ms = slot->model ? gb_now_ms() + COPY_PATIENCE_MS : INT64_MAX;
    while (gb_now_ms() < until_ms) {
        const live_state state = live_tables_state(tables);
        if (state.synced_ms || state.problem.code != GB_OK) {
            *err = state.problem;
            return err->code;
        }
        GB_TRY(gb_pause(5, err));
    }
    return GB_OK;
}

/* Takes the head out of `named`. */
static gb_status take_click_model(cluster_follower *own, gb_click_named *named, gb_error *err)
{
    const serve_settings *settings = own->base.settings;
    model_slot *slot = own->base.slot;
    click_scorer *scorer = gb_alloc(1, sizeof *scorer);
    *scorer = (click_scorer){named->model, live_tables_fetch, .release = live_tables_release};
    named->model = (gb_click_model){0};
    GB_AUTO(served_model_release) served_model *model = served_model_new(settings, NULL);
    GB_TRY(served_model_take_predictor(model, trainer_named("fm")->predictor, scorer, err));
    GB_TRY(model_slot_check_successor(slot, model, err));

    const uint64_t cluster = gb_client_cluster(own->client);
    GB_AUTO(live_tables_stop) live_tables *spare = NULL;
    if (!own->tables || !live_tables_are_of(own->tables, cluster, named)) {
        GB_TRY(live_tables_start(settings, cluster, named, &spare, err));
        GB_TRY(await_copy(slot, spare, err));
        live_tables *former = own->tables;
        own->tables = spare;
        spare = former;
    }
    model->tables = scorer->context = live_tables_share(own->tables);
    model_slot_fill(slot, model);
    return GB_OK;
}

static gb_status take_vectors(const cluster_follower *own, gb_node description, gb_error *err)
{
    GB_AUTO(served_model_release) served_model *model = NULL;
    GB_TRY(cluster_vectors_open(own->base.settings, description, &model, err));
    GB_TRY(model_slot_check_successor(own->base.slot, model, err));
    model_slot_fill(own->base.slot, model);
    return GB_OK;
}

static gb_status look_at_other(cluster_follower *own, gb_error *err)
{
    const char *name = own->base.settings->model;
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(own->client, gb_request_named("lookup", name), &reply, err));
    if (!gb_field_is_u64(gb_root(reply), "object", own->other_object)) {
        gb_msg_destroy(&reply);
        GB_TRY(gb_client_read(own->client, cluster_vectors_lookup(name), &reply, err));
        gb_reader in = gb_read(gb_root(reply), err);
        own->other_object = gb_need_u64(&in, "object", 1, UINT64_MAX);
        own->other_outcome.code = take_vectors(own, in.map, &own->other_outcome);
        if (own->other_outcome.code != GB_OK)
            model_slot_count_refusal(own->base.slot);
    }
    *err = own->other_outcome;
    model_slot_set_outdated(own->base.slot, err->code != GB_OK);
    return err->code;
}

static gb_status look_at_name(cluster_follower *own, gb_error *err)
{
    const serve_settings *settings = own->base.settings;
    if (!own->client)
        GB_TRY(serve_connect(settings, gb_check_interrupt, NULL, &own->client, err));
    bool is_current = false;
    const gb_status checked = check_current(own, &is_current, err);
    if (checked != GB_OK && checked != GB_NOT_FOUND)
        return checked;
    model_slot_set_outdated(own->base.slot, checked != GB_OK || !is_current);
    if (checked == GB_OK && is_current) {
        *err = live_tables_state(own->tables).problem;
        return err->code;
    }
    GB_AUTO(gb_click_named_close) gb_click_named named = {0};
    const gb_status opened = gb_click_named_open(own->client, settings->model, &named, err);
    if (opened == GB_UNSUPPORTED)
        return look_at_other(own, err);
    GB_TRY(opened);
    GB_TRY(take_click_model(own, &named, err));
    const gb_click_named former = own->named;
    own->named = named;
    named = former;
    return GB_OK;
}

static gb_status look(follower *self, gb_error *err)
{
    cluster_follower *own = (cluster_follower *)self;
    const gb_status status = look_at_name(own, err);
    if (status == GB_WRONG_CLUSTER || status == GB_PERMISSION_DENIED)
        disconnect(own);
    return status;
}

static void release(follower *self)
{
    cluster_follower *own = (cluster_follower *)self;
    live_tables_stop(&own->tables);
    disconnect(own);
}

follower *cluster_follower_new(const serve_settings *settings, model_slot *slot)
{
    cluster_follower *own = gb_alloc(1, sizeof *own);
    own->base = (follower){settings, slot, look, release};
    return &own->base;
}
