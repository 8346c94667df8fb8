/* The steps of names.h that are tasks. */
#include "trainers/embedding/name_files.h"
#include "trainers/embedding/names.h"
#include "trainers/input_part.h"
#include "trainers/job_buckets.h"

#include <stdlib.h>
#include <xxhash.h>

enum { MOST_FIGURES = 16, VARINT_BYTES = 10, BATCH = 256 };

static uint8_t *put_varint(uint8_t *to, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *to++ = (uint8_t)(value | 0x80);
    *to++ = (uint8_t)value;
    return to;
}

/* The zeros that pad a bucket end it. */
static uint64_t take_varint(char **at)
{
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
        const uint8_t byte = (uint8_t) * (*at)++;
        value |= (uint64_t)(byte & 0x7F) << shift % 64;
        if (byte < 0x80)
            return value;
    }
}

gb_status names_deal(const stage_task *given, const gb_vocabulary *names, const name_rules *rules,
                     name_figures *figures, const void *context, gb_error *err)
{
    gb_reader in = gb_read(given->settings, err);
    const size_t most = gb_need_u64(&in, "name_buckets", 1, MOST_NAME_BUCKETS);
    const size_t buckets = GB_MIN(most, input_part_count(given));
    GB_TRY(in.status);
    GB_AUTO(bucket_writer_close) bucket_writer writer = {0};
    GB_TRY(bucket_writer_open(given->files, DEALT_NAMES, given->number, buckets, &writer, err));
    for (uint32_t id = 0; id < gb_vocabulary_size(names); id++) {
        uint64_t own[MOST_FIGURES] = {0};
        size_t used = rules->figures;
        if (figures)
            figures(context, id, own);
        while (used && !own[used - 1])
            used--;
        uint8_t head[(3 + MOST_FIGURES) * VARINT_BYTES];
        uint8_t *end = put_varint(put_varint(head, id), gb_vocabulary_count(names, id));
        end = put_varint(end, used);
        for (size_t i = 0; i < used; i++)
            end = put_varint(end, own[i]);
        const char *name = gb_vocabulary_word(names, id);
        const size_t size = strlen(name), bucket = (XXH3_64bits(name, size) >> 32) * buckets >> 32;
        GB_TRY(bucket_writer_add(&writer, bucket, head, (size_t)(end - head), err));
        GB_TRY(bucket_writer_add(&writer, bucket, name, size + 1, err));
    }
    return bucket_writer_commit(&writer, err);
}

/* The names of one bucket. */
typedef struct {
    const stage_task *given;
    const name_rules *rules;
    uint64_t parts;
    gb_vocabulary *names;
    uint64_t *sums; /* by id: its count, and then its figures */
    size_t capacity;
    name_place *entries; /* as they came: the part's number for it, and ours as the `rank` */
    size_t entry_count, entry_capacity;
    size_t *part_ends; /* in `entries` */
    uint32_t *ranks;   /* by id; GB_NO_WORD if it is left out */
    name_place *earlier;
    size_t earlier_count;
} bucket;

static void release_bucket(bucket *self)
{
    gb_vocabulary_destroy(&self->names);
    free(self->sums);
    free(self->entries);
    free(self->part_ends);
    free(self->ranks);
    free(self->earlier);
}

static uint64_t *sums_of(const bucket *self, uint32_t id)
{
    return self->sums + id * (1 + self->rules->figures);
}

static gb_status out_of_memory(gb_error *err)
{
    return gb_fail(err, GB_OUT_OF_MEMORY, "no memory to count the input's names");
}

static gb_status make_room(bucket *self, gb_error *err)
{
    const size_t needed = gb_vocabulary_size(self->names) + (size_t)BATCH;
    const size_t size = (1 + self->rules->figures) * sizeof *self->sums;
    if (needed > self->capacity) {
        if (!gb_try_resize(&self->sums, 2 * needed, size))
            return out_of_memory(err);
        memset((char *)self->sums + self->capacity * size, 0, (2 * needed - self->capacity) * size);
        self->capacity = 2 * needed;
    }
    if (!gb_try_grow(&self->entries, &self->entry_capacity, self->entry_count + BATCH,
                     sizeof *self->entries))
        return out_of_memory(err);
    return GB_OK;
}

static gb_status add_batch(bucket *self, char **at, const char *end, gb_error *err)
{
    GB_TRY(make_room(self, err));
    name_place *entries = self->entries + self->entry_count;
    uint64_t figures[BATCH][1 + MOST_FIGURES];
    gb_view names[BATCH];
    uint32_t ids[BATCH];
    size_t count = 0;
    for (; count < BATCH && *at < end; *at += names[count++].size + 1) {
        entries[count].id = (uint32_t)take_varint(at);
        figures[count][0] = take_varint(at);
        const uint64_t used = take_varint(at);
        for (size_t i = 0; i < self->rules->figures; i++)
            figures[count][1 + i] = i < used ? take_varint(at) : 0;
        if (*at >= end || !**at)
            return job_file_damaged(DEALT_NAMES, err);
        names[count] = (gb_view){*at, strlen(*at)};
    }
    GB_TRY(gb_vocabulary_add(self->names, names, count, ids, err));
    for (size_t i = 0; i < count; i++) {
        uint64_t *sums = sums_of(self, entries[i].rank = ids[i]);
        if (!sums[0]) {
            memcpy(sums, figures[i], (1 + self->rules->figures) * sizeof *sums);
            continue;
        }
        sums[0] += figures[i][0];
        if (self->rules->merge)
            GB_TRY(self->rules->merge(sums + 1, figures[i] + 1, names[i].data, err));
    }
    self->entry_count += count;
    return stage_check(self->given, err);
}

static gb_status add_parts(bucket *self, gb_error *err)
{
    GB_AUTO(bucket_contents_release) bucket_contents dealt = {0};
    GB_TRY(job_bucket_read(self->given->files, DEALT_NAMES, self->parts, self->given->number,
                           &dealt, err));
    self->part_ends = gb_alloc(self->parts, sizeof *self->part_ends);
    for (size_t part = 0; part < self->parts; self->part_ends[part++] = self->entry_count)
        for (char *at = dealt.data + dealt.starts[part]; at < dealt.data + dealt.starts[part + 1];)
            GB_TRY(add_batch(self, &at, dealt.data + dealt.starts[part + 1], err));
    return GB_OK;
}

/* Gives the rank 0 to each name that the earlier model has. */
static gb_status find_earlier(bucket *self, gb_error *err)
{
    GB_AUTO(gb_lexicon_release) gb_lexicon earlier = {0};
    GB_TRY(names_load(self->given->files, EARLIER_NAMES, &earlier, err));
    if (!(self->earlier = gb_try_alloc(earlier.count, sizeof *self->earlier)))
        return out_of_memory(err);
    for (uint32_t row = 0; row < earlier.count; row++) {
        const uint32_t id = gb_vocabulary_find(self->names, gb_lexicon_word(&earlier, row));
        if (id == GB_NO_WORD)
            continue;
        self->ranks[id] = 0;
        self->earlier[self->earlier_count++] = (name_place){row, id};
    }
    return GB_OK;
}

typedef struct {
    name_measures measures;
    const char *name;
    uint32_t id;
} candidate;

static int by_rank(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    return name_comes_first(a->measures.weight, a->name, b->measures.weight, b->name) ? -1 : 1;
}

static gb_status write_ranking(bucket *self, const candidate *kept, uint32_t count, gb_error *err)
{
    const stage_task *given = self->given;
    GB_AUTO(job_writer_destroy) job_writer *file = NULL;
    GB_TRY(job_writer_open(given->files, job_file_numbered(RANKED_NAMES, given->number).text, &file,
                           err));
    for (uint32_t rank = 0; rank < count; rank++) {
        self->ranks[kept[rank].id] = rank;
        const ranked_name entry = {kept[rank].measures.weight, kept[rank].measures.other,
                                   *sums_of(self, kept[rank].id)};
        GB_TRY(job_writer_add(file, &entry, sizeof entry, err));
    }
    for (size_t i = 0; i < self->earlier_count; i++)
        self->earlier[i].rank = self->ranks[self->earlier[i].rank];
    GB_TRY(job_writer_add(file, self->earlier, self->earlier_count * sizeof *self->earlier, err));
    for (uint32_t rank = 0; rank < count; rank++)
        GB_TRY(job_writer_add(file, kept[rank].name, strlen(kept[rank].name) + 1, err));
    gb_put_u64(given->result, "kept", count);
    gb_put_u64(given->result, "earlier", self->earlier_count);
    gb_put_u64(given->result, "bytes", job_writer_size(file));
    return job_writer_commit(file, err);
}

static gb_status rank_names(bucket *self, uint64_t min_count, bool has_earlier, gb_error *err)
{
    const uint32_t distinct = gb_vocabulary_size(self->names);
    GB_AUTO(gb_free) candidate *kept = gb_try_alloc(distinct, sizeof *kept);
    if (!kept || !(self->ranks = gb_try_alloc(distinct, sizeof *self->ranks)))
        return out_of_memory(err);
    uint64_t highest = 0;
    for (uint32_t id = 0; id < distinct; id++) {
        highest = GB_MAX(highest, *sums_of(self, id));
        self->ranks[id] = *sums_of(self, id) >= min_count ? 0 : GB_NO_WORD;
    }
    gb_put_u64(self->given->result, "distinct", distinct);
    gb_put_u64(self->given->result, "highest", highest);
    if (has_earlier)
        GB_TRY(find_earlier(self, err));
    uint32_t count = 0;
    for (uint32_t id = 0; id < distinct; id++) {
        const uint64_t *sums = sums_of(self, id);
        const char *name = gb_vocabulary_word(self->names, id);
        if (self->ranks[id] != GB_NO_WORD)
            kept[count++] = (candidate){
                self->rules->measure ? self->rules->measure(sums + 1, name, self->given->result)
                                     : (name_measures){(double)*sums},
                name, id};
    }
    qsort(kept, count, sizeof *kept, by_rank);
    return write_ranking(self, kept, count, err);
}

static gb_status tell_parts(const bucket *self, gb_error *err)
{
    GB_AUTO(bucket_writer_close) bucket_writer writer = {0};
    GB_TRY(bucket_writer_open(self->given->files, NAME_PLACES, self->given->number, self->parts,
                              &writer, err));
    for (size_t part = 0, i = 0; part < self->parts; part++) {
        for (; i < self->part_ends[part]; i++) {
            const name_place place = {self->entries[i].id, self->ranks[self->entries[i].rank]};
            if (place.rank != GB_NO_WORD)
                GB_TRY(bucket_writer_add(&writer, part, &place, sizeof place, err));
        }
    }
    return bucket_writer_commit(&writer, err);
}

gb_status names_rank(const stage_task *given, const name_rules *rules, gb_error *err)
{
    gb_reader in = gb_read(given->settings, err);
    GB_AUTO(release_bucket)
    bucket self = {given, rules, gb_need_u64(&in, "parts", 1, JOB_MOST_BUCKETS),
                   gb_vocabulary_new()};
    const uint64_t min_count = gb_need_u64(&in, "min_count", 0, UINT64_MAX);
    const bool has_earlier = gb_need_bool(&in, "has_earlier");
    GB_TRY(in.status);
    GB_TRY(add_parts(&self, err));
    GB_TRY(rank_names(&self, min_count, has_earlier, err));
    return tell_parts(&self, err);
}

gb_status names_of_part(const stage_task *given, uint32_t **rowsp, uint32_t *count, gb_error *err)
{
    gb_reader in = gb_read(given->settings, err);
    const gb_array firsts = gb_need_array(&in, "first_ranks", GB_UINT64);
    GB_TRY(in.status);
    const uint64_t *first = firsts.data, buckets = firsts.count - 1;
    GB_AUTO(bucket_contents_release) bucket_contents placed = {0};
    GB_TRY(job_bucket_read(given->files, NAME_PLACES, buckets, given->number, &placed, err));
    const name_place *places = (const name_place *)(void *)placed.data;
    *count = 0;
    for (size_t i = 0; i < placed.starts[buckets] / sizeof *places; i++)
        *count = GB_MAX(*count, GB_MIN(places[i].id, (uint32_t)INT32_MAX) + 1);
    GB_AUTO(gb_free) uint32_t *all = gb_try_alloc(first[buckets], sizeof *all);
    uint32_t *rows = *rowsp = gb_try_alloc(*count + (size_t)2, sizeof *rows);
    if (!all || !rows)
        return out_of_memory(err);
    const job_read whole = {{NAME_ROWS}, 0, first[buckets] * sizeof *all, all, .keeps = true};
    GB_TRY(job_files_read(given->files, &whole, 1, err));
    memset(rows, 0xFF, *count * sizeof *rows);
    for (size_t b = 0, i = 0; b < buckets; b++) {
        for (; i < placed.starts[b + 1] / sizeof *places; i++) {
            if (first[b] + places[i].rank >= first[buckets] || places[i].id >= *count)
                return job_file_damaged(NAME_PLACES, err);
            rows[places[i].id] = all[first[b] + places[i].rank];
        }
    }
    return GB_OK;
}
