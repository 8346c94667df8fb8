#include "trainers/click/example_file.h"

#include "common/system/file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

/* The data file is rows of 32-bit words: a row_head, perhaps a weight, the values, and the keys.
 * The index is an index_head, written last, and a piece for each run of rows. */

#define MAGIC 'g', 'b', 's', 'p', 'a', 'r', 's', 'e'
enum {
    VERSION = 2,
    PIECE_BYTES = 16 << 10,
    CHUNK_PIECES = 128,
    BUFFERED_PIECES = 16,
    LARGEST_PIECE_BYTES = 1 << 30,
    ROWS_AHEAD = 4,
};

typedef struct {
    uint32_t count;
    uint32_t valued : 28;
    uint32_t weighted : 1;
    uint32_t precise : 1; /* values are doubles, not floats */
    uint32_t wide : 1;    /* keys take 8 bytes, not 4 */
    uint32_t label : 1;
} row_head;

typedef struct {
    char magic[8];
    uint32_t version, swap_labels;
    uint64_t rows, pieces;
    double weight_unit;
} index_head;

typedef struct {
    uint64_t offset, bytes, checksum;
} piece;

typedef struct {
    char *data_path, *index_path;
    int data, index;
    index_head head;
    char *buffer;
    size_t used, capacity;
} file_pair;

static size_t row_bytes(row_head head)
{
    return sizeof head + head.weighted * sizeof(float) +
           ((size_t)head.valued << (2 + head.precise)) + ((size_t)head.count << (2 + head.wide));
}

char *gb_example_index_path(const char *path)
{
    return gb_format("%s.index", path);
}

static gb_status open_pair(file_pair *pair, const char *path, const char *index_path, int flags,
                           gb_error *err)
{
    *pair = (file_pair){gb_strdup(path), gb_strdup(index_path), -1, -1};
    if ((pair->data = open(pair->data_path, flags | O_CLOEXEC, 0666)) < 0 ||
        (pair->index = open(pair->index_path, flags | O_CLOEXEC, 0666)) < 0)
        return gb_fail_errno(err, "can't open %s", pair->data < 0 ? path : pair->index_path);
    return GB_OK;
}

static void close_pair(file_pair *pair)
{
    if (pair->data >= 0)
        close(pair->data);
    if (pair->index >= 0)
        close(pair->index);
    free(pair->data_path);
    free(pair->index_path);
    free(pair->buffer);
}

/* Returns the next bytes of the buffer. */
static char *extend(file_pair *pair, size_t bytes)
{
    if (pair->used + bytes >= pair->capacity) {
        pair->capacity = 2 * (pair->used + bytes) + 1;
        pair->buffer = gb_resize(pair->buffer, pair->capacity, 1);
    }
    pair->used += bytes;
    return pair->buffer + pair->used - bytes;
}

struct gb_example_writer {
    file_pair files;
    uint64_t written;
    size_t piece_start;
    piece pieces[BUFFERED_PIECES];
    size_t buffered;
};

gb_status gb_example_writer_open(const char *path, gb_example_writer **writer, gb_error *err)
{
    GB_AUTO(gb_example_writer_destroy) gb_example_writer *fresh = gb_alloc(1, sizeof *fresh);
    GB_AUTO(gb_free) char *index_path = gb_example_index_path(path);
    GB_TRY(open_pair(&fresh->files, path, index_path, O_WRONLY | O_CREAT | O_EXCL, err));
    *writer = GB_MOVE(fresh);
    return GB_OK;
}

void gb_example_writer_destroy(gb_example_writer **writerp)
{
    if (*writerp)
        close_pair(&(*writerp)->files);
    gb_free(writerp);
}

static void end_piece(gb_example_writer *writer)
{
    const size_t start = writer->piece_start, bytes = writer->files.used - start;
    writer->pieces[writer->buffered++] =
        (piece){writer->written + start, bytes, XXH3_64bits(writer->files.buffer + start, bytes)};
    writer->piece_start += bytes;
}

static gb_status flush(gb_example_writer *writer, gb_error *err)
{
    file_pair *files = &writer->files;
    GB_TRY(gb_write_at(files->data, files->data_path, files->buffer, files->used, writer->written,
                       err));
    GB_TRY(gb_write_at(files->index, files->index_path, writer->pieces,
                       writer->buffered * sizeof(piece),
                       sizeof(index_head) + files->head.pieces * sizeof(piece), err));
    writer->written += files->used;
    files->head.pieces += writer->buffered;
    files->used = writer->piece_start = writer->buffered = 0;
    return GB_OK;
}

gb_status gb_example_writer_add(gb_example_writer *writer, const gb_example *example, gb_error *err)
{
    const uint64_t *keys = example->keys;
    const size_t count = example->count;
    uint64_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= keys[i];
    const double *values = example->values;
    int precise = 0;
    for (size_t i = 0; i < example->valued; i++)
        precise |= (float)values[i] != values[i];
    const row_head head = {(uint32_t)count, (uint32_t)example->valued, example->weight != 1,
                           precise,         bits > UINT32_MAX,         example->label};
    char *out = mempcpy(extend(&writer->files, row_bytes(head)), &head, sizeof head);
    if (head.weighted)
        out = mempcpy(out, &(float){(float)example->weight}, sizeof(float));
    if (head.precise)
        out = mempcpy(out, values, example->valued * sizeof *values);
    for (size_t i = 0; !head.precise && i < example->valued; i++)
        out = mempcpy(out, &(float){(float)values[i]}, sizeof(float));
    if (head.wide)
        memcpy(out, keys, count * sizeof *keys);
    for (size_t i = 0; !head.wide && i < count; i++)
        ((uint32_t *)out)[i] = (uint32_t)keys[i];
    writer->files.head.rows++;
    if (writer->files.used - writer->piece_start >= PIECE_BYTES)
        end_piece(writer);
    return writer->buffered == BUFFERED_PIECES ? flush(writer, err) : GB_OK;
}

gb_status gb_example_writer_finish(gb_example_writer *writer, bool swap_labels, double weight_unit,
                                   gb_error *err)
{
    file_pair *files = &writer->files;
    if (files->used > writer->piece_start)
        end_piece(writer);
    GB_TRY(flush(writer, err));
    const index_head head = {{MAGIC},    VERSION, swap_labels, files->head.rows, files->head.pieces,
                             weight_unit};
    return gb_write_at(files->index, files->index_path, &head, sizeof head, 0, err);
}

struct gb_example_file {
    file_pair files;
    size_t *starts; /* of the chunk's rows in the buffer */
    size_t rows, row_capacity;
    uint64_t *keys;
    double *values;
    size_t key_capacity;
};

gb_status gb_example_file_open(const char *path, gb_example_file **file, gb_error *err)
{
    GB_AUTO(gb_free) char *index_path = gb_example_index_path(path);
    return gb_example_file_open_with(path, index_path, file, err);
}

gb_status gb_example_file_open_with(const char *path, const char *index_path,
                                    gb_example_file **file, gb_error *err)
{
    GB_AUTO(gb_example_file_destroy) gb_example_file *fresh = gb_alloc(1, sizeof *fresh);
    file_pair *files = &fresh->files;
    GB_TRY(open_pair(files, path, index_path, O_RDONLY, err));
    GB_TRY(gb_read_at(files->index, files->index_path, &files->head, sizeof files->head, 0, err));
    if (memcmp(files->head.magic, (char[]){MAGIC}, sizeof files->head.magic) != 0 ||
        files->head.version != VERSION)
        return gb_fail(err, GB_MALFORMED, "%s is unfinished, or was not prepared by this release",
                       path);
    *file = GB_MOVE(fresh);
    return GB_OK;
}

void gb_example_file_destroy(gb_example_file **filep)
{
    if (!*filep)
        return;
    close_pair(&(*filep)->files);
    free((*filep)->starts);
    free((*filep)->keys);
    free((*filep)->values);
    gb_free(filep);
}

uint64_t gb_example_file_rows(const gb_example_file *file)
{
    return file->files.head.rows;
}

uint64_t gb_example_file_chunks(const gb_example_file *file)
{
    return file->files.head.pieces / CHUNK_PIECES + 1;
}

static gb_status damaged(const gb_example_file *file, gb_error *err)
{
    return gb_fail(err, GB_MALFORMED, "%s is damaged", file->files.data_path);
}

static gb_status find_rows(gb_example_file *file, size_t at, gb_error *err)
{
    for (row_head head; at < file->files.used; at += row_bytes(head)) {
        if (file->files.used - at < sizeof head)
            return damaged(file, err);
        memcpy(&head, file->files.buffer + at, sizeof head);
        if (head.valued > head.count || row_bytes(head) > file->files.used - at)
            return damaged(file, err);
        if (head.count >= file->key_capacity) {
            file->key_capacity = (size_t)head.count + 1;
            file->keys = gb_resize(file->keys, file->key_capacity, sizeof *file->keys);
            file->values = gb_resize(file->values, file->key_capacity, sizeof *file->values);
        }
        if (file->rows == file->row_capacity) {
            file->row_capacity = 2 * file->rows + 1;
            file->starts = gb_resize(file->starts, file->row_capacity, sizeof *file->starts);
        }
        file->starts[file->rows++] = at;
    }
    return GB_OK;
}

gb_status gb_example_file_load(gb_example_file *file, uint64_t chunk, gb_random random,
                               size_t *rows, gb_error *err)
{
    file_pair *files = &file->files;
    files->used = file->rows = 0;
    for (uint64_t i = chunk; i < files->head.pieces; i += gb_example_file_chunks(file)) {
        piece own;
        GB_TRY(gb_read_at(files->index, files->index_path, &own, sizeof own,
                          sizeof(index_head) + i * sizeof own, err));
        if (own.bytes > LARGEST_PIECE_BYTES)
            return damaged(file, err);
        char *bytes = extend(files, own.bytes);
        GB_TRY(gb_read_at(files->data, files->data_path, bytes, own.bytes, own.offset, err));
        if (XXH3_64bits(bytes, own.bytes) != own.checksum)
            return damaged(file, err);
        GB_TRY(find_rows(file, files->used - own.bytes, err));
    }
    for (size_t left = file->rows; left > 1; left--) {
        const size_t other = gb_random_below((uint32_t)gb_random_next(&random), (uint32_t)left);
        const size_t start = file->starts[other];
        file->starts[other] = file->starts[left - 1];
        file->starts[left - 1] = start;
    }
    *rows = file->rows;
    return GB_OK;
}

gb_example gb_example_file_row(gb_example_file *file, size_t row)
{
    const char *ahead = file->files.buffer + file->starts[GB_MIN(row + ROWS_AHEAD, file->rows - 1)];
    __builtin_prefetch(ahead);
    __builtin_prefetch(ahead + GB_MIN(64, file->files.buffer + file->files.used - ahead));

    const char *at = file->files.buffer + file->starts[row];
    row_head head;
    memcpy(&head, at, sizeof head);
    const float *floats = (const float *)(at + sizeof head);
    const double weight = (head.weighted ? *floats++ : 1) / file->files.head.weight_unit;
    double *const values = file->values;
    if (head.precise)
        memcpy(values, floats, head.valued * sizeof *values);
    for (size_t i = 0; !head.precise && i < head.valued; i++)
        values[i] = floats[i];
    const uint32_t *words = (const uint32_t *)floats + ((size_t)head.valued << head.precise);
    uint64_t *const keys = file->keys;
    if (head.wide)
        memcpy(keys, words, head.count * sizeof *keys);
    for (size_t i = 0; !head.wide && i < head.count; i++)
        keys[i] = words[i];
    return (gb_example){
        keys,  head.count, values, head.valued, head.label != (file->files.head.swap_labels != 0),
        weight};
}
