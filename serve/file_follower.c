/* Follows a path, whether its file is renamed into place, linked there, or written in place. */
#include "common/base/clock.h"
#include "serve/follower.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

/* After a failure that may not be the file's fault, such as a lack of memory. */
enum { RETRY_MS = 5000 };

/* Any write or replacement changes it. */
typedef struct {
    uint64_t device, inode, size;
    struct timespec modified, changed;
} stamp;

typedef struct {
    follower base;
    stamp seen, tried; /* at the last look, and when it was last read */
    gb_error outcome;  /* of that reading */
    int64_t tried_ms;
} file_follower;

static bool is_same(const stamp *one, const stamp *other)
{
    return memcmp(one, other, sizeof *one) == 0;
}

static gb_status stamp_of(const char *path, stamp *found, gb_error *err)
{
    struct stat info;
    GB_TRY(gb_model_check_path(path, err));
    if (stat(path, &info) != 0)
        return gb_fail_errno(err, "can't read %s", path);
    if (!S_ISREG(info.st_mode))
        return gb_fail(err, GB_UNSUPPORTED, "%s is not a regular file", path);
    *found = (stamp){info.st_dev, info.st_ino, (uint64_t)info.st_size, info.st_mtim, info.st_ctim};
    return GB_OK;
}

static bool is_remote(const struct statfs *system)
{
    const uint32_t nfs = 0x6969, cifs = 0xFF534D42, smb2 = 0xFE534D42;
    const uint32_t type = (uint32_t)system->f_type;
    return type == nfs || type == cifs || type == smb2;
}

/* Half of a file may well look whole, and its writer may pause for any time. The kernel refuses a
 * lease while the file is open for writing. It tells only the file's owner, and of local writers.
 */
static bool is_being_written(const char *path)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const bool is_refused = fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
    struct statfs system;
    /* A network file system refuses a lease for other reasons too. */
    const bool is_sure = is_refused && fstatfs(fd, &system) == 0 && !is_remote(&system);
    if (fd >= 0)
        close(fd);
    return is_sure;
}

static gb_status take_file(file_follower *own, gb_error *err)
{
    model_slot *slot = own->base.slot;
    GB_AUTO(served_model_release) served_model *model = NULL;
    gb_status status = served_model_read(own->base.settings, &model, err);
    stamp after = {0};
    if (stamp_of(own->base.settings->model, &after, &(gb_error){0}) != GB_OK ||
        !is_same(&after, &own->seen))
        return GB_OK; /* what was read may be a mixture, so the next look starts over */
    if (status == GB_OK)
        status = model_slot_check_successor(slot, model, err);
    if (status == GB_OK)
        model_slot_fill(slot, model);
    else if (!is_same(&own->tried, &own->seen))
        model_slot_count_refusal(slot);
    own->tried = own->seen;
    own->tried_ms = gb_now_ms();
    own->outcome = status == GB_OK ? (gb_error){0} : *err;
    return status;
}

static gb_status look(follower *self, gb_error *err)
{
    file_follower *own = (file_follower *)self;
    const char *path = self->settings->model;
    stamp now = {0};
    GB_TRY(stamp_of(path, &now, err));
    const gb_status last = own->outcome.code;
    const bool may_pass = last == GB_OUT_OF_MEMORY || last == GB_IO_ERROR;
    if (is_same(&now, &own->tried) && !(may_pass && gb_now_ms() - own->tried_ms > RETRY_MS)) {
        model_slot_set_outdated(self->slot, last != GB_OK);
        *err = own->outcome;
        return last;
    }
    const bool has_settled = is_same(&now, &own->seen);
    own->seen = now;
    if (!self->slot->model)
        return take_file(own, err);
    model_slot_set_outdated(self->slot, true);
    if (!has_settled) {
        *err = self->slot->record.problem;
        return err->code;
    }
    return is_being_written(path)
               ? gb_fail(err, GB_UNAVAILABLE, "%s is still open for writing", path)
               : take_file(own, err);
}

follower *file_follower_new(const serve_settings *settings, model_slot *slot)
{
    signal(SIGIO, SIG_IGN); /* which a writer's open would send during the moment of a lease */
    file_follower *own = gb_alloc(1, sizeof *own);
    own->base = (follower){settings, slot, look};
    return &own->base;
}
