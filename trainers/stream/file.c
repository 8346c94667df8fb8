#include "trainers/stream/file.h"

#include "trainers/stream/parse.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    SETTLED_MS = 3000, /* a file that has not changed for so long may be complete */
    FORMAT_BYTES = 4096,
};

uint64_t file_stamp(const gb_source *source)
{
    const char *version = source->version ? source->version : "";
    return XXH3_64bits_withSeed(version, strlen(version), source->size) | 1;
}

/* Linux grants a lease only on a file that nobody is writing. It says nothing of other machines, or
 * of other users' files. */
static bool is_open_for_writing(const char *path)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    const bool is_open = fcntl(fd, F_SETSIG, SIGURG) == 0 && /* SIGIO would end the process */
                         fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    close(fd);
    return is_open;
}

bool file_may_grow(const file_reader *self, const gb_source *source)
{
    struct stat info;
    struct timespec now;
    if (!self->is_followed || gb_is_url(source->path) || stat(source->path, &info) != 0)
        return false;
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t age_ms =
        (now.tv_sec - info.st_mtim.tv_sec) * 1000 + (now.tv_nsec - info.st_mtim.tv_nsec) / 1000000;
    return llabs(age_ms) < SETTLED_MS || is_open_for_writing(source->path);
}

/* One member of a file. A file that is no archive has just the one. */
typedef struct {
    file_reader *reader;
    gb_source source;
    uint64_t member;
    gb_inputs *inputs;
} opening;

static void end_opening(opening *file)
{
    gb_inputs_destroy(&file->inputs);
}

/* Gives NULL after the last member. */
static gb_status open_member(opening *file, gb_input **input, gb_error *err)
{
    end_opening(file);
    file->inputs = gb_inputs_of((gb_sources){&file->source, 1}, file->reader->options);
    for (uint64_t member = 0; member <= file->member; member++) {
        gb_input_destroy(input);
        GB_TRY(gb_inputs_next(file->inputs, input, err));
        if (!*input)
            break;
    }
    return GB_OK;
}

static gb_status open_again(const void *context, gb_row_source *source, gb_error *err)
{
    opening *file = (opening *)context;
    source->opened = NULL;
    source->watcher = file->reader->options.watcher;
    GB_TRY(open_member(file, &source->opened, err));
    return source->opened
               ? GB_OK
               : gb_fail(err, GB_IO_ERROR, "%s changed while it was being read", file->source.name);
}

static gb_status find_binary_format(const file_reader *self, gb_input *input,
                                    const gb_row_format **format, gb_error *err)
{
    static const char *const names[] = {"parquet", "arrow"};
    const char *given = ((const click_run_options *)self->intake->run.options)->reading.format;
    gb_view head;
    GB_TRY(gb_input_sample(input, 0, self->is_pipe ? strlen("ARROW1") : FORMAT_BYTES, &head, err));
    *format = given && gb_row_format_named(given)->binary ? gb_row_format_named(given) : NULL;
    for (size_t i = 0; !given && i < GB_COUNT(names); i++)
        if (gb_row_format_named(names[i])->recognise(head) == GB_FIT_SURE)
            *format = gb_row_format_named(names[i]);
    if (*format && self->is_pipe)
        return gb_fail(err, GB_UNSUPPORTED,
                       "%s is %s, which can't be streamed through a pipe; put the files in a "
                       "folder and name that, or pipe CSV or JSON Lines",
                       gb_input_name(input), (*format)->title);
    return GB_OK;
}

typedef enum { MEMBER_READ, MEMBER_UNFINISHED, MEMBER_REPLACED } member_outcome;

/* Takes the input. */
static gb_status read_member(opening *file, gb_input *taken, file_place *place,
                             member_outcome *outcome, bool *is_fatal, gb_error *err)
{
    file_reader *self = file->reader;
    GB_AUTO(gb_input_destroy) gb_input *input = taken;
    const gb_row_format *binary = NULL;
    GB_TRY(find_binary_format(self, input, &binary, err));
    *outcome = MEMBER_REPLACED;
    if (binary) {
        /* Such a file is never added to, so another version is another file. */
        const uint64_t check = file_stamp(&file->source);
        if (place->at.bytes > 0 && place->at.check != check)
            return GB_OK;
        place->at.check = check;
        *outcome = MEMBER_READ;
        GB_AUTO(end_opening) opening again = {self, file->source, file->member};
        return parse_binary(self->intake, (stream_sample){open_again, &again}, place, is_fatal,
                            err);
    }
    const bool grows = file_may_grow(self, &file->source);
    GB_AUTO(gb_chunks_destroy)
    gb_chunks *chunks = gb_chunks_new(GB_MOVE(input), &self->watcher, grows);
    bool found = true;
    if (place->at.bytes > 0)
        GB_TRY(gb_chunks_seek(chunks, place->at, &found, err));
    if (!found)
        return GB_OK;
    GB_TRY(parse_text(self->intake, chunks, place, is_fatal, err));
    *outcome = grows && gb_chunks_have_rest(chunks) ? MEMBER_UNFINISHED : MEMBER_READ;
    return GB_OK;
}

static gb_status read_members(opening *file, file_place *place, member_outcome *outcome,
                              bool *is_fatal, gb_error *err)
{
    gb_input *input = NULL;
    file->member = place->member;
    if (open_member(file, &input, err) != GB_OK) {
        if (err->code != GB_IO_ERROR || gb_is_url(file->source.path) || !file->source.version)
            return err->code;
        file->source.version = NULL; /* it has grown since it was listed */
        GB_TRY(open_member(file, &input, err));
    }
    *outcome = input || place->member == 0 ? MEMBER_READ : MEMBER_REPLACED;
    while (input) {
        GB_TRY(read_member(file, GB_MOVE(input), place, outcome, is_fatal, err));
        if (*outcome != MEMBER_READ)
            return GB_OK;
        GB_TRY(gb_inputs_next(file->inputs, &input, err));
        if (input)
            *place = (file_place){place->key, place->inode, .member = ++file->member};
    }
    return GB_OK;
}

gb_status file_read(file_reader *self, gb_source source, file_place *place, bool *is_other,
                    bool *is_fatal, gb_error *err)
{
    GB_AUTO(end_opening) opening file = {self, source};
    member_outcome outcome = MEMBER_READ;
    place->done = 0;
    GB_TRY(read_members(&file, place, &outcome, is_fatal, err));
    *is_other = outcome == MEMBER_REPLACED;
    place->done = outcome == MEMBER_READ ? file_stamp(&source) : 0;
    return GB_OK;
}
