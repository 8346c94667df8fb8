#include "common/storage/crash_notes.h"

#include "common/system/file.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "GBCRASHS"

/* A note needs no checksum of its own, since a damaged one matches no record. */
typedef struct {
    uint64_t position;
    uint64_t payload_check;
    uint64_t last;
} note;

struct gb_crash_notes {
    int fd;
    note *notes;
    size_t count;
};

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
static struct sigaction earlier_actions[NSIG];

static _Thread_local const gb_crash_notes *volatile armed;
static _Thread_local volatile note armed_note;

static off_t offset_of_note(size_t index)
{
    return (off_t)(sizeof(gb_preamble) + index * sizeof(note));
}

static void on_fatal_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    const bool sent = info->si_code <= 0;
    if (armed && (!sent || info->si_pid == getpid())) {
        const note crash = armed_note;
        if (pwrite(armed->fd, &crash, sizeof crash, offset_of_note(armed->count)) > 0)
            fdatasync(armed->fd);
    }
    /* A fault happens again on return, and goes to the default action or to a sanitizer. */
    sigaction(number, &earlier_actions[number], NULL);
    if (sent || number == SIGTRAP)
        raise(number);
}

static void catch_fatal_signals(void)
{
    static char spare_stack[64 << 10]; /* for a crash that is a stack overflow */
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    const struct sigaction ours = {.sa_sigaction = on_fatal_signal,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t i = 0; i < GB_COUNT(fatal_signals); i++) {
        struct sigaction earlier;
        if (sigaction(fatal_signals[i], &ours, &earlier) == 0 &&
            earlier.sa_sigaction != on_fatal_signal)
            earlier_actions[fatal_signals[i]] = earlier;
    }
}

static gb_status read_notes(gb_crash_notes *notes, const char *path, gb_error *err)
{
    struct stat info;
    if (fstat(notes->fd, &info) != 0)
        return gb_fail_errno(err, "can't read %s", path);
    GB_TRY(gb_preamble_check(notes->fd, path, MAGIC, err));
    notes->count = ((size_t)info.st_size - sizeof(gb_preamble)) / sizeof(note);
    notes->notes = gb_alloc(notes->count, sizeof(note));
    return gb_read_at(notes->fd, path, notes->notes, notes->count * sizeof(note),
                      sizeof(gb_preamble), err);
}

gb_status gb_crash_notes_open(const char *directory, uint64_t oldest, gb_crash_notes **notes,
                              gb_error *err)
{
    GB_AUTO(gb_free) char *path = gb_format("%s/crashes", directory);
    GB_AUTO(gb_crash_notes_destroy) gb_crash_notes *fresh = gb_alloc(1, sizeof *fresh);
    fresh->fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fresh->fd < 0)
        return gb_fail_errno(err, "can't write %s", path);
    const gb_status status = read_notes(fresh, path, err);
    if (status != GB_OK && status != GB_MALFORMED)
        return status;
    bool needed = false;
    for (size_t i = 0; i < fresh->count; i++)
        needed |= fresh->notes[i].position >= oldest;
    if (status == GB_MALFORMED || (fresh->count > 0 && !needed)) {
        const gb_preamble preamble = gb_preamble_of(MAGIC, GB_FIRST_FORMAT);
        fresh->count = 0;
        GB_TRY(gb_write_at(fresh->fd, path, &preamble, sizeof preamble, 0, err));
        if (ftruncate(fresh->fd, sizeof preamble) != 0)
            return gb_fail_errno(err, "can't shorten %s", path);
    }
    catch_fatal_signals();
    *notes = GB_MOVE(fresh);
    return GB_OK;
}

void gb_crash_notes_destroy(gb_crash_notes **notesp)
{
    gb_crash_notes *notes = *notesp;
    if (!notes)
        return;
    gb_crash_notes_disarm();
    if (notes->fd >= 0)
        close(notes->fd);
    free(notes->notes);
    gb_free(notesp);
}

gb_crash_count gb_crash_notes_count(const gb_crash_notes *notes, const gb_frame *record)
{
    gb_crash_count count = {0};
    for (size_t i = 0; i < notes->count; i++) {
        const note *crash = &notes->notes[i];
        if (crash->position == record->position && crash->payload_check == record->payload_check) {
            count.all++;
            count.as_last += crash->last == 1;
        }
    }
    return count;
}

void gb_crash_notes_arm(const gb_crash_notes *notes, const gb_frame *record, bool last)
{
    armed_note = (note){record->position, record->payload_check, last};
    armed = notes;
}

void gb_crash_notes_disarm(void)
{
    armed = NULL;
}
