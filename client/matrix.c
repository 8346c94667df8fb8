/* Reads and writes that go straight to the shards, in pieces and pipelined. */
#include "client/mark.h"
#include "client/reservation.h"
#include "common/base/list.h"
#include "protocol/cells.h"
#include "protocol/reader.h"
#include "protocol/reservation.h"

#include <stdlib.h>

enum {
    /* Small enough that copying one overlaps with sending the next, and stays in the cache. */
    PIECE_BYTES_PER_SHARD = 1 << 20,
    MOST_PIECE_BYTES = 4 << 20,
    LEAST_LENT_VALUES = 8192,
    BYTES_IN_FLIGHT = 32 << 20,
    PIECES_IN_FLIGHT = 256,
};

/* Some of a call's cells, whose values lie together: whole rows, or a part of one. */
typedef struct {
    size_t bytes;
    void *values;   /* where a get puts them; NULL for a write */
    uint64_t *rows; /* copies, which the split borrows */
    uint64_t *cols;
    gb_split *split;
    gb_pending *legs[]; /* by part */
} piece;

struct gb_matrix {
    gb_client *client;
    gb_layout layout;
    gb_list pieces; /* in flight, oldest first */
    size_t bytes_in_flight;
    gb_error failure;     /* the first since the last wait */
    bool wrote;           /* some write has succeeded since then */
    atomic_size_t *loans; /* set while a write may send the caller's values without a copy */
};

gb_status gb_matrix_adopt(gb_client *client, gb_node description, gb_matrix **matrixp,
                          gb_error *err)
{
    GB_TRY(gb_check_kind(description, "matrix", err));
    GB_AUTO(gb_matrix_destroy) gb_matrix *matrix = gb_alloc(1, sizeof *matrix);
    matrix->client = client;
    GB_TRY(gb_layout_read(description, &matrix->layout, err));
    GB_TRY(gb_client_adopt_map(client, &matrix->layout, err));
    *matrixp = GB_MOVE(matrix);
    return GB_OK;
}

gb_status gb_matrix_create(gb_client *client, const char *name, const gb_shape *shape,
                           bool exist_ok, gb_matrix **matrix, gb_error *err)
{
    if (shape->dtype > GB_INT64)
        return gb_fail(err, GB_INVALID_ARGUMENT, "a matrix can't have dtype %d", shape->dtype);
    gb_msg *request = gb_request_named("create_matrix", name);
    gb_shape_write(shape, gb_root(request));
    gb_put_bool(gb_root(request), "exist_ok", exist_ok);
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_change(client, request, &reply, err));
    return gb_matrix_adopt(client, gb_root(reply), matrix, err);
}

gb_status gb_matrix_open(gb_client *client, const char *name, gb_matrix **matrix, gb_error *err)
{
    GB_AUTO_MSG *reply = NULL;
    GB_TRY(gb_client_read(client, gb_request_named("lookup", name), &reply, err));
    return gb_matrix_adopt(client, gb_root(reply), matrix, err);
}

static void drop_oldest(gb_matrix *matrix)
{
    piece *oldest = gb_list_remove_at(&matrix->pieces, 0);
    matrix->bytes_in_flight -= oldest->bytes;
    for (uint32_t part = 0; part < matrix->layout.part_count; part++)
        gb_pending_destroy(&oldest->legs[part]);
    gb_split_destroy(&oldest->split);
    free(oldest->rows);
    free(oldest->cols);
    free(oldest);
}

void gb_matrix_destroy(gb_matrix **matrixp)
{
    gb_matrix *matrix = *matrixp;
    if (!matrix)
        return;
    while (matrix->pieces.count)
        drop_oldest(matrix);
    gb_list_clear(&matrix->pieces, NULL);
    gb_free(matrixp);
}

const gb_shape *gb_matrix_shape(const gb_matrix *matrix)
{
    return &matrix->layout.shape;
}

const gb_layout *gb_matrix_layout(const gb_matrix *matrix)
{
    return &matrix->layout;
}

gb_client *gb_matrix_client(gb_matrix *matrix)
{
    return matrix->client;
}

static void finish_oldest(gb_matrix *matrix)
{
    piece *oldest = matrix->pieces.items[0];
    for (uint32_t part = 0; part < matrix->layout.part_count; part++) {
        if (!oldest->legs[part])
            continue;
        GB_AUTO_MSG *reply = NULL;
        gb_error err;
        gb_status status = gb_client_await(matrix->client, &oldest->legs[part], &reply, &err);
        matrix->wrote |= status == GB_OK && !oldest->values;
        if (status == GB_OK && oldest->values)
            status = gb_split_gather(oldest->split, part, gb_root(reply), oldest->values, &err);
        if (status != GB_OK && matrix->failure.code == GB_OK)
            matrix->failure = err;
    }
    drop_oldest(matrix);
}

gb_status gb_matrix_wait(gb_matrix *matrix, gb_error *err)
{
    while (matrix->pieces.count)
        finish_oldest(matrix);
    if (matrix->failure.code != GB_OK && matrix->wrote)
        gb_explain(&matrix->failure, "part of the writing was applied, and part failed");
    matrix->wrote = false;
    return gb_error_take(&matrix->failure, err);
}

gb_status gb_matrix_follow_map(gb_matrix *matrix, gb_error *err)
{
    if (!gb_client_is_stale(matrix->client, &matrix->layout))
        return GB_OK;
    while (matrix->pieces.count)
        finish_oldest(matrix);
    return gb_client_renew_map(matrix->client, &matrix->layout, err);
}

static uint64_t *copy_indices(const uint64_t *indices, size_t count)
{
    return indices
               ? memcpy(gb_resize(NULL, count, sizeof *indices), indices, count * sizeof *indices)
               : NULL;
}

static void put_share(const gb_matrix *matrix, const gb_split *split, uint32_t part,
                      const void *values, gb_node request)
{
    const gb_array run = matrix->loans ? gb_split_run(split, part, values) : (gb_array){0};
    const bool lends = run.count >= LEAST_LENT_VALUES;
    gb_split_scatter(split, part, lends ? NULL : values, request);
    if (lends)
        gb_put_lent_array(request, "values", run, matrix->loans);
}

/* What the messages of a write carry beside its cells. */
typedef struct {
    gb_reservation reservation;
    gb_mark mark;
    bool more; /* pieces follow */
} writing;

static void end_writing(writing *write)
{
    gb_reservation_release(&write->reservation);
}

/* `write` is NULL for a get. */
static void start_piece(gb_matrix *matrix, const char *op, gb_cells cells, void *values,
                        writing *write)
{
    const bool writes = write != NULL;
    const gb_layout *layout = &matrix->layout;
    piece *fresh = gb_alloc(1, sizeof *fresh + layout->part_count * sizeof(gb_pending *));
    fresh->bytes = cells.row_count * cells.col_count * gb_dtype_size(layout->shape.dtype);
    fresh->values = writes ? NULL : values;
    cells.rows = fresh->rows = copy_indices(cells.rows, cells.row_count);
    cells.cols = fresh->cols = copy_indices(cells.cols, cells.col_count);
    fresh->split = gb_split_new(&cells, layout);
    for (uint32_t part = 0; writes && part < layout->part_count; part++)
        if (gb_split_touches(fresh->split, part))
            gb_mark_count(&write->mark, layout->shards[part]);
    for (uint32_t part = 0; part < layout->part_count; part++) {
        if (!gb_split_touches(fresh->split, part))
            continue;
        gb_msg *request = gb_layout_request(layout, part, gb_client_cluster(matrix->client), op);
        put_share(matrix, fresh->split, part, writes ? values : NULL, gb_root(request));
        if (writes)
            gb_mark_put(&write->mark, write->more, request);
        if (writes && write->reservation.id)
            gb_put_u64(gb_root(request), "reserved", write->reservation.id);
        fresh->legs[part] =
            gb_client_send(matrix->client, (int)layout->shards[part], request, writes);
    }
    gb_list_append(&matrix->pieces, fresh);
    matrix->bytes_in_flight += fresh->bytes;
}

/* A call's cells, cut into blocks of up to `most` that are whole rows or a part of one. */
typedef struct {
    const gb_cells *cells;
    size_t row_step, col_step;
    size_t across, count;
} blocks;

static blocks cut(const gb_cells *cells, size_t most)
{
    const size_t col_step = GB_MIN(cells->col_count, most);
    const size_t row_step = most / col_step;
    const size_t across = (cells->col_count - 1) / col_step + 1;
    return (blocks){cells, row_step, col_step, across,
                    across * ((cells->row_count - 1) / row_step + 1)};
}

/* `*offset` is the place of its first cell among the call's. */
static gb_cells block_at(const blocks *all, size_t index, size_t *offset)
{
    const gb_cells *cells = all->cells;
    const size_t row = index / all->across * all->row_step;
    const size_t col = index % all->across * all->col_step;
    *offset = row * cells->col_count + col;
    return (gb_cells){cells->rows + row, GB_MIN(all->row_step, cells->row_count - row),
                      cells->cols ? cells->cols + col : NULL, cells->start + col,
                      GB_MIN(all->col_step, cells->col_count - col)};
}

typedef struct {
    const gb_layout *layout;
    blocks pieces;
} claimed_cells;

static void describe_claim(const void *context, uint32_t part, size_t index, gb_node request)
{
    const claimed_cells *claim = context;
    size_t offset;
    const gb_cells cells = block_at(&claim->pieces, index, &offset);
    GB_AUTO(gb_free) uint64_t *cols = gb_resize(NULL, cells.col_count, sizeof *cols);
    size_t count = 0;
    for (size_t i = 0; cells.cols && i < cells.col_count; i++)
        if (gb_layout_part_of(claim->layout, cells.cols[i]) == part)
            cols[count++] = cells.cols[i];
    gb_put_array(request, "rows", (gb_array){GB_UINT64, cells.row_count, cells.rows});
    gb_put_array(request, "cols", (gb_array){GB_UINT64, count, cols});
}

/* To save a pass over the columns, each shard that has any is charged for all. A single message
 * needs no reservation to be applied whole or not at all. */
static gb_status reserve(gb_matrix *matrix, const blocks *pieces, gb_reservation *reservation,
                         gb_error *err)
{
    const gb_layout *layout = &matrix->layout;
    const gb_cells *cells = pieces->cells;
    uint64_t cost[GB_MAX_SHARDS] = {0};
    uint32_t touched = 0;
    for (size_t i = 0; i < cells->col_count && touched < layout->part_count; i++) {
        const uint32_t part = gb_layout_part_of(layout, cells->cols[i]);
        touched += cost[part] == 0;
        cost[part] = gb_cost_of_cells(cells->row_count * cells->col_count, cells->row_count);
    }
    const claimed_cells claim = {layout, cut(cells, GB_MOST_CLAIMED)};
    const gb_demand demand = {matrix->client,     layout,         cost,
                              claim.pieces.count, describe_claim, &claim};
    return touched > 1 || pieces->count > 1 ? gb_reserve(&demand, reservation, err) : GB_OK;
}

/* If an earlier piece has failed, it reports that, and leaves none in flight. */
static gb_status make_way(gb_matrix *matrix, gb_error *err)
{
    while (matrix->bytes_in_flight >= BYTES_IN_FLIGHT || matrix->pieces.count >= PIECES_IN_FLIGHT)
        finish_oldest(matrix);
    return matrix->failure.code == GB_OK ? GB_OK : gb_matrix_wait(matrix, err);
}

/* Sets `*again` if the map proved stale before anything was sent. */
static gb_status try_to_start(gb_matrix *matrix, const char *op, const gb_cells *cells,
                              void *values, bool writes, bool *again, gb_error *err)
{
    GB_TRY(gb_matrix_follow_map(matrix, err));
    const size_t size = gb_dtype_size(matrix->layout.shape.dtype);
    const size_t piece_cells =
        GB_MIN(matrix->layout.part_count * PIECE_BYTES_PER_SHARD, MOST_PIECE_BYTES) / size;
    const blocks pieces = cut(cells, piece_cells);
    GB_TRY(make_way(matrix, err));
    GB_AUTO(end_writing) writing write = {0};
    if (writes)
        GB_TRY(gb_client_await_relayed(matrix->client, matrix->layout.object, err));
    if (writes && matrix->layout.shape.sparse &&
        reserve(matrix, &pieces, &write.reservation, err) != GB_OK)
        return (*again = err->code == GB_MOVED) ? GB_OK : err->code;
    gb_mark_begin(&write.mark, matrix->client);
    for (size_t i = 0; i < pieces.count; i++) {
        GB_TRY(make_way(matrix, err));
        size_t offset;
        const gb_cells some = block_at(&pieces, i, &offset);
        write.more = i + 1 < pieces.count;
        start_piece(matrix, op, some, (char *)values + offset * size, writes ? &write : NULL);
    }
    return GB_OK;
}

static gb_status start(gb_matrix *matrix, const char *op, const gb_cells *cells, void *values,
                       bool writes, gb_error *err)
{
    if (cells->row_count == 0 || cells->col_count == 0)
        return GB_OK;
    GB_TRY(gb_cells_check(cells, &matrix->layout.shape, err));
    for (bool again = true; again;) {
        again = false;
        GB_TRY(try_to_start(matrix, op, cells, values, writes, &again, err));
    }
    return GB_OK;
}

gb_status gb_matrix_start_get(gb_matrix *matrix, const gb_cells *cells, void *values, gb_error *err)
{
    return start(matrix, "get", cells, values, false, err);
}

gb_status gb_matrix_start_write(gb_matrix *matrix, gb_write how, const gb_cells *cells,
                                const void *values, gb_error *err)
{
    if (how > GB_WRITE_MIN)
        return gb_fail(err, GB_INVALID_ARGUMENT, "%d is not a gb_write", how);
    return start(matrix, gb_write_name(how), cells, (void *)values, true, err);
}

gb_status gb_matrix_get(gb_matrix *matrix, const gb_cells *cells, void *values, gb_error *err)
{
    GB_TRY(gb_matrix_start_get(matrix, cells, values, err));
    return gb_matrix_wait(matrix, err);
}

gb_status gb_matrix_write(gb_matrix *matrix, gb_write how, const gb_cells *cells,
                          const void *values, gb_error *err)
{
    atomic_size_t loans = 0;
    matrix->loans = gb_client_may_lend(matrix->client) ? &loans : NULL;
    gb_status status = gb_matrix_start_write(matrix, how, cells, values, err);
    matrix->loans = NULL;
    if (status == GB_OK) /* or else none of its own pieces is in flight */
        status = gb_matrix_wait(matrix, err);
    gb_client_end_loans(matrix->client, &loans);
    return status;
}
