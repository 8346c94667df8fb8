#include "common/base/error.h"

#include "common/base/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const status_names[] = {
    [GB_OK] = "ok",
    [GB_MALFORMED] = "malformed",
    [GB_UNSUPPORTED_VERSION] = "unsupported_version",
    [GB_UNKNOWN_OP] = "unknown_op",
    [GB_UNKNOWN_FUNCTION] = "unknown_function",
    [GB_INVALID_ARGUMENT] = "invalid_argument",
    [GB_OUT_OF_RANGE] = "out_of_range",
    [GB_SHAPE_MISMATCH] = "shape_mismatch",
    [GB_NOT_FOUND] = "not_found",
    [GB_ALREADY_EXISTS] = "already_exists",
    [GB_UNSUPPORTED] = "unsupported",
    [GB_OVERFLOW] = "overflow",
    [GB_LIMIT_EXCEEDED] = "limit_exceeded",
    [GB_OUT_OF_MEMORY] = "out_of_memory",
    [GB_WRONG_CLUSTER] = "wrong_cluster",
    [GB_SESSION_EXPIRED] = "session_expired",
    [GB_DATA_LOST] = "data_lost",
    [GB_SEQUENCE_GAP] = "sequence_gap",
    [GB_STALE_MAP] = "stale_map",
    [GB_UNAVAILABLE] = "unavailable",
    [GB_DISK_FULL] = "disk_full",
    [GB_IO_ERROR] = "io_error",
    [GB_TIMEOUT] = "timeout",
    [GB_INTERRUPTED] = "interrupted",
    [GB_FAILED] = "failed",
    [GB_PERMISSION_DENIED] = "permission_denied",
    [GB_NOT_MEMBER] = "not_member",
    [GB_MOVED] = "moved",
};

enum { STATUS_COUNT = sizeof status_names / sizeof *status_names };

const char *gb_status_name(gb_status code)
{
    return status_names[(size_t)code < STATUS_COUNT ? code : GB_FAILED];
}

gb_status gb_status_from_name(const char *name)
{
    for (size_t code = GB_OK + 1; code < STATUS_COUNT; code++)
        if (strcmp(name, status_names[code]) == 0)
            return (gb_status)code;
    return GB_FAILED;
}

bool gb_status_is_retryable(gb_status code)
{
    return code == GB_SEQUENCE_GAP || code == GB_STALE_MAP || code == GB_UNAVAILABLE ||
           code == GB_DISK_FULL;
}

/* Arguments may point into `err`, so the sentence is put together elsewhere. */
__attribute__((format(printf, 4, 0))) static void
compose(gb_error *err, gb_status code, const char *cause, const char *format, va_list args)
{
    gb_error fresh = {.code = code};
    vsnprintf(fresh.text, sizeof fresh.text, format, args);
    const size_t used = strlen(fresh.text);
    if (cause)
        snprintf(fresh.text + used, sizeof fresh.text - used, ": %.*s",
                 (int)(sizeof fresh.text - 3), cause);
    gb_text_make_printable(fresh.text);
    *err = fresh;
}

void gb_error_set(gb_error *err, gb_status code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, code, NULL, format, args);
    va_end(args);
}

gb_status gb_fail_errno(gb_error *err, const char *format, ...)
{
    const int cause = errno;
    gb_status code = cause == ENOMEM ? GB_OUT_OF_MEMORY : GB_IO_ERROR;
    if (cause == ENOSPC || cause == EDQUOT || cause == EFBIG)
        code = GB_DISK_FULL;
    va_list args;
    va_start(args, format);
    compose(err, code, strerror(cause), format, args);
    va_end(args);
    return code;
}

gb_status gb_explain(gb_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    compose(err, err->code, err->text, format, args);
    va_end(args);
    return err->code;
}

gb_status gb_error_take(gb_error *kept, gb_error *err)
{
    const gb_status code = kept->code;
    if (code != GB_OK)
        *err = *kept;
    kept->code = GB_OK;
    return code;
}
