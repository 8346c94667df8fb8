#include "serve/routes.h"

#include "common/base/clock.h"
#include "common/system/json.h"
#include "serve/health.h"
#include "serve/live_tables.h"
#include "serve/openapi.h"
#include "serve/queries.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio_ext.h>
#include <stdlib.h>

/* How long a request waits for the successor of tables that were dropped under it. */
enum { SUCCESSOR_PATIENCE_MS = 2000 };

typedef gb_status page(router *self, exchange *now, FILE *out, gb_error *err);

typedef struct route {
    const char *path, *name;
    model_query *query; /* of a POST */
    page *show;         /* of a GET */
    bool is_public;
} route;

static gb_status check_ready(router *self, gb_error *err)
{
    slot_record record;
    GB_AUTO(served_model_release) served_model *model = model_slot_share(self->slot, &record);
    if (!model)
        return gb_fail(err, GB_UNAVAILABLE, "waiting for the model: %s", record.problem.text);
    return self->is_stopping ? gb_fail(err, GB_UNAVAILABLE, "stopping") : GB_OK;
}

static gb_status show_health(router *self, exchange *now, FILE *out, gb_error *err)
{
    GB_AUTO_MSG *health = gb_msg_new();
    gb_put_str(gb_root(health), "status",
               self->is_stopping                 ? "stopping"
               : check_ready(self, err) == GB_OK ? "ok"
                                                 : "waiting");
    if (now->is_allowed)
        health_describe(self->slot, gb_root(health));
    gb_json_print(gb_root(health), out);
    return GB_OK;
}

static gb_status show_readiness(router *self, exchange *now, FILE *out, gb_error *err)
{
    now->status = check_ready(self, err) == GB_OK ? 200 : 503;
    return show_health(self, now, out, err);
}

static gb_status show_metrics(router *self, exchange *now, FILE *out, gb_error *err)
{
    gb_site_state state = {.reports = (char *[GB_REPORT_KINDS]){0}};
    state.obstacle.code = check_ready(self, err);
    const gb_site_response common = gb_site_metrics(&self->access->site, &state);
    now->type = common.type;
    fputs(common.body, out);
    free(common.body);
    gb_exposition text = {out};
    health_expose(self->slot, &text);
    gb_expose(&text, GB_GAUGE, "connections", "Open connections.", (double)self->connections);
    gb_expose(&text, GB_COUNTER, "slow_connections_total",
              "Connections that were closed for taking too long over a request or its answer.",
              (double)self->timeouts);
    pthread_mutex_lock(&self->tally_lock);
    gb_expose_family(&text, GB_COUNTER, "requests_total", "Requests served, by their outcome.");
    gb_tally_expose_counts(self->tally, &text);
    gb_expose_family(&text, GB_HISTOGRAM, "request_duration_seconds",
                     "Time from a request's head to its answer.");
    gb_tally_expose_durations(self->tally, &text);
    pthread_mutex_unlock(&self->tally_lock);
    return GB_OK;
}

static gb_status show_description(router *self, exchange *now, FILE *out, gb_error *err)
{
    (void)now;
    GB_AUTO(served_model_release) served_model *model = model_slot_share(self->slot, NULL);
    if (!model)
        return gb_fail(err, GB_UNAVAILABLE, "waiting for the model");
    openapi_print(model, self->access->tokens.count > 0, out);
    return GB_OK;
}

static const route routes[] = {
    {"/predict", "predict", query_predict},
    {"/recommend", "recommend", query_recommend},
    {"/similar", "similar", query_similar},
    {"/healthz", "healthz", .show = show_health, .is_public = true},
    {"/readyz", "readyz", .show = show_readiness, .is_public = true},
    {"/metrics", "metrics", .show = show_metrics},
    {"/openapi.json", "openapi", .show = show_description},
};

void router_init(router *self, const serve_settings *settings, model_slot *slot,
                 const access_rules *access)
{
    *self = (router){settings, slot, access, .tally_lock = PTHREAD_MUTEX_INITIALIZER,
                     .tally = gb_tally_new()};
    sem_init(&self->turns, 0, (unsigned)settings->threads);
    for (size_t i = 0; i < GB_COUNT(routes); i++)
        gb_tally_row(self->tally, routes[i].name);
    gb_tally_row(self->tally, "unknown");
}

void router_clear(router *self)
{
    sem_destroy(&self->turns);
    gb_tally_destroy(&self->tally);
}

static void count(router *self, const exchange *now, gb_status outcome)
{
    const size_t row = now->route ? (size_t)(now->route - routes) : GB_COUNT(routes);
    const double seconds = gb_now_seconds() - now->started;
    pthread_mutex_lock(&self->tally_lock);
    gb_tally_count_code(self->tally, (uint32_t)row, outcome, seconds);
    pthread_mutex_unlock(&self->tally_lock);
}

static unsigned status_for(const router *self, gb_status code)
{
    switch (code) {
    case GB_PERMISSION_DENIED:
        return self->access->tokens.count > 0 ? 401 : 403;
    case GB_NOT_FOUND:
    case GB_UNKNOWN_OP:
        return 404;
    case GB_LIMIT_EXCEEDED:
        return 413;
    case GB_UNAVAILABLE:
    case GB_OUT_OF_MEMORY:
        return 503;
    case GB_FAILED:
    case GB_IO_ERROR:
        return 500;
    default:
        return 400;
    }
}

void router_refuse(router *self, const gb_error *reason, exchange *now)
{
    GB_AUTO_MSG *refusal = gb_refusal_new(reason);
    GB_AUTO(gb_free) char *text = gb_json_text(gb_root(refusal));
    free(now->body);
    now->body = gb_format("%s\n", text);
    now->size = strlen(now->body);
    now->status = now->allow ? 405 : status_for(self, reason->code);
    now->type = "application/json";
    count(self, now, reason->code);
}

static gb_status admit(router *self, const serve_request *request, bool is_crowded, exchange *now,
                       gb_error *err)
{
    const route *found = now->route;
    now->is_allowed = access_check(self->access, request, err) == GB_OK;
    if (!now->is_allowed && !(found && found->is_public))
        return err->code;
    if (!found)
        return gb_fail(err, GB_UNKNOWN_OP, "there is no such path; /openapi.json lists them");
    const char *method = request->head.method;
    if (found->query ? strcmp(method, "POST") != 0 : !gb_site_allows(method)) {
        now->allow = found->query ? "POST" : "GET, HEAD";
        return gb_fail(err, GB_UNSUPPORTED, "%s takes only %s", found->path, now->allow);
    }
    if (is_crowded && !found->is_public)
        return gb_fail(err, GB_UNAVAILABLE, "the server has its limit of %" PRIu64 " connections",
                       self->settings->max_connections);
    return GB_OK;
}

void router_begin(router *self, const serve_request *request, bool is_crowded, exchange *now)
{
    now->started = gb_now_seconds();
    for (size_t i = 0; i < GB_COUNT(routes) && !now->route; i++)
        now->route = strcmp(request->head.path, routes[i].path) == 0 ? &routes[i] : NULL;
    gb_error err;
    if (admit(self, request, is_crowded, now, &err) != GB_OK)
        router_refuse(self, &err, now);
}

/* Writes to an exchange's body. */
typedef struct {
    exchange *now;
    size_t capacity;
    bool is_full;
} body_writer;

static ssize_t append(void *context, const char *data, size_t size)
{
    body_writer *writer = context;
    exchange *now = writer->now;
    if ((writer->is_full |= size > SERVE_MOST_ANSWER_BYTES - now->size))
        return 0;
    if (now->size + size > writer->capacity) {
        writer->capacity = GB_MAX(2 * now->size, now->size + size);
        now->body = gb_resize(now->body, writer->capacity, 1);
    }
    memcpy(now->body + now->size, data, size);
    now->size += size;
    return (ssize_t)size;
}

/* `model` is NULL for a page. */
static gb_status write_answer(router *self, served_model *model, gb_view body, exchange *now,
                              gb_error *err)
{
    gb_free(&now->body);
    now->size = 0;
    body_writer writer = {now};
    FILE *out = gb_allocated(fopencookie(&writer, "w", (cookie_io_functions_t){.write = append}));
    __fsetlocking(out, FSETLOCKING_BYCALLER);
    const gb_status status = model ? now->route->query(model, body, out, &now->note, err)
                                   : now->route->show(self, now, out, err);
    fclose(out);
    return writer.is_full ? gb_fail(err, GB_LIMIT_EXCEEDED,
                                    "the answer would be over the limit of %d MiB; send fewer rows",
                                    SERVE_MOST_ANSWER_BYTES >> 20)
                          : status;
}

/* A model that is read from the shards fails from the moment that another takes its name. */
static bool await_successor(router *self, served_model **model)
{
    const int64_t gone_ms = (*model)->tables ? live_tables_state((*model)->tables).gone_ms : 0;
    for (; gone_ms; poll(NULL, 0, 5)) {
        served_model *latest = model_slot_share(self->slot, NULL);
        if (latest->tables != (*model)->tables) {
            served_model_release(model);
            *model = latest;
            return true;
        }
        served_model_release(&latest);
        if (gb_now_ms() - gone_ms > SUCCESSOR_PATIENCE_MS)
            break;
    }
    return false;
}

static gb_status ask_model(router *self, gb_view body, exchange *now, gb_error *err)
{
    slot_record record;
    GB_AUTO(served_model_release) served_model *model = model_slot_share(self->slot, &record);
    if (!model)
        return gb_fail(err, GB_UNAVAILABLE, "waiting for the model: %s", record.problem.text);
    const gb_status status = write_answer(self, model, body, now, err);
    return status == GB_UNAVAILABLE && await_successor(self, &model)
               ? write_answer(self, model, body, now, err)
               : status;
}

static gb_status answer_query(router *self, gb_view body, exchange *now, gb_error *err)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (time_t)GB_MAX(self->settings->request_timeout / 2, 1);
    while (sem_timedwait(&self->turns, &until) != 0)
        if (errno != EINTR)
            return gb_fail(err, GB_UNAVAILABLE, "the server is too busy to start on the request");
    const gb_status status = ask_model(self, body, now, err);
    sem_post(&self->turns);
    return status;
}

void router_answer(router *self, gb_view body, exchange *now)
{
    gb_error err;
    now->status = 200;
    now->type = "application/json";
    if ((now->route->query ? answer_query(self, body, now, &err)
                           : write_answer(self, NULL, body, now, &err)) == GB_OK)
        count(self, now, now->status == 200 ? GB_OK : GB_UNAVAILABLE);
    else
        router_refuse(self, &err, now);
}
