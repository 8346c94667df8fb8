#include "trainers/embedding/job.h"

#include "common/system/process.h"
#include "trainers/embedding/init_from.h"
#include "trainers/embedding/method.h"
#include "trainers/embedding/name_files.h"

#include <inttypes.h>

/* A slice of 16 floats fills a cache line; the shards would waste the rest of a thinner one. */
enum { SLICE_BLOCK = 16 };

static const char names_file[] = "names";

gb_status embedding_keep_names(training *run, gb_node settings, gb_history history,
                               const gb_lexicon *names, gb_error *err)
{
    const gb_lexicon *earlier = history.words;
    if (run->init_from) {
        training_note(run, "Adding %" PRIu32 " vectors to the %" PRIu32 " of %s",
                      names->count - earlier->count, earlier->count, run->init_from);
        GB_TRY(gb_rate_shares_save(history, names, run->files, err));
        gb_put_bool(settings, "continues", true);
    }
    if (history.uncounted)
        gb_put_u64(settings, "uncounted", history.uncounted);
    return names_save(run->files, names_file, names, err);
}

/* A model that stays in the cluster needs its names there. */
static gb_status put_row_names(const gb_lexicon *names, gb_node request, gb_error *err)
{
    if (names->text_bytes > GB_MAX_VALUE_BYTES)
        return gb_fail(err, GB_LIMIT_EXCEEDED,
                       "--keep: the names take %zu bytes, over the limit of %" PRIu64,
                       names->text_bytes, GB_MAX_VALUE_BYTES);
    gb_put_array(request, "row_names", (gb_array){GB_UINT8, names->text_bytes, names->text});
    return GB_OK;
}

static gb_status randomise(training *run, uint64_t matrix, uint64_t rows, gb_error *err)
{
    gb_msg *call = gb_request_about("psf", matrix);
    gb_put_str(gb_root(call), "function", "embed_init");
    gb_put_u64(gb_root(call), "seed", run->seed);
    gb_put_u64(gb_put_list(gb_root(call), "args"), NULL, rows);
    return gb_client_change(run->client, call, NULL, err);
}

/* For an odd `dim` with both orders, whose first half is the shorter. */
static gb_status clear_last_column(gb_matrix *matrix, uint32_t count, gb_error *err)
{
    enum { STEP = 1 << 12 };
    static const float zeros[STEP];
    uint64_t rows[STEP];
    for (uint32_t first = 0; first < count; first += STEP) {
        const gb_cells cells = {rows, GB_MIN(count - first, STEP),
                                .start = gb_matrix_shape(matrix)->cols - 1, .col_count = 1};
        for (size_t i = 0; i < cells.row_count; i++)
            rows[i] = first + i;
        GB_TRY(gb_matrix_start_write(matrix, GB_WRITE_SET, &cells, zeros, err));
    }
    return gb_matrix_wait(matrix, err);
}

gb_node embedding_about(gb_node settings)
{
    return gb_put_map(settings, "about");
}

static gb_msg *copy_about(gb_node settings)
{
    gb_msg *about = gb_msg_from(gb_field(settings, "about"));
    gb_put_copy(gb_root(about), "uncounted", gb_field(settings, "uncounted"));
    return about;
}

static gb_status create_matrix(training *run, gb_node settings, const gb_lexicon *names,
                               gb_embed_shape shape, uint64_t *object, gb_error *err)
{
    GB_AUTO_MSG *about = copy_about(settings);
    GB_AUTO_MSG *request = gb_request_named("create_matrix", run->name);
    gb_shape_write(&(gb_shape){GB_FLOAT32, false, shape.blocks * names->count, shape.width},
                   gb_root(request));
    gb_put_u64(gb_root(request), "block", SLICE_BLOCK);
    gb_put_copy(gb_root(request), "settings", gb_root(about));
    if (run->keep)
        GB_TRY(put_row_names(names, gb_root(request), err));
    GB_TRY(training_create(run, GB_MOVE(request), object, NULL, err));
    gb_put_u64(settings, "matrix", *object);
    return GB_OK;
}

static gb_status create_by_columns(training *run, gb_node settings, const gb_lexicon *names,
                                   vector_store *store, gb_error *err)
{
    const gb_embed_shape shape = store->shape;
    uint64_t object;
    GB_TRY(create_matrix(run, settings, names, shape, &object, err));
    GB_TRY(randomise(run, object, gb_embed_vector_blocks(shape) * names->count, err));
    GB_TRY(vector_store_open_matrix(store, run->client, settings, err));
    return shape.joined && shape.dim % 2 ? clear_last_column(store->matrix, names->count, err)
                                         : GB_OK;
}

/* A model that is kept has a matrix too, which the workers fill when training is over. */
static gb_status create_by_rows(training *run, gb_node settings, const gb_lexicon *names,
                                vector_store *store, gb_error *err)
{
    const gb_embed_shape shape = store->shape;
    if (run->keep)
        GB_TRY(create_matrix(run, settings, names, shape, &(uint64_t){0}, err));
    gb_reader in = gb_read(settings, err);
    const double bound = gb_opt_f64(&in, "init_scale", 1 / (double)shape.width);
    GB_AUTO_MSG *holder = gb_msg_new();
    char table_names[GB_MOST_BLOCKS][sizeof "rows-" + 16];
    job_table_spec specs[GB_MOST_BLOCKS];
    for (size_t block = 0; block < shape.blocks; block++) {
        const gb_node fields = gb_put_map(gb_root(holder), shape.block_names[block]);
        gb_put_u64(fields, "dim", vector_table_dim(shape, block));
        gb_put_str(fields, "init", block < gb_embed_vector_blocks(shape) ? "uniform" : "zeros");
        gb_put_f64(fields, "init_scale", bound);
        gb_put_u64(fields, "seed", gb_random_stream(run->seed, block).state);
        snprintf(table_names[block], sizeof *table_names, "rows-%016" PRIx64, gb_entropy());
        specs[block] =
            (job_table_spec){block || run->keep ? table_names[block] : run->name, fields};
    }
    GB_TRY(job_tables_create(run, specs, shape.blocks, settings, err));
    if (run->keep) {
        gb_put_u64(settings, "final_tasks", run->workers);
        gb_put_copy(settings, "temporary", gb_field(settings, "tables"));
    }
    return vector_store_open_tables(store, run->client, settings, err);
}

gb_status embedding_finish(gb_client *client, gb_node settings, uint64_t part, uint64_t parts,
                           gb_error *err)
{
    GB_AUTO(vector_store_close) vector_store kept = {0};
    GB_TRY(gb_embed_shape_read(settings, &kept.shape, err));
    GB_TRY(vector_store_open_matrix(&kept, client, settings, err));
    const gb_shape *shape = gb_matrix_shape(kept.matrix);
    if (shape->dtype != GB_FLOAT32 || shape->cols != kept.shape.width)
        return gb_fail(err, GB_SHAPE_MISMATCH, "the job's matrix does not fit its settings");
    kept.count = (uint32_t)(shape->rows / kept.shape.blocks);
    GB_AUTO(vector_store_close) vector_store trained = {kept.shape, kept.count};
    GB_TRY(vector_store_open_tables(&trained, client, settings, err));
    return vector_store_copy(&trained, &kept, (uint32_t)(kept.count * part / parts),
                             (uint32_t)(kept.count * (part + 1) / parts), err);
}

gb_status embedding_create(training *run, gb_node settings, uint64_t *model, gb_error *err)
{
    GB_AUTO(gb_lexicon_release) gb_lexicon names = {0};
    const bool by_rows = embedding_is_by_rows(settings);
    if (!by_rows || run->keep || run->init_from)
        GB_TRY(names_load(run->files, names_file, &names, err));
    GB_AUTO(vector_store_close) vector_store store = {.count = names.count};
    GB_TRY(gb_embed_shape_read(settings, &store.shape, err));
    GB_TRY((by_rows ? create_by_rows : create_by_columns)(run, settings, &names, &store, err));
    if (run->init_from)
        GB_TRY(earlier_model_load(run, &names, &store, err));
    return training_create_model(run, NULL, model, err);
}

gb_status embedding_source(gb_client *client, gb_node description, const gb_lexicon *names,
                           vector_store *store, gb_embed_source *source, gb_error *err)
{
    *store = (vector_store){.count = names->count};
    GB_TRY(gb_matrix_adopt(client, description, &store->matrix, err));
    GB_TRY(gb_embed_shape_read(gb_field(description, "settings"), &store->shape, err));
    gb_reader in = gb_read(description, err);
    const char *name = gb_need_str(&in, "name");
    const gb_shape *shape = gb_matrix_shape(store->matrix);
    if (shape->dtype != GB_FLOAT32 || shape->sparse ||
        shape->rows != store->shape.blocks * names->count || shape->cols != store->shape.width)
        return gb_fail(err, GB_SHAPE_MISMATCH,
                       "the matrix '%s' does not fit its names and settings", name);
    *source = (gb_embed_source){names, store->shape, vector_store_fetch, store};
    return in.status;
}

/* From the matrix if there is one. `about` gets the settings for the file. */
static gb_status open_result(const training *run, gb_node settings, const gb_lexicon *names,
                             vector_store *store, gb_embed_source *source, gb_msg **about,
                             gb_error *err)
{
    if (!gb_has(settings, "matrix")) {
        *store = (vector_store){.count = names->count};
        GB_TRY(gb_embed_shape_read(settings, &store->shape, err));
        *source = (gb_embed_source){names, store->shape, vector_store_fetch, store};
        *about = copy_about(settings);
        return vector_store_open_tables(store, run->client, settings, err);
    }
    gb_reader in = gb_read(settings, err);
    const uint64_t object = gb_need_u64(&in, "matrix", 1, UINT64_MAX);
    GB_TRY(in.status);
    GB_AUTO_MSG *description = NULL;
    GB_TRY(gb_client_read(run->client, gb_request_about("lookup", object), &description, err));
    GB_TRY(embedding_source(run->client, gb_root(description), names, store, source, err));
    *about = gb_msg_from(gb_field(gb_root(description), "settings"));
    return GB_OK;
}

gb_status embedding_save(training *run, const trained_job *job, const char *noun, gb_error *err)
{
    GB_AUTO_MSG *about = NULL;
    GB_AUTO(gb_lexicon_release) gb_lexicon names = {0};
    GB_AUTO(vector_store_close) vector_store store = {0};
    gb_embed_source source;
    GB_TRY(names_load(run->files, names_file, &names, err));
    GB_TRY(open_result(run, job->settings, &names, &store, &source, &about, err));
    gb_put_u64(run->result, noun, names.count);
    gb_put_u64(run->result, "dim", source.shape.dim);
    gb_put_str(run->result, "method", embedding_is_by_rows(job->settings) ? "rows" : "columns");
    return gb_vectors_write(run->output, run->output_path, &source, gb_root(about), err);
}
