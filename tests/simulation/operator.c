#include "tests/simulation/operator.h"

#include "client/client.h"
#include "common/system/json.h"
#include "protocol/reader.h"
#include "tests/simulation/cluster.h"

#define PATIENCE (90 * SECONDS)

static int resharded_to;

int operator_shards(void)
{
    return resharded_to ? resharded_to : cluster_settings()->shards;
}

static gb_client *new_client(void)
{
    gb_client *client;
    gb_error err;
    if (gb_client_new(cluster_endpoints(), (double)PATIENCE / SECONDS, &client, &err) != GB_OK)
        violation("refused", "%s", err.text);
    return client;
}

static void await_status(gb_client *client, bool (*is_good)(gb_node status), const char *what)
{
    for (const sim_time until = sim_now + PATIENCE;; sleep_for(200 * MS)) {
        GB_AUTO_MSG *status = NULL;
        gb_error err;
        if (gb_client_read(client, gb_request_new("status"), &status, &err) != GB_OK)
            violation("stuck", "no status: %s", err.text);
        if (is_good(gb_root(status)))
            return;
        if (sim_now < until)
            continue;
        gb_put_nil(gb_root(status), "objects");
        violation("stuck", "%s: %s", what, gb_json_text(gb_root(status)));
    }
}

static bool has_copies(gb_node service, int wanted)
{
    const gb_node copies = gb_field(service, "copies");
    int in_sync = 0;
    for (size_t i = 0; i < gb_length(copies); i++)
        in_sync += gb_field_is_true(gb_item(copies, i), "in_sync");
    return wanted == 1 || (in_sync == wanted && gb_length(copies) == (size_t)wanted);
}

static bool is_healthy(gb_node status)
{
    const gb_node shards = gb_field(status, "shards");
    bool healthy = gb_length(shards) == (size_t)operator_shards() &&
                   gb_length(gb_field(status, "pending")) == 0 &&
                   has_copies(status, cluster_settings()->mergers);
    for (size_t i = 0; i < gb_length(shards); i++)
        healthy &= gb_field_is_str(gb_item(shards, i), "state", "up") &&
                   has_copies(gb_item(shards, i), cluster_settings()->replicas);
    return healthy;
}

void operator_await_health(void)
{
    GB_AUTO(gb_client_destroy) gb_client *client = new_client();
    await_status(client, is_healthy, "the cluster doesn't get well");
    trace(here->name, "the cluster is healthy");
}

static bool is_at_rest(gb_node status)
{
    return !gb_has(status, "move");
}

void operator_reshard(int shards)
{
    const bool grows = shards > operator_shards();
    trace(here->name, "*** reshards from %d to %d", operator_shards(), shards);
    cluster_add_shards(shards);
    GB_AUTO(gb_client_destroy) gb_client *client = new_client();
    gb_msg *request = gb_request_new("reshard");
    gb_put_u64(gb_root(request), "shards", (uint64_t)shards);
    gb_error err;
    if (gb_client_change(client, request, NULL, &err) != GB_OK)
        violation("refused", "can't reshard: %s", err.text);
    await_status(client, is_at_rest, "the move doesn't end");
    trace(here->name, "*** the data has moved");
    count("resharding", grows ? "grown" : "shrunk");
    resharded_to = shards;
    if (chance(70))
        cluster_remove_shards(shards);
}
