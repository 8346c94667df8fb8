#include "trainers/trainer.h"

#include "common/system/process.h"

#include <inttypes.h>
#include <stdarg.h>

static size_t count_flags(const gb_option *table)
{
    size_t count = 0;
    while (table && table[count].name)
        count++;
    return count;
}

void training_add_flags(training *run, const gb_option *table)
{
    const size_t old = count_flags(run->flags), added = count_flags(table) + 1;
    run->flags = gb_resize(run->flags, old + added, sizeof *table);
    memcpy(run->flags + old, table, added * sizeof *table);
}

gb_option *training_flag(const training *run, const char *name)
{
    gb_option *flag = run->flags;
    while (flag->name && strcmp(flag->name, name) != 0)
        flag++;
    return flag->name ? flag : NULL;
}

gb_status training_spread(training *run, const char *stage, gb_node settings, uint64_t tasks,
                          gb_node results, gb_error *err)
{
    return run->spread(run, &(stage_order){stage, settings, tasks}, results, err);
}

__attribute__((format(printf, 3, 0))) static void say(const training *run, bool stays,
                                                      const char *format, va_list args)
{
    char text[512];
    vsnprintf(text, sizeof text, format, args);
    if (run->say)
        run->say(run->listener, text, stays);
}

void training_limit_workers(training *run, uint64_t most, gb_node settings)
{
    if (training_flag(run, "mode")->source != GB_FROM_DEFAULT ||
        training_flag(run, "staleness")->source != GB_FROM_DEFAULT)
        return;
    gb_put_u64(settings, "most_workers", most);
    run->workers = GB_MIN(run->workers, most);
}

void training_note(const training *run, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say(run, true, format, args);
    va_end(args);
}

bool training_update(const training *run, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    say(run, false, format, args);
    va_end(args);
    return !gb_stop_signal();
}

static gb_status create(training *run, gb_msg *request, bool is_model, uint64_t *object,
                        gb_msg **reply, gb_error *err)
{
    GB_AUTO_MSG *description = NULL;
    GB_TRY(run->create(run, request, is_model, &description, err));
    gb_reader in = gb_read(gb_root(description), err);
    *object = gb_need_u64(&in, "object", 1, UINT64_MAX);
    if (reply)
        *reply = GB_MOVE(description);
    return in.status;
}

gb_status training_create(training *run, gb_msg *request, uint64_t *object, gb_msg **reply,
                          gb_error *err)
{
    return create(run, request, false, object, reply, err);
}

gb_status training_create_model(training *run, gb_msg *request, uint64_t *model, gb_error *err)
{
    GB_AUTO(gb_free) char *name = gb_format("errors-%016" PRIx64, gb_entropy());
    return create(run, request ? request : gb_request_named("create_model", name), true, model,
                  NULL, err);
}
