#include "common/log.h"

#include "protocol/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

static char program_name[64] = "gradbus";
static gb_log_level least_level = GB_LOG_INFO;

void gb_log_setup(const char *program, bool quiet)
{
    snprintf(program_name, sizeof program_name, "%s", program);
    least_level = quiet ? GB_LOG_WARNING : GB_LOG_INFO;
}

void gb_log(gb_log_level level, const char *format, ...)
{
    static const char *const labels[] = {"", "warning: ", "error: "};
    if (level < least_level)
        return;
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    gb_text_make_printable(text);

    char stamp[32];
    struct tm utc;
    const time_t now = time(NULL);
    strftime(stamp, sizeof stamp, "%FT%TZ", gmtime_r(&now, &utc));
    fprintf(stderr, "%s %s: %s%s\n", stamp, program_name, labels[level], text);
}
