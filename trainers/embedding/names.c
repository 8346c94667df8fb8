/* The command's steps of names.h. */
#include "trainers/embedding/names.h"

#include "trainers/embedding/name_files.h"

#include <inttypes.h>
#include <stdlib.h>

/* One bucket's ranking, as it is merged. */
typedef struct {
    const ranked_name *entry, *end;
    const char *name, *text_end;
    uint32_t *row; /* for the entry's */
} ranking;

typedef struct {
    size_t buckets;
    char *files[MOST_NAME_BUCKETS];
    ranking rankings[MOST_NAME_BUCKETS];
    uint64_t earlier_counts[MOST_NAME_BUCKETS];
    uint64_t first_ranks[MOST_NAME_BUCKETS + 1];
    uint32_t *rows; /* by bucket and rank */
} merging;

static void release_merging(merging *self)
{
    for (size_t i = 0; i < self->buckets; i++)
        free(self->files[i]);
    free(self->rows);
}

static uint64_t most_buckets(const training *run)
{
    return GB_MIN(run->stage_threads, MOST_NAME_BUCKETS);
}

void names_plan(const training *run, gb_node settings)
{
    gb_put_u64(settings, "name_buckets", most_buckets(run));
}

static gb_status out_of_memory(uint64_t count, gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_MEMORY, "no memory for %" PRIu64 " words", count);
}

static gb_status fetch_rankings(training *run, gb_node results, merging *self, name_rows *rows,
                                gb_error *err)
{
    job_read reads[MOST_NAME_BUCKETS];
    for (size_t i = 0; i < self->buckets; i++) {
        gb_reader in = gb_read(gb_item(results, i), err);
        const uint64_t kept = gb_need_u64(&in, "kept", 0, UINT32_MAX);
        const uint64_t earlier = self->earlier_counts[i] =
            gb_need_u64(&in, "earlier", 0, UINT32_MAX);
        const uint64_t text_at = kept * sizeof(ranked_name) + earlier * sizeof(name_place);
        const uint64_t bytes = gb_need_u64(&in, "bytes", text_at, INT64_MAX);
        rows->distinct += gb_need_u64(&in, "distinct", 0, UINT32_MAX);
        const uint64_t highest = gb_need_u64(&in, "highest", 0, UINT64_MAX);
        GB_TRY(in.status);
        rows->highest_count = GB_MAX(rows->highest_count, highest);
        self->first_ranks[i + 1] = self->first_ranks[i] + kept;
        char *file = self->files[i] = gb_try_alloc(bytes + 1, 1);
        if (!file)
            return out_of_memory(self->first_ranks[i + 1], err);
        const ranked_name *entries = (const ranked_name *)(void *)file;
        self->rankings[i] = (ranking){entries, entries + kept, file + text_at, file + bytes};
        reads[i] = (job_read){job_file_numbered(RANKED_NAMES, i), 0, bytes, file};
    }
    return job_files_read(run->files, reads, self->buckets, err);
}

static bool is_before(const ranking *a, const ranking *b)
{
    return name_comes_first(a->entry->weight, a->name, b->entry->weight, b->name);
}

static void sift_down(ranking **heap, size_t count, size_t at)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_before(heap[child + 1], heap[child]);
        if (!is_before(heap[child], heap[at]))
            return;
        ranking *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

static gb_status merge_rankings(merging *self, name_rows *rows, gb_error *err)
{
    const uint64_t total = self->first_ranks[self->buckets];
    self->rows = gb_try_alloc(total, sizeof *self->rows);
    rows->counts = gb_try_alloc(total, sizeof *rows->counts);
    rows->measures = gb_try_alloc(total, sizeof *rows->measures);
    if (!self->rows || !rows->counts || !rows->measures)
        return out_of_memory(total, err);
    ranking *heap[MOST_NAME_BUCKETS];
    size_t count = 0;
    for (size_t i = 0; i < self->buckets; i++) {
        self->rankings[i].row = self->rows + self->first_ranks[i];
        if (self->rankings[i].entry < self->rankings[i].end)
            heap[count++] = &self->rankings[i];
    }
    for (size_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i);
    for (; count > 0; sift_down(heap, count, 0)) {
        ranking *top = heap[0];
        const ranked_name *entry = top->entry++;
        GB_TRY(gb_lexicon_append(&rows->lexicon, top->name, entry->count, err));
        rows->counts[rows->trained] = entry->count;
        rows->measures[rows->trained] = (name_measures){entry->weight, entry->other};
        *top->row++ = rows->trained++;
        top->name += strlen(top->name) + 1;
        if (top->name > top->text_end)
            return job_file_damaged(RANKED_NAMES, err);
        if (top->entry == top->end)
            heap[0] = heap[--count];
    }
    return GB_OK;
}

static gb_status add_earlier(const merging *self, const gb_lexicon *earlier, name_rows *rows,
                             gb_error *err)
{
    GB_AUTO(gb_free) bool *seen = gb_try_alloc(earlier->count, sizeof *seen);
    if (!seen)
        return out_of_memory(earlier->count, err);
    for (size_t i = 0; i < self->buckets; i++) {
        const name_place *places = (const name_place *)self->rankings[i].end;
        for (const name_place *each = places; each < places + self->earlier_counts[i]; each++) {
            const uint64_t rank = self->first_ranks[i] + each->rank;
            if (each->id >= earlier->count || rank >= self->first_ranks[i + 1])
                return job_file_damaged(RANKED_NAMES, err);
            seen[each->id] = true;
            rows->lexicon.counts[self->rows[rank]] += earlier->counts[each->id];
        }
    }
    for (uint32_t i = 0; i < earlier->count; i++)
        if (!seen[i])
            GB_TRY(gb_lexicon_append(&rows->lexicon, gb_lexicon_word(earlier, i),
                                     earlier->counts[i], err));
    return GB_OK;
}

gb_status names_number(training *run, uint64_t parts, uint64_t min_count, const gb_lexicon *earlier,
                       name_rows *rows, gb_error *err)
{
    rows->settings = gb_msg_new();
    rows->results = gb_msg_new();
    const gb_node settings = gb_root(rows->settings);
    const gb_node results = gb_put_list(gb_root(rows->results), "each");
    gb_put_u64(settings, "parts", parts);
    gb_put_u64(settings, "min_count", min_count);
    gb_put_bool(settings, "has_earlier", earlier->count > 0);
    if (earlier->count > 0)
        GB_TRY(names_save(run->files, EARLIER_NAMES, earlier, err));
    GB_AUTO(release_merging) merging self = {GB_MIN(most_buckets(run), parts)};
    GB_TRY(training_spread(run, NAMES_STAGE, settings, self.buckets, results, err));
    GB_TRY(fetch_rankings(run, results, &self, rows, err));
    GB_TRY(merge_rankings(&self, rows, err));
    GB_TRY(add_earlier(&self, earlier, rows, err));
    gb_put_plain_array(settings, "first_ranks",
                       (gb_array){GB_UINT64, self.buckets + 1, self.first_ranks});
    return job_files_put(run->files, NAME_ROWS, self.rows, rows->trained * sizeof *self.rows, err);
}

void name_rows_release(name_rows *rows)
{
    gb_lexicon_release(&rows->lexicon);
    free(rows->counts);
    free(rows->measures);
    gb_msg_destroy(&rows->settings);
    gb_msg_destroy(&rows->results);
    *rows = (name_rows){0};
}

void names_remove_drafts(training *run)
{
    job_files_remove(run->files, DEALT_NAMES);
    job_files_remove(run->files, NAME_PLACES);
    job_files_remove(run->files, RANKED_NAMES);
    job_files_remove(run->files, NAME_ROWS);
    job_files_remove(run->files, EARLIER_NAMES);
}
