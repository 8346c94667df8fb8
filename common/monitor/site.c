#include "common/monitor/site.h"

#include "common/monitor/exposition.h"
#include "common/monitor/load.h"
#include "common/net/peer.h"
#include "common/system/process.h"

#include <inttypes.h>
#include <strings.h>

/* One request may rightly take a while, but a loop that stays away this long is stuck. */
enum { UNREADY_AFTER_MS = 10 * 1000, UNHEALTHY_AFTER_MS = 10 * 60 * 1000 };

#define BASE_POLICY                                                                                \
    "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

static gb_site_response plain(unsigned status, const char *sentence)
{
    return (gb_site_response){status, "text/plain; charset=utf-8", gb_format("%s\n", sentence),
                              BASE_POLICY};
}

static gb_status check_not_stuck(const gb_site_state *state, int64_t limit_ms, gb_error *err)
{
    if (state->busy_ms >= limit_ms)
        return gb_fail(err, GB_UNAVAILABLE, "busy with one piece of work for %" PRId64 " s",
                       state->busy_ms / 1000);
    return GB_OK;
}

static gb_status check_ready(const gb_site_state *state, gb_error *err)
{
    GB_TRY(check_not_stuck(state, UNREADY_AFTER_MS, err));
    *err = state->obstacle;
    return err->code;
}

static gb_site_response verdict(gb_status status, const gb_error *err)
{
    return status == GB_OK ? plain(200, "ok") : plain(503, err->text);
}

/* These have the names that Prometheus's own libraries give them. */
static void print_process_metrics(const gb_site *site, FILE *out)
{
    const gb_usage usage = gb_usage_now();
    fprintf(out,
            "# HELP process_cpu_seconds_total User and system CPU time.\n"
            "# TYPE process_cpu_seconds_total counter\n"
            "process_cpu_seconds_total %.6f\n"
            "# HELP process_resident_memory_bytes Resident memory.\n"
            "# TYPE process_resident_memory_bytes gauge\n"
            "process_resident_memory_bytes %" PRIu64 "\n"
            "# HELP process_start_time_seconds When the process started, since the Unix epoch.\n"
            "# TYPE process_start_time_seconds gauge\n"
            "process_start_time_seconds %" PRId64 "\n",
            usage.cpu_seconds, usage.resident_bytes, (int64_t)site->started);
}

gb_site_response gb_site_metrics(const gb_site *site, const gb_site_state *state)
{
    gb_site_response response = {200, "text/plain; version=0.0.4; charset=utf-8",
                                 .policy = BASE_POLICY};
    size_t size;
    gb_error ignored;
    gb_exposition text = {gb_allocated(open_memstream(&response.body, &size))};
    gb_expose_family(&text, GB_GAUGE, "build_info", "The kind of service, and its release.");
    gb_expose_sample(&text, GB_LABELS("role", site->role, "version", GB_VERSION), 1);
    gb_expose(&text, GB_GAUGE, "ready", "Whether /readyz succeeds.",
              check_ready(state, &ignored) == GB_OK);
    print_process_metrics(site, text.out);
    if (state->reports[GB_REPORT_METRICS])
        fputs(state->reports[GB_REPORT_METRICS], text.out);
    fclose(text.out);
    return response;
}

static gb_site_response page(const gb_page *parts)
{
    char nonce[33];
    snprintf(nonce, sizeof nonce, "%016" PRIx64 "%016" PRIx64, gb_entropy(), gb_entropy());
    gb_site_response response = {200, "text/html; charset=utf-8"};
    response.body = gb_format("%s<style nonce=\"%s\">\n%s</style>\n"
                              "<script type=\"module\" nonce=\"%s\">\n%s</script>\n",
                              parts->markup, nonce, parts->style, nonce, parts->script);
    snprintf(response.policy, sizeof response.policy,
             BASE_POLICY "; style-src 'nonce-%s'; script-src 'nonce-%s'; connect-src 'self'; "
                         "img-src data:; require-trusted-types-for 'script'",
             nonce, nonce);
    return response;
}

static gb_site_response overview(const gb_site_state *state)
{
    gb_error err;
    const char *json = state->reports[GB_REPORT_OVERVIEW];
    if (check_not_stuck(state, UNREADY_AFTER_MS, &err) != GB_OK)
        return plain(503, err.text);
    if (!json)
        return plain(503, state->obstacle.code == GB_OK ? "busy" : state->obstacle.text);
    return (gb_site_response){200, "application/json", gb_strdup(json), BASE_POLICY};
}

/* Any site could have a browser here fetch from us, by pointing its own name at loopback. The Host
 * header gives that away. */
static gb_address address_asked_for(const gb_site_request *request)
{
    const char *colon = strrchr(request->host, ':');
    const bool has_port = colon && !strchr(colon, ']');
    GB_AUTO(gb_free) char *text = gb_format("%s%s", request->host, has_port ? "" : ":80");
    gb_address address;
    gb_error ignored;
    return gb_address_parse(text, &address, &ignored) == GB_OK ? address : (gb_address){0};
}

/* A browser always sends the header. */
bool gb_site_is_addressed(const gb_site *site, const gb_site_request *request)
{
    const gb_address asked = request->host ? address_asked_for(request) : site->address;
    return gb_address_is_loopback(asked) || strcasecmp(asked.host, site->address.host) == 0;
}

bool gb_site_welcomes(const gb_site *site, const gb_site_request *request)
{
    return site->any_user || gb_user_is_trusted(request->user) || request->user == site->guest;
}

static bool is_from_localhost(const gb_site_request *request)
{
    return gb_is_loopback_address(request->peer) && request->host &&
           gb_address_is_loopback(address_asked_for(request));
}

static bool may_see_page(const gb_site *site, const gb_site_request *request)
{
    return site->public_page || (is_from_localhost(request) && gb_site_welcomes(site, request));
}

static bool may_see_metrics(const gb_site *site, const gb_site_request *request)
{
    return site->public_metrics || site->public_page ||
           (gb_site_welcomes(site, request) && gb_site_is_addressed(site, request));
}

static bool is_at(const gb_site_request *request, const char *path)
{
    return strcmp(request->path, path) == 0;
}

bool gb_site_allows(const char *method)
{
    return strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
}

bool gb_site_needs_report(const gb_site *site, const gb_site_request *request, gb_report_kind *kind)
{
    *kind = is_at(request, "/metrics") ? GB_REPORT_METRICS : GB_REPORT_OVERVIEW;
    if (*kind == GB_REPORT_METRICS)
        return may_see_metrics(site, request);
    return site->page && is_at(request, "/overview.json") && may_see_page(site, request);
}

gb_site_response gb_site_respond(const gb_site *site, const gb_site_request *request,
                                 const gb_site_state *state)
{
    static const char for_the_owner[] =
        "this is shown only to the service's own user, and to the one that --http-user names";
    gb_error err;
    if (!gb_site_allows(request->method))
        return plain(405, "only GET and HEAD are served");
    if (is_at(request, "/healthz"))
        return verdict(check_not_stuck(state, UNHEALTHY_AFTER_MS, &err), &err);
    if (is_at(request, "/readyz") && !may_see_metrics(site, request))
        return check_ready(state, &err) == GB_OK ? plain(200, "ok") : plain(503, "not ready");
    if (is_at(request, "/readyz"))
        return verdict(check_ready(state, &err), &err);
    if (is_at(request, "/metrics") && !may_see_metrics(site, request))
        return plain(
            403,
            gb_site_welcomes(site, request)
                ? "on loopback, ask for the metrics by the name localhost or a loopback address"
                : for_the_owner);
    if (is_at(request, "/metrics"))
        return gb_site_metrics(site, state);
    if (!site->page || !(is_at(request, "/") || is_at(request, "/overview.json")))
        return plain(404, "not found; there are /healthz, /readyz and /metrics");
    if (!may_see_page(site, request))
        return plain(403,
                     is_from_localhost(request)
                         ? for_the_owner
                         : "the page is for localhost only, unless the merger has --public-page");
    return is_at(request, "/") ? page(site->page) : overview(state);
}
