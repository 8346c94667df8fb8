#include "trainers/click/key_sorter.h"

#include "common/base/memory.h"
#include "common/system/file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROWS_AHEAD = 8, BLOCK_BYTES = 128 << 10 };

typedef struct {
    uint64_t rank; /* the key, in the order of unsigned integers */
    size_t offset; /* of its row */
} entry;

/* Sorted rows in the file, of which some have been read. */
typedef struct {
    int64_t key; /* of the row `at` */
    char *block, *at, *end;
    uint64_t offset, left; /* in bytes, of the rest */
} run;

struct gb_key_sorter {
    const char *folder;
    size_t row_bytes, capacity;
    uint64_t count;
    char *rows;
    entry *entries, *spare;
    size_t held, given;
    int fd;
    run *runs; /* a heap, once they are merged */
    size_t run_count, block_bytes;
    bool is_giving;
};

gb_key_sorter *gb_key_sorter_new(const char *folder, size_t floats, size_t memory_bytes)
{
    gb_key_sorter *sorter = gb_alloc(1, sizeof *sorter);
    const size_t row_bytes = sizeof(gb_keyed_row) + (floats + 1) / 2 * 2 * sizeof(float);
    const size_t capacity = memory_bytes / (row_bytes + 2 * sizeof(entry)) + 1;
    *sorter = (gb_key_sorter){folder,
                              row_bytes,
                              capacity,
                              .rows = gb_alloc(capacity, row_bytes),
                              gb_resize(NULL, capacity, sizeof(entry)),
                              gb_resize(NULL, capacity, sizeof(entry)),
                              .fd = -1};
    return sorter;
}

void gb_key_sorter_destroy(gb_key_sorter **sorterp)
{
    gb_key_sorter *sorter = *sorterp;
    if (!sorter)
        return;
    if (sorter->fd >= 0)
        close(sorter->fd);
    free(sorter->rows);
    free(sorter->entries);
    free(sorter->spare);
    free(sorter->runs);
    gb_free(sorterp);
}

static void insertion_sort(entry *entries, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        const entry moved = entries[i];
        size_t to = i;
        for (; to > 0 && entries[to - 1].rank > moved.rank; to--)
            entries[to] = entries[to - 1];
        entries[to] = moved;
    }
}

/* By the highest bits in which they differ, as many as leave about one entry in a bucket. */
static void radix_sort(entry *entries, entry *spare, size_t count)
{
    enum { FEW = 12, MOST_BITS = 10 };
    if (count <= FEW) {
        insertion_sort(entries, count);
        return;
    }
    uint64_t differing = 0;
    for (size_t i = 0; i < count; i++)
        differing |= entries[i].rank ^ entries[0].rank;
    if (!differing)
        return;
    const int bits = GB_MIN(64 - __builtin_clzll(count), MOST_BITS);
    const int shift = GB_MAX(64 - __builtin_clzll(differing) - bits, 0);
    const size_t buckets = (size_t)1 << bits;
    uint32_t ends[(1 << MOST_BITS) + 1];
    memset(ends, 0, (buckets + 1) * sizeof *ends);
    for (size_t i = 0; i < count; i++)
        ends[(entries[i].rank >> shift & (buckets - 1)) + 1]++;
    uint32_t fullest = 0;
    for (size_t bucket = 1; bucket <= buckets; bucket++) {
        fullest = GB_MAX(fullest, ends[bucket]);
        ends[bucket] += ends[bucket - 1];
    }
    for (size_t i = 0; i < count; i++)
        spare[ends[entries[i].rank >> shift & (buckets - 1)]++] = entries[i];
    memcpy(entries, spare, count * sizeof *entries);
    if (fullest <= FEW)
        insertion_sort(entries, count);
    for (size_t bucket = 0, start = 0; fullest > FEW && bucket < buckets; start = ends[bucket++])
        radix_sort(entries + start, spare, ends[bucket] - start);
}

static const char *sorted_row(const gb_key_sorter *sorter, size_t index)
{
    const char *ahead =
        sorter->rows + sorter->entries[GB_MIN(index + ROWS_AHEAD, sorter->held - 1)].offset;
    __builtin_prefetch(ahead);
    __builtin_prefetch(ahead + sorter->row_bytes - 1);
    return sorter->rows + sorter->entries[index].offset;
}

static gb_status write_run(gb_key_sorter *sorter, gb_error *err)
{
    if (sorter->fd < 0 && (sorter->fd = gb_open_nameless(sorter->folder)) < 0)
        return gb_fail_errno(err, "can't write in %s", sorter->folder);
    radix_sort(sorter->entries, sorter->spare, sorter->held);
    const size_t size = sorter->row_bytes, most = BLOCK_BYTES / size + 1;
    const uint64_t offset = (sorter->count - sorter->held) * size;
    GB_AUTO(gb_free) char *block = gb_resize(NULL, most, size);
    for (size_t first = 0; first < sorter->held; first += most) {
        const size_t count = GB_MIN(most, sorter->held - first);
        for (size_t i = 0; i < count; i++)
            memcpy(block + i * size, sorted_row(sorter, first + i), size);
        GB_TRY(gb_write_at(sorter->fd, sorter->folder, block, count * size, offset + first * size,
                           err));
    }
    sorter->runs = gb_resize(sorter->runs, sorter->run_count + 1, sizeof(run));
    sorter->runs[sorter->run_count++] = (run){.offset = offset, sorter->held * size};
    sorter->held = 0;
    return GB_OK;
}

gb_status gb_key_sorter_add(gb_key_sorter *sorter, uint64_t key, float **floats, gb_error *err)
{
    if (sorter->held == sorter->capacity)
        GB_TRY(write_run(sorter, err));
    const size_t offset = sorter->held * sorter->row_bytes;
    sorter->entries[sorter->held++] = (entry){key ^ UINT64_C(1) << 63, offset};
    sorter->count++;
    gb_keyed_row *row = (gb_keyed_row *)(sorter->rows + offset);
    row->key = (int64_t)key;
    *floats = row->floats;
    return GB_OK;
}

uint64_t gb_key_sorter_count(const gb_key_sorter *sorter)
{
    return sorter->count;
}

static gb_status read_block(const gb_key_sorter *sorter, run *from, gb_error *err)
{
    const size_t bytes = GB_MIN(sorter->block_bytes, from->left);
    GB_TRY(gb_read_at(sorter->fd, sorter->folder, from->block, bytes, from->offset, err));
    from->at = from->block;
    from->end = from->block + bytes;
    from->offset += bytes;
    from->left -= bytes;
    return GB_OK;
}

static void sift_down(run *heap, size_t count, size_t at)
{
    heap[at].key = ((const gb_keyed_row *)heap[at].at)->key;
    const run moved = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].key < heap[child].key;
        if (moved.key <= heap[child].key)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* The runs' blocks take the place of the rows. */
static gb_status begin_merge(gb_key_sorter *sorter, gb_error *err)
{
    GB_TRY(write_run(sorter, err));
    gb_free(&sorter->entries);
    gb_free(&sorter->spare);
    const size_t size = sorter->row_bytes, runs = sorter->run_count;
    sorter->block_bytes = (GB_MIN(sorter->capacity / runs, BLOCK_BYTES / size) + 1) * size;
    sorter->rows = gb_resize(sorter->rows, runs, sorter->block_bytes);
    for (size_t i = runs; i-- > 0;) {
        sorter->runs[i].block = sorter->rows + i * sorter->block_bytes;
        GB_TRY(read_block(sorter, &sorter->runs[i], err));
        sift_down(sorter->runs, runs, i);
    }
    return GB_OK;
}

static gb_status drop_least(gb_key_sorter *sorter, gb_error *err)
{
    run *top = sorter->runs;
    top->at += sorter->row_bytes;
    if (top->at == top->end && top->left > 0)
        GB_TRY(read_block(sorter, top, err));
    if (top->at == top->end)
        *top = sorter->runs[--sorter->run_count];
    if (sorter->run_count > 0)
        sift_down(sorter->runs, sorter->run_count, 0);
    return GB_OK;
}

gb_status gb_key_sorter_next(gb_key_sorter *sorter, const gb_keyed_row **row, gb_error *err)
{
    const bool is_first = !sorter->is_giving;
    sorter->is_giving = true;
    if (sorter->fd < 0) {
        if (is_first)
            radix_sort(sorter->entries, sorter->spare, sorter->held);
        *row = sorter->given < sorter->held
                   ? (const gb_keyed_row *)sorted_row(sorter, sorter->given++)
                   : NULL;
        return GB_OK;
    }
    if (sorter->run_count > 0)
        GB_TRY(is_first ? begin_merge(sorter, err) : drop_least(sorter, err));
    *row = sorter->run_count > 0 ? (const gb_keyed_row *)sorter->runs->at : NULL;
    return GB_OK;
}
