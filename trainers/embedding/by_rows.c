#include "trainers/embedding/by_rows.h"

#include "trainers/embedding/pacing.h"

gb_status row_worker_reset_shares(row_worker *worker, gb_error *err)
{
    for (size_t side = 0; side < 2; side++)
        if (!worker->shares[side] &&
            !(worker->shares[side] = gb_try_alloc(worker->count, sizeof(float))))
            return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %u rates", worker->count);
    for (uint32_t id = 0; id < worker->count; id++) {
        worker->shares[0][id] = worker->earlier ? worker->earlier[id].input : 1;
        worker->shares[1][id] = worker->earlier ? worker->earlier[id].output : 1;
    }
    return GB_OK;
}

gb_status row_worker_open(row_worker *worker, gb_client *client, gb_node settings, uint32_t count,
                          const gb_rate_share *shares, rounds_spec *spec, gb_error *err)
{
    gb_reader in = gb_read(settings, err);
    spec->examples = (uint64_t)fmin(fmax(gb_need_f64(&in, "examples"), 0), 0x1p62);
    const uint64_t round = gb_need_u64(&in, "round", 1, UINT32_MAX);
    const uint64_t planned = gb_need_u64(&in, "planned_workers", 1, UINT32_MAX);
    GB_TRY(in.status);
    /* Tasks are of about that length. If they were planned for a few workers, many may still come,
     * which get enough rounds only if the first ones are short. */
    enum { MANY = 16 };
    spec->pace = (rounds_pace){GB_MAX(round * GB_MIN(planned, MANY) / MANY, 1), .most = 2 * round,
                               .growth = 4};
    worker->kernel = gb_tile_kernel_for(gb_cpu_isa());
    worker->count = count;
    worker->earlier = shares;
    if (shares)
        GB_TRY(row_worker_reset_shares(worker, err));
    GB_TRY(gb_embed_shape_read(settings, &worker->store.shape, err));
    GB_TRY(vector_store_open_tables(&worker->store, client, settings, err));
    const gb_embed_shape shape = worker->store.shape;
    spec->table_count = shape.blocks;
    for (size_t block = 0; block < shape.blocks; block++) {
        const gb_row_run whole = {(uint32_t)vector_table_dim(shape, block), GB_COMBINED};
        spec->tables[block] = (rounds_table){
            worker->store.tables.items[block], block, GB_UINT8, {{whole}}, .padded = true};
        spec->key_limits[block] = count;
    }
    return rounds_new(client, spec, &worker->rounds, err);
}

void row_worker_close(row_worker *worker)
{
    rounds_destroy(&worker->rounds);
    vector_store_close(&worker->store);
    gb_free(&worker->shares[0]);
    gb_free(&worker->shares[1]);
}

void row_worker_begin(const row_worker *worker, const rounds_rows *inputs,
                      const rounds_rows *outputs, float rate, gb_tile_queue *queue)
{
    queue->job = (gb_tile_job){{inputs->values, inputs->keys, worker->shares[0]},
                               {outputs->values, outputs->keys, worker->shares[outputs != inputs]},
                               inputs->width,
                               rate,
                               rate};
    queue->kernel = worker->kernel;
    queue->loss = (gb_loss){0};
    queue->count = 0;
}

gb_status row_worker_train(row_worker *worker, task given, uint64_t count, double *error,
                           gb_error *err)
{
    GB_TRY(rounds_train(worker->rounds, given, count, error, err));
    return isnan(*error) ? GB_OK : gb_check_divergence(*error, err);
}

float gb_piece_rate(double lr, double boost, const rounds_piece *piece, uint64_t count)
{
    static const double highest = 0.1;
    const double raised = fmin(lr * boost, fmax(lr, highest));
    const double within = ((double)piece->first + (double)piece->count / 2) / (double)count;
    return (float)gb_rate_at(raised,
                             ((double)piece->given.number + within) / (double)piece->given.count);
}

size_t gb_safe_sharing(size_t most, double lr, double busiest)
{
    static const double highest_for_most = 0.05;
    return (size_t)fmax(fmin((double)most * fmin(highest_for_most / lr, 1), 0.5 / busiest), 1);
}

double gb_pool_size(double draws)
{
    enum { LEAST = 4096 };
    return fmax(draws / 4, LEAST);
}

void gb_draw_negatives(const gb_sampler *sampler, uint64_t seed, const rounds_piece *piece,
                       double round_draws, uint32_t *ids, size_t count)
{
    const gb_random of_task = gb_random_stream(~seed, piece->given.number);
    const uint64_t start = gb_random_at(of_task, piece->round_first);
    const uint64_t size = (uint64_t)gb_pool_size(round_draws);
    uint64_t at = (uint64_t)(round_draws * (double)(piece->first - piece->round_first) /
                             (double)piece->round_count) %
                  size;
    const gb_sampler copy = *sampler;
    for (size_t done = 0; done < count; at = 0) {
        uint64_t point = start + at * GB_RANDOM_STEP;
        for (const size_t end = GB_MIN(count, done + size - at); done < end; done++)
            ids[done] = gb_sampler_draw(&copy, &point);
    }
}
