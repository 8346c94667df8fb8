#include "serve/serve.h"

#include "common/system/capacity.h"
#include "common/system/log.h"
#include "common/system/process.h"
#include "serve/follower.h"
#include "serve/http.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>

typedef struct {
    model_slot slot;
    follower *source;
    atomic_bool is_ending, has_failed;
    gb_error failure;
} serving;

static void end_serving(serving *self)
{
    if (self->source->release)
        self->source->release(self->source);
    free(self->source);
    served_model_release(&self->slot.model);
}

/* Services start in any order, so a cluster or its model may be yet to come. */
static bool is_worth_waiting_for(const serve_settings *settings, gb_status status)
{
    return settings->merger && status != GB_UNSUPPORTED && status != GB_UNSUPPORTED_VERSION &&
           status != GB_INVALID_ARGUMENT && status != GB_PERMISSION_DENIED && status != GB_IO_ERROR;
}

/* Fails only if there has never been a model, and none is to be expected. */
static gb_status look(serving *self, gb_error *err)
{
    gb_error outcome = {0};
    outcome.code = self->source->look(self->source, &outcome);
    if (outcome.code == GB_INTERRUPTED)
        return GB_OK;
    if (outcome.code != GB_OK && !self->slot.model &&
        !is_worth_waiting_for(self->source->settings, outcome.code))
        return gb_error_take(&outcome, err);
    model_slot_report(&self->slot, &outcome);
    return GB_OK;
}

static void *keep_looking(void *context)
{
    serving *self = context;
    while (poll(NULL, 0, SERVE_POLL_MS), !self->is_ending && !self->has_failed)
        self->has_failed = look(self, &self->failure) != GB_OK;
    return NULL;
}

static gb_status answer_until_stopped(serving *self, router *routes, gb_error *err)
{
    GB_AUTO(http_server_destroy) http_server *server = NULL;
    GB_TRY(http_server_start(routes, &server, err));
    pthread_t thread;
    GB_TRY(gb_thread_start(&thread, keep_looking, self, err));
    while (!self->has_failed && gb_pause(SERVE_POLL_MS, err) == GB_OK)
        http_server_sweep(server);
    self->is_ending = true;
    gb_log(GB_LOG_INFO, "stopping");
    gb_set_stop_signal(0);
    http_server_destroy(&server);
    gb_set_stop_signal(SIGTERM); /* which ends the follower's waits */
    pthread_join(thread, NULL);
    gb_set_stop_signal(0);
    return self->has_failed ? gb_error_take(&self->failure, err) : GB_OK;
}

gb_status serve_run(const serve_settings *settings, const access_rules *access, gb_error *err)
{
    gb_service_capacity(); /* for its descriptors */
    signal(SIGPIPE, SIG_IGN);
    GB_AUTO(end_serving) serving self = {MODEL_SLOT_EMPTY};
    self.source =
        (settings->merger ? cluster_follower_new : file_follower_new)(settings, &self.slot);
    gb_catch_stop_signals();
    GB_TRY(look(&self, err));
    GB_AUTO(router_clear) router routes;
    router_init(&routes, settings, &self.slot, access);
    return answer_until_stopped(&self, &routes, err);
}
