/* Who is answered: whoever has a token or, if there are none, the trusted users of this machine. */
#pragma once

#include "common/base/list.h"
#include "common/monitor/site.h"
#include "serve/settings.h"

#define SERVE_TOKEN_VARIABLE "GRADBUS_TOKEN"

/* Start with zeros. */
typedef struct {
    gb_site site;
    gb_list tokens;
} access_rules;

/* Reads the tokens from their file or variable. No error quotes one. */
gb_status access_rules_init(access_rules *rules, const serve_settings *settings, gb_error *err);
void access_rules_clear(access_rules *rules);

typedef struct {
    gb_site_request head;
    const char *authorization, *origin; /* the headers, or NULL */
} serve_request;

/* Fails with GB_PERMISSION_DENIED. */
gb_status access_check(const access_rules *rules, const serve_request *request, gb_error *err);
