#include "trainers/mlp/samples.h"

#include "common/base/memory.h"
#include "common/system/file.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC 'g', 'b', 's', 'a', 'm', 'p', 'l', 'e'
enum { VERSION = 2, BUFFER_BYTES = 1 << 18 };
/* Small files are read a row at a time, and the system calls would cost more than the training. */
enum { MOST_CACHED_BYTES = 8 << 20 };

/* Written last, so an unfinished file has none. */
typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t rows;
    gb_sample_layout layout;
} header;

struct gb_sample_file {
    char *path;
    FILE *stream;
    char *buffer; /* the stream's when writing; all the samples, or NULL, when reading */
    header head;
    double weight; /* of the samples added */
    bool weighted;
};

gb_status gb_sample_file_create(const char *path, gb_sample_layout layout, gb_sample_file **file,
                                gb_error *err)
{
    GB_AUTO(gb_sample_file_destroy) gb_sample_file *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (gb_sample_file){gb_strdup(path), fopen(path, "w+be"), gb_alloc(BUFFER_BYTES, 1),
                              (header){{MAGIC}, VERSION, 0, layout}};
    if (!fresh->stream || setvbuf(fresh->stream, fresh->buffer, _IOFBF, BUFFER_BYTES) != 0 ||
        fseek(fresh->stream, sizeof(header), SEEK_SET) != 0)
        return gb_fail_errno(err, "can't write %s", path);
    *file = GB_MOVE(fresh);
    return GB_OK;
}

gb_status gb_sample_file_add(gb_sample_file *file, const gb_sample *sample, gb_error *err)
{
    if (fwrite_unlocked(sample, gb_sample_size(file->head.layout), 1, file->stream) != 1)
        return gb_fail_errno(err, "can't write %s", file->path);
    file->head.rows++;
    file->weight += sample->weight;
    file->weighted |= sample->weight != 1;
    return GB_OK;
}

static gb_status flush(gb_sample_file *file, gb_error *err)
{
    return fflush(file->stream) == 0 ? GB_OK : gb_fail_errno(err, "can't write %s", file->path);
}

/* Copies go to the end of the file. */
static gb_status even_out(gb_sample_file *file, double heaviest, gb_error *err)
{
    const uint64_t rows = file->head.rows;
    const double mean = file->weight / (double)rows;
    const size_t size = gb_sample_size(file->head.layout), most = BUFFER_BYTES / size + 1;
    GB_AUTO(gb_free) gb_sample *block = gb_alloc(most, size);
    for (uint64_t first = 0; first < rows; first += most) {
        const size_t count = GB_MIN(rows - first, most);
        const uint64_t offset = sizeof(header) + first * size;
        GB_TRY(gb_read_at(fileno(file->stream), file->path, block, count * size, offset, err));
        for (size_t i = 0; i < count; i++) {
            gb_sample *sample = gb_sample_at(block, file->head.layout, i);
            const uint64_t parts = (uint64_t)fmax(ceil(sample->weight / mean / heaviest), 1);
            sample->weight /= mean * (double)parts;
            for (uint64_t part = 1; part < parts; part++)
                GB_TRY(gb_sample_file_add(file, sample, err));
        }
        GB_TRY(gb_write_at(fileno(file->stream), file->path, block, count * size, offset, err));
    }
    return flush(file, err);
}

gb_status gb_sample_file_finish(gb_sample_file *file, bool splits, gb_error *err)
{
    enum { HEAVIEST = 4 };
    GB_TRY(flush(file, err));
    if (file->weighted)
        GB_TRY(even_out(file, splits ? HEAVIEST : INFINITY, err));
    return gb_write_at(fileno(file->stream), file->path, &file->head, sizeof file->head, 0, err);
}

gb_status gb_sample_file_open(const char *path, size_t features, gb_sample_file **file,
                              gb_error *err)
{
    GB_AUTO(gb_sample_file_destroy) gb_sample_file *fresh = gb_alloc(1, sizeof *fresh);
    *fresh = (gb_sample_file){gb_strdup(path), fopen(path, "rbe")};
    if (!fresh->stream)
        return gb_fail_errno(err, "can't read %s", path);
    header *head = &fresh->head;
    GB_TRY(gb_read_at(fileno(fresh->stream), path, head, sizeof *head, 0, err));
    if (memcmp(head->magic, (char[]){MAGIC}, sizeof head->magic) != 0 || !head->rows ||
        head->layout.features != features)
        return gb_fail(err, GB_MALFORMED, "%s does not hold this job's rows", path);
    if (head->version != VERSION)
        return gb_fail(err, GB_UNSUPPORTED_VERSION, "%s is from another release of gradbus", path);
    const size_t size = gb_sample_size(head->layout);
    if (head->rows <= MOST_CACHED_BYTES / size) {
        fresh->buffer = gb_resize(NULL, head->rows, size);
        GB_TRY(gb_read_at(fileno(fresh->stream), path, fresh->buffer, head->rows * size,
                          sizeof *head, err));
    }
    *file = GB_MOVE(fresh);
    return GB_OK;
}

gb_status gb_sample_file_read(const gb_sample_file *file, uint64_t first, size_t count,
                              gb_sample *samples, gb_error *err)
{
    const size_t size = gb_sample_size(file->head.layout);
    if (first + count > file->head.rows)
        return gb_fail(err, GB_OUT_OF_RANGE, "%s has fewer rows than the job", file->path);
    if (!file->buffer)
        return gb_read_at(fileno(file->stream), file->path, samples, count * size,
                          sizeof(header) + first * size, err);
    memcpy(samples, file->buffer + first * size, count * size);
    return GB_OK;
}

gb_sample_layout gb_sample_file_layout(const gb_sample_file *file)
{
    return file->head.layout;
}

uint64_t gb_sample_file_rows(const gb_sample_file *file)
{
    return file->head.rows;
}

void gb_sample_file_destroy(gb_sample_file **filep)
{
    gb_sample_file *file = *filep;
    if (!file)
        return;
    if (file->stream)
        fclose(file->stream);
    free(file->buffer);
    free(file->path);
    gb_free(filep);
}
