#include "trainers/embedding/train.h"

#include "client/mark.h"
#include "trainers/embedding/method.h"

#include <math.h>

enum { MOST_DEPTH = 2 };

typedef struct {
    gb_examples examples;
    gb_msg *shared; /* the arrays that every request about the batch shares */
    gb_pending *dots[GB_MAX_SHARDS];
    gb_pending *adjusts[GB_MAX_SHARDS]; /* of the batch that was here before */
} slot;

typedef struct {
    gb_client *client;
    const gb_layout *layout;
    gb_isa isa;
    gb_damping *damping;
    /* One more than are in flight, for the batch that is built while the shards work. */
    slot slots[MOST_DEPTH + 1];
} pipeline;

static const gb_member damping_schema[] = {GB_REQUIRED(gb_damping, cap),
                                           GB_REQUIRED(gb_damping, growth),
                                           GB_REQUIRED(gb_damping, calm_error),
                                           {0}};

gb_status embedding_open(embedding_worker *worker, gb_client *client, job_files *files,
                         gb_node settings, uint32_t count, gb_error *err)
{
    gb_reader in = gb_read(settings, err);
    const bool continues = gb_opt_bool(&in, "continues");
    GB_TRY(in.status);
    gb_damping *carried = &worker->damping;
    if (gb_decode(gb_field(settings, "carry"), damping_schema, carried, &(gb_error){0}) != GB_OK ||
        carried->cap <= 0 || carried->growth < 1 ||
        !isfinite(carried->cap + carried->growth + carried->calm_error))
        worker->damping = gb_damping_start();
    if (continues)
        GB_TRY(gb_rate_shares_load(files, count, &worker->rate_shares, err));
    return embedding_is_by_rows(settings)
               ? GB_OK
               : vector_store_open_matrix(&worker->columns, client, settings, err);
}

void embedding_close(embedding_worker *worker)
{
    row_worker_close(&worker->rows);
    vector_store_close(&worker->columns);
    gb_free(&worker->rate_shares);
}

void embedding_carry(void *state, gb_node map)
{
    gb_encode(map, damping_schema, &((embedding_worker *)state)->damping);
}

/* How many batches each of that many workers keeps between its dot and its adjust. */
static size_t depth_for(uint64_t workers)
{
    /* With few workers, each overlaps two batches, or the shards would idle while it computes. */
    return workers <= 2 ? MOST_DEPTH : 1;
}

gb_batcher_task embedding_task(const embedding_worker *worker, task given)
{
    return (gb_batcher_task){given.number, given.count, given.workers * depth_for(given.workers),
                             &worker->damping};
}

static void release_pipeline(pipeline *line)
{
    for (slot *each = line->slots; each < line->slots + GB_COUNT(line->slots); each++) {
        gb_examples_release(&each->examples);
        gb_msg_destroy(&each->shared);
        for (uint32_t part = 0; part < line->layout->part_count; part++) {
            gb_pending_destroy(&each->dots[part]);
            gb_pending_destroy(&each->adjusts[part]);
        }
    }
}

/* Starts a call's arguments with those that both functions take. */
static gb_node start_call(gb_msg *call, const char *plain, const char *cbow, const slot *batch)
{
    const gb_node shared = gb_root(batch->shared);
    gb_put_str(gb_root(call), "function", batch->examples.window_count ? cbow : plain);
    const gb_node args = gb_put_list(gb_root(call), "args");
    gb_put_copy(args, NULL, gb_field(shared, "groups"));
    if (batch->examples.window_count) {
        gb_put_copy(args, NULL, gb_field(shared, "windows"));
        gb_put_u64(args, NULL, batch->examples.negatives);
    }
    return args;
}

static void send_to_all(const pipeline *line, gb_msg *call, bool writes, gb_pending **pending)
{
    gb_mark mark;
    if (writes) {
        gb_mark_begin(&mark, line->client);
        for (uint32_t part = 0; part < line->layout->part_count; part++)
            gb_mark_count(&mark, line->layout->shards[part]);
    }
    for (uint32_t part = 0; part < line->layout->part_count; part++) {
        gb_msg *request = gb_layout_request(line->layout, part, gb_client_cluster(line->client),
                                            writes ? "psf_write" : "psf_read");
        gb_put_fields(gb_root(request), gb_root(call));
        if (writes)
            gb_mark_put(&mark, false, request);
        pending[part] =
            gb_client_send(line->client, (int)line->layout->shards[part], request, writes);
    }
}

static void send_dot(const pipeline *line, slot *batch)
{
    gb_msg_destroy(&batch->shared);
    batch->shared = gb_msg_new();
    gb_put_array(gb_root(batch->shared), "groups",
                 (gb_array){GB_UINT32, batch->examples.group_words, batch->examples.groups});
    if (batch->examples.window_count)
        gb_put_array(gb_root(batch->shared), "windows",
                     (gb_array){GB_UINT32, batch->examples.window_count, batch->examples.windows});
    GB_AUTO_MSG *call = gb_msg_new();
    gb_put_u64(start_call(call, "embed_dot", "cbow_dot", batch), NULL, 16);
    send_to_all(line, call, false, batch->dots);
}

static gb_status await_adjusts(const pipeline *line, slot *batch, gb_error *err)
{
    for (uint32_t part = 0; part < line->layout->part_count; part++)
        if (batch->adjusts[part])
            GB_TRY(gb_client_await(line->client, &batch->adjusts[part], NULL, err));
    return GB_OK;
}

/* The replies are kept in `holder`, for as long as their arrays are needed. */
static gb_status await_dots(const pipeline *line, slot *batch, gb_msg *holder,
                            const uint16_t **dots, gb_error *err)
{
    const gb_node kept = gb_put_list(gb_root(holder), "dots");
    for (uint32_t part = 0; part < line->layout->part_count; part++) {
        GB_AUTO_MSG *reply = NULL;
        GB_TRY(gb_client_await(line->client, &batch->dots[part], &reply, err));
        gb_put_copy(kept, NULL, gb_field(gb_root(reply), "result"));
        gb_array array;
        GB_TRY(gb_node_array(gb_item(kept, part), GB_BFLOAT16, &array, err));
        if (array.count != batch->examples.pair_count)
            return gb_fail(err, GB_MALFORMED, "shard %u sent %zu dot products for %zu pairs",
                           line->layout->shards[part], array.count, batch->examples.pair_count);
        dots[part] = array.data;
    }
    return GB_OK;
}

static gb_status send_adjust(const pipeline *line, slot *batch, gb_loss *total, gb_error *err)
{
    const gb_examples *examples = &batch->examples;
    GB_AUTO_MSG *holder = gb_msg_new();
    const uint16_t *dots[GB_MAX_SHARDS];
    GB_TRY(await_dots(line, batch, holder, dots, err));
    GB_TRY(await_adjusts(line, batch, err));
    GB_AUTO_MSG *call = gb_msg_new();
    const gb_node args = start_call(call, "embed_adjust", "cbow_adjust", batch);
    uint16_t *coefficients = gb_put_new_array(args, NULL, GB_BFLOAT16, examples->pair_count);
    const gb_loss loss =
        gb_examples_coefficients(examples, dots, line->layout->part_count, coefficients, line->isa);
    gb_damping_observe(line->damping, loss);
    *total = (gb_loss){total->sum + loss.sum, total->count + loss.count};
    GB_TRY(gb_check_divergence(total->sum / (double)GB_MAX(total->count, 1), err));
    gb_put_array(args, NULL, (gb_array){GB_BFLOAT16, examples->row_count, examples->scales});
    send_to_all(line, call, true, batch->adjusts);
    return GB_OK;
}

gb_status embedding_train(embedding_worker *worker, task given, batch_source *next, void *batcher,
                          double *error, gb_error *err)
{
    GB_TRY(gb_matrix_follow_map(worker->columns.matrix, err));
    GB_AUTO(release_pipeline)
    pipeline line = {gb_matrix_client(worker->columns.matrix),
                     gb_matrix_layout(worker->columns.matrix), gb_cpu_isa(), &worker->damping};
    const size_t depth = depth_for(given.workers);
    const size_t slots = depth + 1;
    size_t sent = 0;
    size_t adjusted = 0;
    gb_loss loss = {0};
    while (next(batcher, &line.slots[sent % slots].examples)) {
        if (sent - adjusted == depth)
            GB_TRY(send_adjust(&line, &line.slots[adjusted++ % slots], &loss, err));
        send_dot(&line, &line.slots[sent++ % slots]);
    }
    while (adjusted < sent)
        GB_TRY(send_adjust(&line, &line.slots[adjusted++ % slots], &loss, err));
    for (size_t i = 0; i < slots; i++)
        GB_TRY(await_adjusts(&line, &line.slots[i], err));
    *error = loss.count ? loss.sum / (double)loss.count : NAN;
    return GB_OK;
}
