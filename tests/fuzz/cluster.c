#include "tests/fuzz/cluster.h"

#include "engine/memory/pages.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>

/* Services that keep refusing each other would go on for ever. */
enum { MOST_EXCHANGES = 20 };

static const gb_route from_client = {.id = "c", .size = 1};
static const gb_route from_peer = {.id = "p", .size = 1};

/* The linker sends calls of these two here. Small objects keep each input quick, and a refusal for
 * memory becomes an ordinary event. */
// NOLINTBEGIN(clang-diagnostic-reserved-identifier)
__typeof__(gb_pages_alloc) __real_gb_pages_alloc, __wrap_gb_pages_alloc;
__typeof__(gb_pages_resize) __real_gb_pages_resize, __wrap_gb_pages_resize;

static bool is_small(size_t bytes, gb_error *err)
{
    gb_error_set(err, GB_OUT_OF_MEMORY, "too large for a fuzz target");
    return bytes <= 1 << 18;
}

void *__wrap_gb_pages_alloc(size_t bytes, gb_error *err)
{
    return is_small(bytes, err) ? __real_gb_pages_alloc(bytes, err) : NULL;
}

void *__wrap_gb_pages_resize(void *pages, size_t old_bytes, size_t bytes, gb_error *err)
{
    return is_small(bytes, err) ? __real_gb_pages_resize(pages, old_bytes, bytes, err) : NULL;
}
// NOLINTEND(clang-diagnostic-reserved-identifier)

fuzz_cluster *fuzz_cluster_new(void)
{
    fuzz_cluster *cluster = gb_alloc(1, sizeof *cluster);
    cluster->now_ms = 1;
    cluster->merger = (merger_state){.cluster = 1, .shard_count = 1, .out = gb_outbox_new(0)};
    cluster->shard = (shard_state){.incarnation = 1,
                                   .boot = 1,
                                   .merger = "ipc://merger",
                                   .functions = gb_psf_table_new(),
                                   .out = gb_outbox_new(0)};
    cluster->shard.files.out = cluster->shard.out;
    cluster->services[FUZZ_MERGER] =
        (gb_dispatcher){&merger_service, &cluster->merger, cluster->merger.out, 1};
    cluster->services[FUZZ_SHARD] =
        (gb_dispatcher){&shard_service, &cluster->shard, cluster->shard.out, 1};
    return cluster;
}

void fuzz_cluster_destroy(fuzz_cluster **clusterp)
{
    fuzz_cluster *cluster = *clusterp;
    merger_release(&cluster->merger);
    shard_release(&cluster->shard);
    for (int each = FUZZ_MERGER; each <= FUZZ_SHARD; each++)
        gb_outbox_destroy(&cluster->services[each].out);
    gb_free(clusterp);
}

/* Whatever a service sends must be readable. */
static gb_msg *over_the_wire(gb_msg *msg)
{
    const gb_bytes *frames;
    const size_t count = gb_msg_encode(msg, &frames);
    gb_msg *copy;
    gb_error err;
    if (gb_msg_decode(frames, count, &copy, &err) != GB_OK && err.code != GB_LIMIT_EXCEEDED)
        abort();
    return copy;
}

static void carry_out(fuzz_cluster *cluster, gb_dispatcher *other, const gb_effect *effect)
{
    GB_AUTO_MSG *msg = effect->msg ? over_the_wire(effect->msg) : NULL;
    gb_error err;
    if (msg && effect->kind == GB_EFFECT_ASK) {
        gb_put_u64(gb_root(msg), "id", effect->tag);
        gb_dispatch_request(other, msg, &from_peer, GB_ACCESS_WRITE, cluster->now_ms);
    } else if (msg && gb_route_equal(&effect->route, &from_peer) &&
               !gb_status_is_retryable(gb_reply_status(msg, &err))) {
        gb_reader in = gb_read(gb_root(msg), &err);
        other->service->answer(other->state, 0, gb_need_u64(&in, "id", 0, UINT64_MAX), msg,
                               cluster->now_ms);
    }
}

static void exchange(fuzz_cluster *cluster)
{
    for (int turn = 0, idle = 0; idle < 2 && turn < MOST_EXCHANGES; turn++) {
        gb_dispatcher *service = &cluster->services[turn % 2];
        gb_dispatch_submitted(service, cluster->now_ms);
        gb_list effects = service->out->effects;
        service->out->effects = (gb_list){0};
        idle = effects.count ? 0 : idle + 1;
        for (size_t i = 0; i < effects.count; i++)
            carry_out(cluster, &cluster->services[1 - turn % 2], effects.items[i]);
        gb_list_clear(&effects, gb_effect_destroy);
    }
}

void fuzz_cluster_start(fuzz_cluster *cluster)
{
    const gb_start facts = {.publish = "ipc://events", .now_ms = cluster->now_ms};
    gb_error err;
    for (gb_dispatcher *each = cluster->services; each < cluster->services + 2; each++) {
        each->out->live = true;
        each->service->start(each->state, &facts, &err);
    }
    exchange(cluster);
}

void fuzz_cluster_send(fuzz_cluster *cluster, int to, gb_msg *request)
{
    gb_dispatch_request(&cluster->services[to], request, &from_client, GB_ACCESS_WRITE,
                        cluster->now_ms);
    exchange(cluster);
}

void fuzz_cluster_tick(fuzz_cluster *cluster, int64_t elapsed_ms)
{
    cluster->now_ms += elapsed_ms;
    for (int each = FUZZ_MERGER; each <= FUZZ_SHARD; each++)
        gb_dispatch_tick(&cluster->services[each], cluster->now_ms);
    exchange(cluster);
}

static void take_message(gb_sink *sink, gb_msg *msg)
{
    (void)sink;
    gb_msg *copy = over_the_wire(msg);
    gb_msg_destroy(&copy);
}

static void take_block(gb_sink *sink, const void *data, size_t size)
{
    (void)sink;
    fuzz_touch(data, GB_MIN(size, 64));
}

void fuzz_cluster_inspect(fuzz_cluster *cluster)
{
    for (int each = FUZZ_MERGER; each <= FUZZ_SHARD; each++) {
        GB_AUTO_MSG *request = gb_request_new("status");
        fuzz_cluster_send(cluster, each, request);
        const gb_dispatcher *service = &cluster->services[each];
        service->service->save(service->state, &(gb_sink){take_message, take_block});
    }
}
