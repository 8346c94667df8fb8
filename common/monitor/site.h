/* What each path answers, and to whom. */
#pragma once

#include "common/monitor/address.h"
#include "common/monitor/mailbox.h"

#include <sys/socket.h>

/* The markup leaves `body` open, and the other two follow it there. */
typedef struct {
    const char *markup, *style, *script;
} gb_page;

typedef struct {
    gb_address address;
    const char *role;
    const gb_page *page; /* or NULL */
    bool public_page;
    bool public_metrics; /* as they are when it listens beyond loopback */
    /* Who on this machine is shown what the owner is, besides root. */
    bool any_user;
    uid_t guest;
    time_t started;
} gb_site;

typedef struct {
    const char *method, *path;
    const char *host; /* the header, or NULL */
    const struct sockaddr *peer;
    uid_t user; /* or GB_UNKNOWN_USER */
} gb_site_request;

/* The latest from the service. */
typedef struct {
    gb_error obstacle;
    int64_t busy_ms;      /* since its loop last came round */
    char *const *reports; /* by kind; NULL before the first */
} gb_site_state;

typedef struct {
    unsigned status;
    const char *type;
    char *body; /* the caller's */
    char policy[320];
} gb_site_response;

bool gb_site_allows(const char *method);
bool gb_site_needs_report(const gb_site *site, const gb_site_request *request,
                          gb_report_kind *kind);
gb_site_response gb_site_respond(const gb_site *site, const gb_site_request *request,
                                 const gb_site_state *state);

/* Parts of that, for `gradbus serve`: whether the Host header is one of ours, whether the user may
 * look, and the metrics. */
bool gb_site_is_addressed(const gb_site *site, const gb_site_request *request);
bool gb_site_welcomes(const gb_site *site, const gb_site_request *request);
gb_site_response gb_site_metrics(const gb_site *site, const gb_site_state *state);
