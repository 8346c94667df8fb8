#include "engine/psf/rows.h"

#include "common/base/pace.h"
#include "engine/memory/pages.h"

gb_rows gb_call_rows(const gb_psf_call *call)
{
    const gb_param *params = call->psf->signature.params;
    gb_rows rows = {0};
    for (size_t i = 0; i < GB_MAX_ARGS && params[i].name; i++)
        if (params[i].kind == GB_ARG_ROW)
            rows.ids[rows.count++] = call->args[i].row;
    return rows;
}

/* Whether `row` has the first keys of `of`, in their order. Such rows need no lookups, and rows
 * that are always written together are such. */
static bool is_prefix(const gb_index *row, const gb_index *of)
{
    if (row->count > of->count)
        return false;
    for (size_t at = 0; row->keys != of->keys && at < row->count; at += GB_PACE_WORK) {
        const size_t count = GB_MIN(GB_PACE_WORK, row->count - at);
        gb_pace(count);
        if (memcmp(row->keys + at, of->keys + at, count * sizeof *row->keys) != 0)
            return false;
    }
    return true;
}

/* Some sparse rows, read at the keys of a leader. */
typedef struct {
    const gb_sparse *sparse;
    size_t count;
    const gb_sparse_row *rows[GB_MAX_OPERANDS];
    const gb_index *leader;
    bool aligned[GB_MAX_OPERANDS];
    gb_element buffers[GB_MAX_OPERANDS][GB_BATCH];
} reading;

static void start_reading(reading *r, const gb_sparse *sparse, const gb_rows *rows)
{
    r->sparse = sparse;
    r->count = rows->count;
    for (size_t i = 0; i < GB_MAX_OPERANDS; i++)
        r->rows[i] = i < rows->count ? gb_sparse_peek(sparse, rows->ids[i]) : &sparse->blank;
}

static void follow(reading *r, const gb_index *leader)
{
    r->leader = leader;
    for (size_t i = 0; i < r->count; i++)
        r->aligned[i] = is_prefix(&r->rows[i]->entries, leader);
}

static void look_up(reading *r, size_t i, gb_block *block)
{
    gb_sparse_row_get(r->sparse, r->rows[i], block->cols, block->count, r->buffers[i]);
    block->in[i] = r->buffers[i];
}

/* Points the block at a batch of the leader's keys, from position `at`. */
static void read_batch(reading *r, size_t at, gb_block *block)
{
    block->count = GB_MIN(GB_BATCH, r->leader->count - at);
    block->cols = r->leader->keys + at;
    gb_pace(block->count * r->count);
    for (size_t i = 0; i < r->count; i++) {
        if (r->aligned[i] && at + block->count <= r->rows[i]->entries.count)
            block->in[i] = gb_index_value(&r->rows[i]->entries, at);
        else
            look_up(r, i, block);
    }
}

static void read_defaults(const reading *r, gb_block *block)
{
    block->count = 1;
    block->cols = NULL;
    for (size_t i = 0; i < r->count; i++)
        block->in[i] = &r->rows[i]->fallback;
}

/* Keeps those of a batch of keys that the index lacks, and returns how many they are. */
static size_t keep_absent(const gb_index *index, uint64_t *keys, size_t count)
{
    uint64_t positions[GB_BATCH];
    gb_index_find(index, keys, count, positions);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        keys[kept] = keys[i];
        kept += positions[i] == GB_ABSENT;
    }
    return kept;
}

/* The same for keys that the first `rows` rows all lack. */
static size_t keep_unstored(const reading *r, size_t rows, uint64_t *keys, size_t count)
{
    for (size_t row = 0; row < rows; row++)
        count = keep_absent(&r->rows[row]->entries, keys, count);
    return count;
}

/* Visits the keys of a row that no row before it has, and returns how many they are. */
static size_t visit_further(reading *r, size_t row, gb_visitor *visit, void *context)
{
    const gb_index *entries = &r->rows[row]->entries;
    size_t visited = 0;
    for (size_t at = 0; at < entries->count; at += GB_BATCH) {
        uint64_t keys[GB_BATCH];
        const size_t count = GB_MIN(GB_BATCH, entries->count - at);
        memcpy(keys, entries->keys + at, count * sizeof *keys);
        gb_block block = {.count = keep_unstored(r, row, keys, count), .cols = keys};
        if (block.count == 0)
            continue;
        for (size_t i = 0; i < r->count; i++)
            look_up(r, i, &block);
        visit(&block, 0, context);
        visited += block.count;
    }
    return visited;
}

static void visit_sparse(const gb_sparse *sparse, const gb_rows *rows, gb_visitor *visit,
                         void *context)
{
    reading r;
    start_reading(&r, sparse, rows);
    follow(&r, &gb_sparse_peek(sparse, rows->ids[0])->entries);
    gb_block block = {0};
    for (size_t at = 0; at < r.leader->count; at += GB_BATCH) {
        read_batch(&r, at, &block);
        visit(&block, 0, context);
    }
    gb_wide unstored = sparse->cols - r.leader->count;
    for (size_t row = 1; row < r.count; row++)
        if (!r.aligned[row])
            unstored -= visit_further(&r, row, visit, context);
    read_defaults(&r, &block);
    if (unstored)
        visit(&block, unstored, context);
}

void gb_rows_visit(const gb_slice *slice, const gb_rows *rows, gb_visitor *visit, void *context)
{
    if (gb_slice_is_sparse(slice)) {
        visit_sparse(&slice->sparse, rows, visit, context);
        return;
    }
    const gb_dense *dense = &slice->dense;
    gb_block block = {0};
    for (size_t at = 0; at < dense->width; at += GB_MAX_SUMMED) {
        block.count = GB_MIN(GB_MAX_SUMMED, dense->width - at);
        block.first = dense->first + at;
        gb_pace(block.count);
        for (size_t i = 0; i < rows->count; i++)
            block.in[i] = (char *)gb_dense_row(dense, rows->ids[i]) + at * dense->size;
        visit(&block, 0, context);
    }
}

uint64_t gb_rows_lowest_unstored(const gb_slice *slice, const gb_rows *rows)
{
    reading r;
    start_reading(&r, &slice->sparse, rows);
    for (uint64_t first = 0;; first += GB_BATCH) {
        uint64_t cols[GB_BATCH];
        size_t count = 0;
        for (uint64_t col = first; col < first + GB_BATCH; col++) {
            cols[count] = col;
            count += gb_sparse_owns(&slice->sparse, col);
        }
        if (keep_unstored(&r, r.count, cols, count))
            return cols[0];
    }
}

/* The keys of a source that neither the target nor a source before it has. */
static size_t count_further(const reading *r, size_t source, const gb_index *target)
{
    const gb_index *from = &r->rows[source]->entries;
    if (is_prefix(from, target))
        return 0;
    for (size_t before = 0; before < source; before++)
        if (is_prefix(from, &r->rows[before]->entries))
            return 0;
    size_t further = 0;
    for (size_t at = 0; at < from->count; at += GB_BATCH) {
        uint64_t keys[GB_BATCH];
        const size_t count = GB_MIN(GB_BATCH, from->count - at);
        memcpy(keys, from->keys + at, count * sizeof *keys);
        further += keep_unstored(r, source, keys, keep_absent(target, keys, count));
    }
    return further;
}

/* Returns how many keys the target lacks, and marks the sources that they come from. */
static size_t count_lacking(const reading *r, const gb_index *target, bool *lacks)
{
    size_t extra = 0;
    for (size_t s = 0; s < r->count; s++) {
        const size_t further = count_further(r, s, target);
        lacks[s] = further > 0;
        extra += further;
    }
    return extra;
}

/* Makes room in each target for the sources' keys, and only then adds them. */
static gb_status unite_keys(const reading *r, gb_sparse_row *const *targets, size_t count,
                            gb_error *err)
{
    bool lacks[GB_MAX_OPERANDS][GB_MAX_OPERANDS];
    for (size_t t = 0; t < count; t++) {
        gb_index *to = &targets[t]->entries;
        GB_TRY(gb_index_reserve(to, count_lacking(r, to, lacks[t]), err));
    }
    for (size_t t = 0; t < count; t++)
        for (size_t s = 0; s < r->count; s++)
            if (lacks[t][s])
                gb_index_add(&targets[t]->entries, r->rows[s]->entries.keys,
                             r->rows[s]->entries.count, &targets[t]->fallback, NULL);
    return GB_OK;
}

/* All targets have the same keys by now, though each in its own order. */
static void update_entries(reading *r, gb_sparse_row *const *targets, const gb_update *update)
{
    gb_element results[GB_MAX_OPERANDS][GB_BATCH];
    gb_block block = update->block;
    for (size_t t = 1; t < update->targets.count; t++)
        block.out[t] = results[t];
    follow(r, &targets[0]->entries);
    for (size_t at = 0; at < r->leader->count; at += GB_BATCH) {
        read_batch(r, at, &block);
        block.out[0] = gb_index_value(r->leader, at);
        update->kernel(&block);
        for (size_t t = 1; t < update->targets.count; t++) {
            uint64_t positions[GB_BATCH];
            gb_index_find(&targets[t]->entries, block.cols, block.count, positions);
            r->sparse->kernels->scatter(GB_MAP_COPY, targets[t]->entries.values, results[t],
                                        positions, 0, block.count);
        }
    }
}

static void update_defaults(const reading *r, gb_sparse_row *const *targets,
                            const gb_update *update)
{
    if (update->indexed) {
        targets[0]->fallback = r->rows[0]->fallback;
        return;
    }
    gb_block block = update->block;
    read_defaults(r, &block);
    for (size_t t = 0; t < update->targets.count; t++)
        block.out[t] = &targets[t]->fallback;
    update->kernel(&block);
}

/* Whether the target keeps all its keys: it is a source, or has no key that the first one lacks. */
static bool is_reusable(const reading *r, const gb_sparse_row *target)
{
    for (size_t i = 0; i < r->count; i++)
        if (r->rows[i] == target)
            return true;
    return is_prefix(&target->entries, &r->rows[0]->entries);
}

static size_t growth_by(const gb_sparse *sparse, const gb_update *update)
{
    reading r;
    start_reading(&r, sparse, &update->sources);
    size_t bytes =
        gb_sparse_growth(sparse, &(gb_cells){update->targets.ids, update->targets.count});
    for (size_t t = 0; t < update->targets.count; t++) {
        const gb_sparse_row *target = gb_sparse_peek(sparse, update->targets.ids[t]);
        const gb_index *to = &(is_reusable(&r, target) ? target : &sparse->blank)->entries;
        bool lacks[GB_MAX_OPERANDS];
        bytes += gb_index_growth(to, count_lacking(&r, to, lacks));
    }
    return bytes;
}

static gb_status update_sparse(gb_sparse *sparse, const gb_update *update, gb_error *err)
{
    if (sparse->dry_run_bytes) {
        *sparse->dry_run_bytes += growth_by(sparse, update);
        return GB_OK;
    }
    GB_TRY(gb_sparse_open(sparse, update->targets.ids, update->targets.count, err));
    reading r;
    start_reading(&r, sparse, &update->sources);
    gb_sparse_row *const first = gb_sparse_opened(sparse, update->targets.ids[0]);
    gb_sparse_row fresh = sparse->blank;
    gb_sparse_row *targets[GB_MAX_OPERANDS] = {is_reusable(&r, first) ? first : &fresh};
    for (size_t t = 1; t < update->targets.count; t++)
        targets[t] = gb_sparse_opened(sparse, update->targets.ids[t]);
    if (unite_keys(&r, targets, update->targets.count, err) != GB_OK) {
        gb_index_clear(&fresh.entries);
        return err->code;
    }
    update_entries(&r, targets, update);
    update_defaults(&r, targets, update);
    if (targets[0] == &fresh) {
        gb_index_clear(&first->entries);
        *first = fresh;
    }
    return GB_OK;
}

gb_status gb_rows_update(gb_slice *slice, const gb_update *update, gb_error *err)
{
    if (gb_slice_is_sparse(slice))
        return update_sparse(&slice->sparse, update, err);
    const gb_dense *dense = &slice->dense;
    for (size_t i = 0; i < update->targets.count; i++)
        gb_dense_prefault(dense, update->targets.ids[i], 1);
    gb_block block = update->block;
    for (size_t at = 0; at < dense->width; at += block.count) {
        block.count = GB_MIN(GB_PACE_WORK, dense->width - at);
        block.first = dense->first + at;
        for (size_t i = 0; i < update->sources.count; i++)
            block.in[i] = (char *)gb_dense_row(dense, update->sources.ids[i]) + at * dense->size;
        for (size_t i = 0; i < update->targets.count; i++)
            block.out[i] = (char *)gb_dense_row(dense, update->targets.ids[i]) + at * dense->size;
        gb_pace(block.count);
        update->kernel(&block);
    }
    return GB_OK;
}

gb_status gb_rows_unite(gb_slice *slice, const uint64_t *rows, size_t count, size_t targets,
                        gb_error *err)
{
    if (!gb_slice_is_sparse(slice))
        return GB_OK;
    gb_sparse *sparse = &slice->sparse;
    const gb_index *first = &gb_sparse_peek(sparse, rows[0])->entries;
    GB_AUTO(gb_index_clear) gb_index all = {.value_size = sizeof(uint32_t)};
    const bool enforced = gb_pages_enforce_limit(false); /* `all` is only borrowed */
    gb_status status = GB_OK;
    for (size_t i = 0; status == GB_OK && i < count; i++) {
        const gb_index *from = &gb_sparse_peek(sparse, rows[i])->entries;
        if (i > 0 && is_prefix(from, first))
            continue;
        status = gb_index_reserve_keys(&all, from->keys, from->count, err);
        if (status == GB_OK)
            gb_index_add(&all, from->keys, from->count, &(uint32_t){0}, NULL);
    }
    gb_pages_enforce_limit(enforced);
    GB_TRY(status);
    const gb_cells cells = {rows, targets, all.keys, .col_count = all.count};
    return gb_sparse_store(sparse, &cells, err);
}
