#include "trainers/stream/feed.h"

#include "common/base/clock.h"
#include "common/system/file.h"
#include "formats/sources/disk.h"
#include "formats/sources/remote.h"
#include "formats/sources/s3.h"
#include "trainers/stream/lineage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    DISK_POLL_MS = 200,
    SERVER_POLL_MS = 1000,
    NAP_MS = 50,
    DRAIN_MS = 200, /* after a stop, for the rows that a pipe already holds */
    FIRST_RETRY_MS = 1000,
    LAST_RETRY_MS = 600000,
    FLOOD_FILES = 10,
};

typedef struct {
    stream_intake *intake;
    const char *input;
    int64_t stopped_ms;
    file_reader files;

    /* Of a folder. */
    char *folder;
    const char *pattern;
    gb_list found; /* found_file */
    gb_key_set listed;
    int64_t retry_ms, retry_pause_ms; /* for the files that have failed */
    unsigned failures_in_a_row;
} feed;

typedef struct {
    gb_source source;
    const char *name; /* points into the source */
    file_place place;
    uint64_t stamp;
} found_file;

static void destroy_found(void *item)
{
    gb_source_release(&((found_file *)item)->source);
    free(item);
}

static void end_feed(feed *self)
{
    gb_free(&self->folder);
    gb_list_clear(&self->found, destroy_found);
    gb_key_set_clear(&self->listed);
}

static bool carry_on(void *context)
{
    feed *self = context;
    if (!self->intake->is_stopping)
        return true;
    self->stopped_ms = self->stopped_ms ? self->stopped_ms : gb_now_ms();
    return self->files.is_pipe && gb_now_ms() - self->stopped_ms < DRAIN_MS;
}

static gb_status store(feed *self, file_place place, gb_error *err)
{
    intake_lock(self->intake);
    const gb_status status = places_set(&self->intake->places, place, err);
    intake_unlock(self->intake, true);
    return status;
}

static gb_status read_file(feed *self, found_file *found, bool *is_fatal, gb_error *err)
{
    GB_TRY(lineage_read(&self->files, found->source, found->name, &found->place, is_fatal, err));
    return found->place.done ? store(self, found->place, err) : GB_OK;
}

/* Only this thread changes the places, so it reads them without the lock. */
static found_file describe(const feed *self, gb_source source, const char *name)
{
    const uint64_t key = lineage_key(name, strlen(name));
    const file_place *known = places_find(&self->intake->places, key);
    return (found_file){source, name, known ? *known : (file_place){key}, file_stamp(&source)};
}

/* Programs write under such names, and rename the file when it is complete. */
static bool is_draft(const char *path)
{
    static const char *const endings[] = {".tmp", ".temp",       ".part",       ".partial",
                                          ".swp", ".crdownload", ".inprogress", "._COPYING_"};
    for (size_t i = 0; i < GB_COUNT(endings); i++)
        if (gb_has_extension(path, endings[i]))
            return true;
    return false;
}

static void note_file(void *context, const char *path, const char *version, uint64_t size)
{
    feed *self = context;
    if (!version || size == 0 || is_draft(path) || gb_has_extension(path, ".safetensors"))
        return;
    const gb_source source = {(char *)path,      NULL, (char *)version, size, .is_part = true,
                              .has_others = true};
    found_file file = describe(self, source, path + strlen(self->folder));
    if (gb_key_set_reserve(&self->listed, 1, &(gb_error){0}) == GB_OK)
        gb_key_set_add(&self->listed, file.place.key);
    if (file.place.done == file.stamp)
        return;
    file.source = gb_source_copy(&source);
    file.name = file.source.path + strlen(self->folder);
    gb_source_add_partitions(&file.source, file.source.name, strlen(self->folder));
    gb_list_append(&self->found, memcpy(gb_alloc(1, sizeof file), &file, sizeof file));
}

/* The attempt to read it tells the user what is wrong. */
static void note_unreadable(void *context, const char *path)
{
    note_file(context, path, "unreadable", 1);
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp((*(found_file *const *)a)->source.name,
                      (*(found_file *const *)b)->source.name);
}

static gb_status list_files(feed *self, gb_error *err)
{
    gb_list_clear(&self->found, destroy_found);
    gb_key_set_empty(&self->listed);
    const gb_status status = (gb_is_url(self->folder) ? gb_remote_list : gb_disk_list)(
        self->folder, self->pattern, self->files.options.watcher,
        (gb_finder){note_file, self, note_unreadable}, err);
    if (self->found.count > 1)
        qsort((void *)self->found.items, self->found.count, sizeof(void *), compare_names);
    GB_TRY(status);
    intake_lock(self->intake);
    const gb_status pruned = places_prune(&self->intake->places, &self->listed, err);
    intake_unlock(self->intake, false);
    return pruned;
}

/* A file that can't be read is no reason to end the stream, but many in a row are. */
static gb_status note_failure(feed *self, found_file *file, gb_error *err)
{
    const bool is_gone =
        !gb_is_url(file->source.path) && access(file->source.path, F_OK) != 0 && errno == ENOENT;
    if (is_gone || file_may_grow(&self->files, &file->source))
        return GB_OK;
    stream_intake *intake = self->intake;
    const bool is_new = file->place.failed != file->stamp;
    file->place.failed = file->stamp;
    intake_lock(intake);
    intake->bad_files += is_new;
    intake_warn(intake, "left a file for later: %s", err->text);
    intake_unlock(intake, false);
    GB_TRY(is_new ? store(self, file->place, err) : GB_OK);
    self->failures_in_a_row += is_new && err->code != GB_IO_ERROR;
    return self->failures_in_a_row < FLOOD_FILES
               ? GB_OK
               : gb_explain(err, "%d files in a row can't be read; the last", FLOOD_FILES);
}

static gb_status read_found(feed *self, gb_error *err)
{
    const bool retries = gb_now_ms() >= self->retry_ms;
    bool has_failed = false;
    for (size_t i = 0; i < self->found.count; i++) {
        found_file *file = self->found.items[i];
        bool is_fatal = false;
        if (file->place.failed == file->stamp && !retries)
            continue;
        if (read_file(self, file, &is_fatal, err) == GB_OK) {
            self->failures_in_a_row = 0;
            continue;
        }
        if (is_fatal || err->code == GB_INTERRUPTED)
            return err->code;
        if (file->place.failed != file->stamp)
            self->retry_pause_ms = FIRST_RETRY_MS / 2;
        has_failed = true;
        GB_TRY(note_failure(self, file, err));
    }
    if (has_failed) {
        self->retry_pause_ms =
            GB_MIN(GB_MAX(2 * self->retry_pause_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
        self->retry_ms = gb_now_ms() + self->retry_pause_ms;
    }
    return GB_OK;
}

static gb_status follow_folder(feed *self, gb_error *err)
{
    const char *path = self->input;
    const bool is_pattern = gb_is_url(path) ? gb_is_pattern(path + gb_s3_key_offset(path))
                                            : gb_is_pattern(path) && access(path, F_OK) != 0;
    const size_t base = is_pattern ? gb_pattern_base(path) : strlen(path);
    self->folder = gb_format("%.*s%s", (int)base, path, base && path[base - 1] != '/' ? "/" : "");
    self->pattern = path + base;
    self->files.is_followed = true;
    for (bool is_first = true;; is_first = false) {
        const int64_t began_ms = gb_now_ms();
        if (list_files(self, err) != GB_OK) {
            if ((is_first && !self->found.count) || err->code == GB_INTERRUPTED ||
                err->code == GB_UNSUPPORTED)
                return err->code;
            intake_lock(self->intake);
            intake_warn(self->intake, "%s; trying again", err->text);
            intake_unlock(self->intake, false);
        }
        /* A long list gets a fifth of the time. */
        const int64_t pause_ms = gb_is_url(path) ? SERVER_POLL_MS : DISK_POLL_MS;
        const int64_t next_ms = began_ms + GB_MAX(pause_ms, 5 * (gb_now_ms() - began_ms));
        GB_TRY(read_found(self, err));
        for (; gb_now_ms() < next_ms; usleep(NAP_MS * 1000))
            GB_TRY(gb_input_watch(self->files.options.watcher, path, err));
    }
}

static void note_single(void *context, const char *path, const char *version, uint64_t size)
{
    *(gb_source *)context = gb_source_copy(&(gb_source){(char *)path, NULL, (char *)version, size,
                                                        .is_part = true, .has_others = true});
}

/* Leaves `source` as zeros for a folder. */
static gb_status find_single(const char *path, gb_input_watcher watcher, gb_source *source,
                             gb_error *err)
{
    const gb_finder finder = {note_single, source};
    if (gb_is_stdin(path))
        note_single(source, path, NULL, 0);
    else if (gb_is_url(path))
        return gb_remote_find(path, watcher, finder, &(gb_error){0}, err);
    else if (!gb_is_pattern(path) || access(path, F_OK) == 0)
        return gb_disk_find(path, finder, err);
    return GB_OK;
}

gb_status feed_check(const char *path, gb_error *err)
{
    GB_AUTO(gb_source_release) gb_source source = {0};
    return gb_is_url(path) ? GB_OK : find_single(path, (gb_input_watcher){0}, &source, err);
}

static gb_status read_input(feed *self, gb_error *err)
{
    enum { PIPE_BYTES = 1 << 20 };
    GB_AUTO(gb_source_release) gb_source source = {0};
    GB_TRY(find_single(self->input, self->files.options.watcher, &source, err));
    if (!source.path)
        return follow_folder(self, err);
    self->files.is_pipe = !source.version;
    if (gb_is_stdin(source.path)) /* so that the writer goes on while a chunk is parsed */
        fcntl(STDIN_FILENO, F_SETPIPE_SZ, PIPE_BYTES);
    if (self->files.is_pipe)
        return file_read(&self->files, source, &(file_place){0}, &(bool){false}, &(bool){false},
                         err);
    const char *slash = strrchr(source.name, '/');
    found_file file = describe(self, source, slash ? slash + 1 : source.name);
    return file.place.done == file.stamp ? GB_OK : read_file(self, &file, &(bool){false}, err);
}

void feed_wake(const stream_intake *intake)
{
    const char *path = intake->run.inputs.items[0];
    struct stat info;
    const bool is_named_pipe = stat(path, &info) == 0 && S_ISFIFO(info.st_mode);
    const int fd = is_named_pipe ? open(path, O_WRONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd >= 0)
        close(fd);
}

void *feed_run(void *intake)
{
    GB_AUTO(end_feed) feed self = {intake, .files = {intake}};
    const training *run = &self.intake->run;
    self.input = run->inputs.items[0];
    self.files.watcher.outer = (gb_input_watcher){carry_on, &self};
    self.files.options =
        (gb_input_options){gb_chunk_watcher_of(&self.files.watcher),
                           ((const click_run_options *)run->options)->reading.encoding};
    gb_error err;
    intake_end(intake, read_input(&self, &err), &err);
    return NULL;
}
