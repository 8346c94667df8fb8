#include "services/worker/heartbeat.h"

#include "common/base/clock.h"
#include "common/system/log.h"
#include "protocol/reader.h"

enum { SILENCE_MS = 2000 };

void heartbeat_start(heartbeat *beat, const gb_dialer *dialer, const char *merger,
                     const char *worker, gb_monitor *monitor)
{
    *beat = (heartbeat){gb_link_new(dialer, false), monitor, worker};
    gb_link_connect(beat->link, merger, gb_now_ms());
}

void heartbeat_stop(heartbeat *beat)
{
    gb_msg_destroy(&beat->stage_offered);
    gb_link_destroy(&beat->link);
}

static void take_answer(heartbeat *beat, int64_t now_ms)
{
    uint64_t tag;
    GB_AUTO_MSG *reply = gb_link_receive(beat->link, &tag, now_ms);
    if (!reply)
        return;
    beat->waiting = false;
    gb_error err;
    if (gb_reply_status(reply, &err) != GB_OK) {
        if (!beat->warned)
            gb_log(GB_LOG_WARNING, "%s: %s", gb_link_peer(beat->link), err.text);
        beat->warned = true;
        return;
    }
    if (beat->warned || tag == 1)
        gb_log(GB_LOG_INFO, "joined the merger at %s", gb_link_peer(beat->link));
    beat->warned = false;
    beat->joined = true;
    gb_reader in = gb_read(gb_root(reply), &err);
    beat->watched = gb_opt_bool(&in, "watched");
    beat->had_work = beat->work_offered = gb_opt_bool(&in, "work");
    beat->ended_job = gb_opt_bool(&in, "running") ? 0 : beat->asked_about;
    beat->ended_stage = gb_opt_bool(&in, "stage_running") ? 0 : beat->asked_stage;
    gb_msg_destroy(&beat->stage_offered);
    if (gb_is_map(gb_field(in.map, "stage")))
        beat->stage_offered = gb_msg_from(gb_field(in.map, "stage"));
    const gb_array closed = gb_need_array(&in, "closed_files", GB_UINT64);
    beat->closed_files = closed.count ? *(const uint64_t *)closed.data : 0;
}

/* The merger holds back its answer to an idle worker until there is work, and so sets the pace.
 * Work that is there but not for this worker must not make it spin. */
static int64_t next_beat_ms(const heartbeat *beat)
{
    enum { BUSY_MS = 500, REFUSED_MS = 100, IDLE_MS = 5 };
    return beat->sent_ms + (beat->job || beat->stage         ? BUSY_MS
                            : beat->had_work || beat->warned ? REFUSED_MS
                                                             : IDLE_MS);
}

static void look(heartbeat *beat, bool idle, int64_t now_ms)
{
    beat->looked_ms = now_ms;
    if (beat->waiting)
        take_answer(beat, now_ms);
    const bool has_news = idle && (beat->work_offered || beat->stage_offered);
    if (!beat->waiting && !has_news && now_ms >= next_beat_ms(beat)) {
        gb_msg *request = gb_request_new("worker_heartbeat");
        gb_put_str(gb_root(request), "worker", beat->worker);
        gb_put_bool(gb_root(request), "sync", false); /* a slow disk must not end the lease */
        beat->asked_about = beat->job ? beat->job : beat->open_job;
        gb_put_u64(gb_root(request), "job", beat->asked_about);
        beat->asked_stage = beat->stage;
        gb_put_u64(gb_root(request), "stage", beat->stage);
        gb_put_u64(gb_root(request), "threads", beat->threads);
        gb_put_bool(gb_root(request), "idle", idle && beat->joined && !beat->warned);
        if (beat->files)
            gb_put_u64(gb_put_list(gb_root(request), "files"), NULL, beat->files);
        if (beat->watched)
            gb_load_read(&beat->meter, gb_root(request), now_ms);
        gb_link_send(beat->link, ++beat->sent, request, now_ms);
        beat->sent_ms = now_ms;
        beat->waiting = true;
    }
    gb_link_advance(beat->link, now_ms);
    const gb_error *denial = gb_link_take_denial(beat->link);
    if (denial) {
        gb_log(GB_LOG_ERROR, "%s", denial->text);
        beat->warned = true;
    }
    if (beat->waiting && !beat->warned && now_ms - beat->sent_ms > SILENCE_MS) {
        gb_log(GB_LOG_WARNING, "waiting for the merger at %s", gb_link_endpoint(beat->link));
        beat->warned = true;
    }
    gb_monitor_advance(beat->monitor, now_ms);
}

void heartbeat_advance(heartbeat *beat)
{
    const int64_t now_ms = gb_now_ms();
    if (now_ms - beat->looked_ms >= GB_LINK_STEP_MS)
        look(beat, false, now_ms);
}

void heartbeat_idle(heartbeat *beat)
{
    zmq_pollitem_t item;
    if (gb_link_poll_item(beat->link, &item))
        zmq_poll(&item, 1, GB_LINK_STEP_MS);
    else
        zmq_poll(&item, 0, GB_MAX(next_beat_ms(beat) - gb_now_ms(), 1));
    look(beat, true, gb_now_ms());
}

static gb_status check_ready(void *state, int64_t now_ms, gb_error *err)
{
    (void)now_ms;
    const heartbeat *beat = state;
    if (beat->warned || !beat->joined)
        return gb_fail(err, GB_UNAVAILABLE, "waiting for the merger at %s",
                       gb_link_endpoint(beat->link));
    return GB_OK;
}

static void expose(void *state, gb_exposition *text, int64_t now_ms)
{
    (void)now_ms;
    gb_expose(text, GB_GAUGE, "worker_job", "The job that the worker has a task of, or 0.",
              (double)((const heartbeat *)state)->job);
}

const gb_subject heartbeat_subject = {check_ready, expose};
