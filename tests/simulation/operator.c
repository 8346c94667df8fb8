#include "tests/simulation/operator.h"

#include "client/client.h"
#include "common/system/json.h"
#include "protocol/reader.h"
#include "tests/simulation/cluster.h"
#include "tests/simulation/groups.h"
#include "tests/simulation/workload.h"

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
    return wanted == 1 || cluster_settings()->single ||
           (in_sync == wanted && gb_length(copies) == (size_t)wanted);
}

/* A cancelled move may leave commands for a new shard that has been stopped since. */
static bool awaits_a_shard(gb_node pending)
{
    for (size_t i = 0; i < gb_length(pending); i++) {
        gb_number first;
        const gb_node shards = gb_field(gb_item(pending, i), "waiting_for");
        if (gb_node_number(gb_item(shards, 0), &first, &(gb_error){0}) != GB_OK ||
            first.integer < operator_shards())
            return true;
    }
    return false;
}

static bool is_healthy(gb_node status)
{
    const gb_node shards = gb_field(status, "shards");
    bool healthy = gb_length(shards) == (size_t)operator_shards() &&
                   !awaits_a_shard(gb_field(status, "pending")) &&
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

static void ask_for_shards(gb_client *client, int shards)
{
    gb_msg *request = gb_request_new("reshard");
    gb_put_u64(gb_root(request), "shards", (uint64_t)shards);
    gb_error err;
    if (gb_client_change(client, request, NULL, &err) != GB_OK)
        violation("refused", "can't reshard: %s", err.text);
}

void operator_reshard(int shards, void (*meanwhile)(void))
{
    const int before = operator_shards();
    trace(here->name, "*** reshards from %d to %d", before, shards);
    cluster_add_shards(shards);
    GB_AUTO(gb_client_destroy) gb_client *client = new_client();
    ask_for_shards(client, shards);
    workload_hurry(500 * MS);
    const bool cancels = chance(12);
    if (meanwhile)
        meanwhile();
    if (cancels) { /* too late for that, it moves the data back */
        sleep_for(random_in(0, 400 * MS));
        trace(here->name, "*** goes back to %d shards", before);
        ask_for_shards(client, shards = before);
    }
    await_status(client, is_at_rest, "the move doesn't end");
    trace(here->name, "*** the move has ended");
    count("resharding", cancels ? "cancelled or reversed" : shards > before ? "grown" : "shrunk");
    resharded_to = shards;
    if (chance(70))
        cluster_remove_shards(shards);
}

static void restart(node *target)
{
    while (target->busy)
        sleep_for(100 * MS);
    target->busy = true;
    node_stop(target);
    target->busy = false;
    node_start(target);
}

static bool has_taken_flags(gb_node status)
{
    const gb_node shard = gb_item(gb_field(status, "shards"), 0);
    return (cluster_settings()->mergers == 1 || groups_primary(MERGER)) &&
           (cluster_settings()->replicas == 1 || gb_has(shard, "replicas"));
}

void operator_add_copies(void)
{
    trace(here->name, "*** restarts the merger with flags for copies");
    cluster_set_flags_for_copies();
    restart(cluster_node(0));
    GB_AUTO(gb_client_destroy) gb_client *client = new_client();
    await_status(client, has_taken_flags, "the merger ignores its new flags");
    cluster_add_copies();
    count("scenarios", "a cluster gained copies");
}
