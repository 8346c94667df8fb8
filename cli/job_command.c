#include "cli/job_command.h"

#include "cli/messages.h"
#include "cli/report.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/system/process.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LONGEST_BAR = 30, USUAL_COLUMNS = 80 };
static const double terminal_period = 0.1;
static const double plain_period = 5;

/* 0 if stderr is no terminal that can redraw a line. */
static int terminal_columns(void)
{
    const char *type = getenv("TERM");
    struct winsize size;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || (type && strcmp(type, "dumb") == 0))
        return 0;
    return size.ws_col ? size.ws_col : USUAL_COLUMNS;
}

/* For whatever is printed next. */
static void progress_end(progress *display)
{
    if (display->line_open)
        fputs("\r\033[K", stderr);
    display->line_open = false;
}

static bool is_due(progress *display, bool stays)
{
    const double now = gb_now_seconds();
    const bool redraws = cli_messages_are_json() || terminal_columns();
    if (!display->shown_at)
        display->shown_at = now;
    if (!stays && now - display->shown_at < (redraws ? terminal_period : plain_period))
        return false;
    display->shown_at = now;
    return true;
}

static void print_line(progress *display, const char *line, bool stays)
{
    const int columns = terminal_columns();
    GB_AUTO(gb_free) char *text = gb_strdup(line);
    gb_text_make_printable(text);
    if (columns && !stays) {
        fprintf(stderr, "\r%.*s\033[K", columns - 1, text);
        display->line_open = true;
    } else {
        progress_end(display);
        fprintf(stderr, "%s\n", text);
    }
}

static void show(void *listener, const char *line, bool stays)
{
    progress *display = listener;
    if (!is_due(display, stays))
        return;
    if (cli_messages_are_json())
        cli_message_send(cli_message_new(stays ? "note" : "status", line));
    else
        print_line(display, line, stays);
}

static char *format_duration(double seconds)
{
    const long whole = lround(fmin(seconds, 1e9));
    return whole >= 3600 ? gb_format("%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60)
                         : gb_format("%ld:%02ld", whole / 60, whole % 60);
}

static char *format_figures(const progress *display, job_progress now)
{
    const double elapsed = gb_now_seconds() - display->first_at;
    const double speed = (now.share - display->first_share) / elapsed;
    if (!(speed > 0) || isnan(now.error))
        return gb_format("%3.0f%%", floor(100 * now.share));
    const double rate = speed * now.examples;
    GB_AUTO(gb_free) char *time = format_duration(now.last ? elapsed : (1 - now.share) / speed);
    return gb_format("%3.0f%%  %.*f%s %s/s  error %.4f  %s %s", floor(100 * now.share),
                     rate >= 1e6 ? 2 : 0, rate >= 1e6 ? rate / 1e6 : rate, rate >= 1e6 ? "M" : "",
                     now.unit, now.error, time, now.last ? "in all" : "left");
}

static void send_training(job_progress now, const char *figures)
{
    gb_msg *message = cli_message_new("progress", figures);
    gb_put_f64(gb_root(message), "share", now.share);
    gb_put_bool(gb_root(message), "last", now.last);
    cli_message_send(message);
}

static void send_curves(gb_node series)
{
    for (size_t i = 0; i < gb_length(series); i++) {
        gb_msg *message = cli_message_new("curve", NULL);
        gb_put_fields(gb_root(message), gb_item(series, i));
        cli_message_send(message);
    }
}

static void show_training(void *listener, job_progress now)
{
    progress *display = listener;
    if (now.first) {
        display->first_at = gb_now_seconds();
        display->first_share = now.share;
    }
    GB_AUTO(gb_free) char *figures = format_figures(display, now);
    if (cli_messages_are_json()) {
        if (is_due(display, now.last))
            send_training(now, figures);
        return;
    }
    enum { FIGURES_COLUMNS = 52, SHORTEST_BAR = 5 };
    const int length = GB_MIN(terminal_columns() - FIGURES_COLUMNS - 12, LONGEST_BAR);
    char bar[LONGEST_BAR + 4] = "";
    if (length >= SHORTEST_BAR) {
        snprintf(bar, sizeof bar, "[%*s] ", length, "");
        memset(bar + 1, '#', (size_t)(fmin(now.share, 1) * length));
    }
    GB_AUTO(gb_free) char *text = gb_format("Training %s%s", bar, figures);
    show(display, text, now.last);
}

static double figure(gb_node figures, const char *name)
{
    gb_number number;
    return gb_has(figures, name) &&
                   gb_node_number(gb_field(figures, name), &number, &(gb_error){0}) == GB_OK
               ? number.real
               : NAN;
}

/* Such as "  logloss 0.4120 (recent 0.4075)", or nothing. */
static char *format_score(gb_node figures, const char *name)
{
    GB_AUTO(gb_free) char *recent_name = gb_format("recent_%s", name);
    const double all = figure(figures, name), recent = figure(figures, recent_name);
    return isnan(all) ? gb_strdup("")
           : isnan(recent) || recent == all
               ? gb_format("  %s %.4f", name, all)
               : gb_format("  %s %.4f (recent %.4f)", name, all, recent);
}

/* Over the last few seconds, or at the end over all. */
static char *format_speed(progress *display, gb_node figures, bool is_last)
{
    const double rows = figure(figures, "rows"), seconds = figure(figures, "seconds");
    if (is_last)
        display->stream_rows = display->stream_seconds = 0;
    if (seconds - display->stream_seconds >= 2) {
        display->stream_speed = (rows - display->stream_rows) / (seconds - display->stream_seconds);
        display->stream_rows = rows;
        display->stream_seconds = seconds;
    }
    return display->stream_speed >= 1 ? gb_format("  %.0f/s", display->stream_speed)
                                      : gb_strdup("");
}

static bool show_stream(void *listener, gb_node figures, bool is_last)
{
    progress *display = listener;
    if (!is_due(display, is_last || !*display->stream_line))
        return false;
    GB_AUTO(gb_free) char *speed = format_speed(display, figures, is_last);
    GB_AUTO(gb_free)
    char *loss = format_score(figures, gb_has(figures, "rmse") ? "rmse" : "logloss");
    GB_AUTO(gb_free) char *auc = format_score(figures, "auc");
    const double rows = figure(figures, "rows"), bad = figure(figures, "bad_rows");
    GB_AUTO(gb_free) char *skipped = bad > 0 ? gb_format("  %.0f bad", bad) : gb_strdup("");
    GB_AUTO(gb_free)
    char *text =
        gb_format("%.0f row%s%s%s%s%s", rows, rows == 1 ? "" : "s", skipped, loss, auc, speed);
    if (cli_messages_are_json()) {
        gb_msg *message = cli_message_new("stream", text);
        gb_put_fields(gb_root(message), figures);
        cli_message_send(message);
    } else if (display->line_open || strcmp(text, display->stream_line) != 0) {
        print_line(display, text, is_last);
    }
    snprintf(display->stream_line, sizeof display->stream_line, "%s", text);
    return true;
}

void job_command_begin(training_job *job, progress *display)
{
    gb_catch_stop_signals();
    signal(SIGPIPE, SIG_IGN); /* losing the reader of the progress is no reason to lose the model */
    /* Or else the model's file would take the place of a closed stderr, and get the progress. */
    if (fcntl(STDERR_FILENO, F_GETFD) < 0)
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    job->run.say = show;
    job->run.listener = display;
    job->on_progress = show_training;
    job->stream.show = show_stream;
    job->on_curves = cli_messages_are_json() ? send_curves : NULL;
    job->warn = cli_warn;
}

int job_command_end(training_job *job, bool json, gb_status status, const gb_error *err)
{
    progress_end(job->run.listener);
    const int exit_code = cli_exit_code(status, err);
    GB_AUTO_MSG *result = GB_MOVE(job->result);
    job_release(job);
    if (status == GB_OK && json)
        cli_print_json(result);
    else if (status == GB_OK && job->detach)
        printf("%" PRIu64 "\n", job->id);
    else if (status == GB_OK && job->run.output_path)
        printf("Wrote %s\n", job->run.output_path);
    return exit_code;
}
