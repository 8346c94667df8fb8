#include "trainers/stream/intake.h"

#include "common/base/clock.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <xxhash.h>

enum {
    /* The longer a round, the fewer keys it moves for each row, and the later a row counts. */
    ROUND_MS = 100,
    BUSY_ROUND_MS = 300,
    BUSY_ROWS = 20000,
    ROUND_ENTRIES = 6 << 20,
    ROUND_ROWS = 500000,
    ROUND_KEYS = 400000,
    ROUND_FLOATS = 8 << 20,
    WARNINGS_AT_ONCE = 20,
    WARNING_MS = 5000,
    REMEMBERED_WARNINGS = 4096,
};

static void keep_note(void *listener, const char *text, bool stays)
{
    (void)stays;
    gb_list_append(&((stream_intake *)listener)->said, gb_strdup(text));
}

/* Unless one with the same `gist` has been shown. */
static void warn_once(stream_intake *intake, const char *text, const char *gist)
{
    const int64_t now = gb_now_ms();
    intake->allowance =
        fmin(intake->allowance + (double)(now - intake->warned_ms) / WARNING_MS, WARNINGS_AT_ONCE);
    intake->warned_ms = now;
    const uint64_t hash = XXH3_64bits(gist, strlen(gist));
    if (intake->heard.count >= REMEMBERED_WARNINGS)
        gb_key_set_empty(&intake->heard);
    if (intake->allowance < 1 || gb_key_set_find(&intake->heard, hash) != GB_NO_KEY ||
        gb_key_set_reserve(&intake->heard, 1, &(gb_error){0}) != GB_OK)
        return;
    gb_key_set_add(&intake->heard, hash);
    intake->allowance--;
    keep_note(intake, text, true);
}

/* Each chunk has a reader of its own, which says the same of another line. */
void intake_hear(void *context, const char *text)
{
    const char *line = strstr(text, ", line "), *gist = line ? strstr(line, ": ") : NULL;
    warn_once(context, text, gist ? gist : text);
}

void intake_warn(stream_intake *intake, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    warn_once(intake, text, text);
}

void intake_init(stream_intake *intake, const training *run)
{
    *intake = (stream_intake){*run, .design = {&intake->run}, .allowance = WARNINGS_AT_ONCE};
    intake->run.say = keep_note;
    intake->run.listener = intake;
    pthread_mutex_init(&intake->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&intake->changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

void intake_clear(stream_intake *intake)
{
    design_clear(&intake->design);
    places_clear(&intake->places);
    round_clear(&intake->round);
    gb_list_clear(&intake->said, free);
    gb_key_set_clear(&intake->heard);
    pthread_cond_destroy(&intake->changed);
    pthread_mutex_destroy(&intake->lock);
}

static bool is_full(const stream_intake *intake)
{
    const stream_round *round = &intake->round;
    return round->batch.row_count >= ROUND_ROWS || round->batch.entry_count >= ROUND_ENTRIES ||
           round->key_count >= ROUND_KEYS ||
           round->key_count * (3 + 2 * intake->design.model.recipe.dim) >= ROUND_FLOATS;
}

static bool is_open(const stream_intake *intake)
{
    return intake->opened_ms && intake->design.exists && !intake->is_relearning;
}

static int64_t due_ms(const stream_intake *intake)
{
    return intake->opened_ms +
           (intake->round.batch.row_count >= BUSY_ROWS ? BUSY_ROUND_MS : ROUND_MS);
}

static bool is_due(const stream_intake *intake)
{
    if (intake->has_ended || is_full(intake))
        return intake->opened_ms && intake->design.exists;
    return is_open(intake) && gb_now_ms() >= due_ms(intake);
}

void intake_lock(stream_intake *intake)
{
    pthread_mutex_lock(&intake->lock);
}

void intake_unlock(stream_intake *intake, bool news)
{
    if (news && !intake->opened_ms)
        intake->opened_ms = gb_now_ms();
    /* The other thread would never get the lock from a feed that takes it again at once. */
    while (!intake->is_abandoned && is_due(intake) && (intake->is_wanted || is_full(intake))) {
        pthread_cond_broadcast(&intake->changed);
        pthread_cond_wait(&intake->changed, &intake->lock);
    }
    pthread_mutex_unlock(&intake->lock);
}

void intake_end(stream_intake *intake, gb_status status, const gb_error *err)
{
    intake_lock(intake);
    intake->has_ended = true;
    if (status != GB_OK && status != GB_INTERRUPTED)
        intake->failure = *err;
    pthread_cond_broadcast(&intake->changed);
    pthread_mutex_unlock(&intake->lock);
}

void intake_abandon(stream_intake *intake)
{
    intake_lock(intake);
    intake->is_abandoned = true;
    intake->is_stopping = true;
    pthread_cond_broadcast(&intake->changed);
    pthread_mutex_unlock(&intake->lock);
}

static void swap_rounds(stream_intake *intake, stream_round *taken)
{
    stream_design *design = &intake->design;
    const stream_round spare = *taken;
    *taken = intake->round;
    intake->round = (stream_round){spare.batch, spare.set};
    intake->round.batch.row_count = intake->round.batch.entry_count = 0;
    intake->opened_ms = 0;
    taken->notes = spare.notes;
    gb_msg_destroy(&taken->notes);
    taken->notes = gb_msg_new();
    design_write(design, design->has_changed, gb_root(taken->notes));
    places_write(&intake->places, false, gb_root(taken->notes));
    taken->recipe = design->model.recipe;
    taken->row_features = design->row_features;
    taken->scaling = (gb_scaling){.target = design->model.scaling.target};
    taken->batch.scaling = &taken->scaling;
    taken->bad_rows = intake->bad_rows;
    taken->bad_files = intake->bad_files;
}

intake_outcome intake_take(stream_intake *intake, const training *run, stream_round *round)
{
    intake->is_wanted = true;
    intake_lock(intake);
    if (!is_due(intake) && !intake->has_ended) {
        const int64_t until = is_open(intake) ? due_ms(intake) : gb_now_ms() + ROUND_MS;
        pthread_cond_timedwait(&intake->changed, &intake->lock,
                               &(struct timespec){until / 1000, until % 1000 * 1000000});
    }
    const intake_outcome outcome = is_due(intake)      ? INTAKE_ROUND
                                   : intake->has_ended ? INTAKE_ENDED
                                                       : INTAKE_NOTHING;
    if (outcome == INTAKE_ROUND)
        swap_rounds(intake, round);
    gb_list said = intake->said;
    intake->said = (gb_list){0};
    intake->is_wanted = false;
    pthread_cond_broadcast(&intake->changed);
    pthread_mutex_unlock(&intake->lock);
    for (size_t i = 0; i < said.count; i++)
        training_note(run, "%s", (const char *)said.items[i]);
    gb_list_clear(&said, free);
    return outcome;
}
