#include "trainers/click/example_layout.h"

#include <stdlib.h>
#include <string.h>

static uint16_t cell_of(uint64_t key)
{
    return (uint16_t)(key * GB_RANDOM_STEP >> 48);
}

void gb_common_keys_offer(gb_common_keys *common, const gb_example *example)
{
    for (size_t i = example->valued; i < example->count; i++) {
        uint64_t *cell = &common->cells[cell_of(example->keys[i])];
        *cell = *cell ? *cell : example->keys[i];
    }
}

gb_status gb_common_keys_put(job_files *files, const char *stem, const gb_common_keys *common,
                             gb_error *err)
{
    return job_files_put(files, name_of(stem, "common", 0).text, common, sizeof *common, err);
}

struct gb_example_writer {
    job_writer *data, *marks;
    gb_common_keys *common; /* or NULL */
    uint64_t rows;
    char *buffer; /* rows that `data` has yet to get */
    size_t used, capacity;
};

gb_status gb_example_writer_open(job_files *files, const char *stem, uint64_t part,
                                 bool has_common_keys, gb_example_writer **writer, gb_error *err)
{
    GB_AUTO(gb_example_writer_destroy) gb_example_writer *fresh = gb_alloc(1, sizeof *fresh);
    if (has_common_keys)
        GB_TRY(get_common_keys(files, stem, &fresh->common, err));
    GB_TRY(job_writer_open(files, job_file_numbered(stem, part).text, &fresh->data, err));
    GB_TRY(job_writer_open(files, name_of(stem, "marks", part).text, &fresh->marks, err));
    *writer = GB_MOVE(fresh);
    return GB_OK;
}

void gb_example_writer_destroy(gb_example_writer **writerp)
{
    if (!*writerp)
        return;
    job_writer_destroy(&(*writerp)->data);
    job_writer_destroy(&(*writerp)->marks);
    free((*writerp)->common);
    free((*writerp)->buffer);
    gb_free(writerp);
}

static gb_status add_mark(gb_example_writer *writer, gb_error *err)
{
    const uint64_t offset = job_writer_size(writer->data) + writer->used;
    return job_writer_add(writer->marks, &offset, sizeof offset, err);
}

static gb_status flush(gb_example_writer *writer, gb_error *err)
{
    const size_t used = writer->used;
    writer->used = 0;
    return job_writer_add(writer->data, writer->buffer, used, err);
}

/* Sets the head's `count` and `common`. */
static void split_keys(const gb_common_keys *common, const gb_example *example, row_head *head,
                       uint64_t *restrict plain, uint16_t *restrict cells)
{
    const size_t end = common ? GB_MIN(example->count, example->valued + MOST_COMMON_KEYS) : 0;
    size_t count = 0, found = 0;
    for (size_t i = 0; i < end; i++) {
        const uint64_t key = plain[count] = example->keys[i];
        const bool is_common =
            (common->cells[cells[found] = cell_of(key)] == key) & (i >= example->valued);
        found += is_common;
        count += !is_common;
    }
    memcpy(plain + count, example->keys + end, (example->count - end) * sizeof *plain);
    head->count = (uint32_t)(example->count - found);
    head->common = (uint32_t)found;
}

static void encode(const gb_example *example, const gb_common_keys *common, char *row)
{
    const uint64_t *restrict keys = example->keys;
    const double *values = example->values;
    const size_t count = example->count, valued = example->valued;
    row_head head = {(uint32_t)count, example->target != 0, example->weight != 1,
                     .label = example->label, (uint32_t)valued};
    memcpy(row + sizeof head, &example->target, sizeof example->target);
    char *out = row + keys_offset(head);
    uint32_t *narrow = (uint32_t *)out;
    uint64_t bits = count > 0 ? keys[0] : 0;
    if (bits <= UINT32_MAX) {
        for (size_t i = 0; i < count; i++) {
            bits |= keys[i];
            narrow[i] = (uint32_t)keys[i];
        }
    }
    uint16_t cells[MOST_COMMON_KEYS + 1];
    if ((head.wide = bits > UINT32_MAX))
        split_keys(common, example, &head, (uint64_t *)out, cells);
    out += (size_t)head.count << (2 + head.wide);
    for (size_t i = 0; i < valued; i++)
        head.precise |= (float)values[i] != values[i];
    if (head.precise)
        memcpy(out, values, valued * sizeof *values);
    for (size_t i = 0; !head.precise && i < valued; i++)
        memcpy(out + i * sizeof(float), &(float){(float)values[i]}, sizeof(float));
    out += valued << (2 + head.precise);
    memcpy(out, &(float){(float)example->weight}, sizeof(float));
    out += head.weighted * sizeof(float);
    if (head.common)
        memcpy(out, cells, head.common * sizeof *cells);
    memset(out + head.common * sizeof *cells, 0, sizeof(uint64_t));
    memcpy(row, &head, sizeof head);
}

gb_status gb_example_writer_add(gb_example_writer *writer, const gb_example *example, gb_error *err)
{
    enum { BUFFER_BYTES = 32 << 10, SPARE_BYTES = 40 };
    if (example->count > MOST_KEYS)
        return gb_fail(err, GB_LIMIT_EXCEEDED, "a row has %zu features, and the limit is %d",
                       example->count, MOST_KEYS);
    const size_t most = (example->count + example->valued) * sizeof(uint64_t) + SPARE_BYTES;
    if (writer->used + most > writer->capacity)
        GB_TRY(flush(writer, err));
    if (most > writer->capacity)
        writer->buffer = gb_resize(writer->buffer, writer->capacity = 2 * most + BUFFER_BYTES, 1);
    if (writer->rows++ % MARK_ROWS == 0)
        GB_TRY(add_mark(writer, err));
    encode(example, writer->common, writer->buffer + writer->used);
    row_head head;
    memcpy(&head, writer->buffer + writer->used, sizeof head);
    writer->used += row_bytes(head);
    return GB_OK;
}

gb_status gb_example_writer_finish(gb_example_writer *writer, gb_example_part *part, gb_error *err)
{
    GB_TRY(flush(writer, err));
    *part = (gb_example_part){writer->rows, job_writer_size(writer->data)};
    GB_TRY(add_mark(writer, err));
    GB_TRY(job_writer_commit(writer->data, err));
    return job_writer_commit(writer->marks, err);
}

gb_status gb_example_file_join(job_files *files, const char *stem, const gb_example_part *parts,
                               size_t count, double weight_unit, bool has_common_keys,
                               gb_error *err)
{
    GB_AUTO_MSG *list = gb_msg_new();
    gb_put_array(gb_root(list), "parts", (gb_array){GB_UINT64, count * PART_NUMBERS, parts});
    gb_put_f64(gb_root(list), "weight_unit", weight_unit);
    gb_put_bool(gb_root(list), "has_common_keys", has_common_keys);
    return job_files_put_msg(files, stem, list, err);
}
